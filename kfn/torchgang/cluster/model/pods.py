"""A workload's pod, as the cluster reports it."""

from dataclasses import dataclass
from datetime import datetime

from torchgang.kube.objects import (
    Object,
    annotations_of,
    condition,
    created,
    integer,
    is_going,
    labels_of,
    mapping,
    mappings,
    moment,
    name_of,
    text,
)
from torchgang.workloads.gang import container_that_trains

_GROUP_KEYS = ("jobset.sigs.k8s.io/replicatedjob-name", "volcano.sh/task-spec", "training.kubeflow.org/replica-type")
_INDEX_KEYS = (
    "batch.kubernetes.io/job-completion-index",
    "volcano.sh/task-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
)


@dataclass(frozen=True)
class LivePod:
    manifest: Object
    group: str  # empty if the run has only one
    index: int | None

    @property
    def name(self) -> str:
        return name_of(self.manifest)

    @property
    def label(self) -> str:
        """Stays the same when the pod is replaced."""
        return self.name if self.index is None else f"{self.group}{'-' * bool(self.group)}{self.index}"

    @property
    def spec(self) -> Object:
        return mapping(self.manifest, "spec")

    @property
    def phase(self) -> str:
        return text(self.manifest, "status", "phase")

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        return not self.has_ended and not is_going(self.manifest)

    @property
    def container(self) -> Object:
        return mapping(self.spec, "containers", container_that_trains(self.spec))

    @property
    def statuses(self) -> list[dict[str, object]]:
        status = mapping(self.manifest, "status")
        return mappings(status, "initContainerStatuses") + mappings(status, "containerStatuses")

    @property
    def status(self) -> Object:
        """Of the container that trains."""
        return next((each for each in self.statuses if each.get("name") == self.container.get("name")), {})

    @property
    def has_log(self) -> bool:
        return bool(mapping(self.status, "state").keys() & {"running", "terminated"} or self.status.get("lastState"))

    @property
    def crash(self) -> tuple[str, Object] | None:
        """A container whose last end was a failure, and that end."""
        for status in self.statuses:
            end = mapping(status, "state", "terminated") or mapping(status, "lastState", "terminated")
            if end.get("exitCode") and "running" not in mapping(status, "state"):
                return text(status, "name"), end
        return None

    @property
    def ended_at(self) -> datetime:
        ends = [moment(status, "state", "terminated", "finishedAt") for status in self.statuses]
        return max([created(self.manifest), moment(self.disruption, "lastTransitionTime"), *ends])

    @property
    def disruption(self) -> Object | None:
        return condition(self.manifest, "DisruptionTarget")

    @property
    def predecessors(self) -> int:
        """How many pods have failed at its index, where the Job counts that."""
        notes = annotations_of(self.manifest)
        keys = (f"batch.kubernetes.io/job-index-{kind}-count" for kind in ("failure", "ignored-failure"))
        return sum(integer(notes, key) or 0 for key in keys)


def live_pod(manifest: Object, *, default_group: str, has_groups: bool) -> LivePod:
    marks = labels_of(manifest) | annotations_of(manifest)
    group = next((marks[key] for key in _GROUP_KEYS if key in marks), default_group) if has_groups else ""
    if (integer(marks, "jobset.sigs.k8s.io/replicatedjob-replicas") or 1) > 1:
        group = "-".join(filter(None, [group, marks.get("jobset.sigs.k8s.io/job-index")]))
    return LivePod(manifest, group, next((integer(marks, key) for key in _INDEX_KEYS if key in marks), None))
