"""A workload's pod, as the cluster reports it."""

from dataclasses import dataclass
from datetime import UTC, datetime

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
from torchgang.workloads.api import WorkloadApi
from torchgang.workloads.gang import container_that_trains
from torchgang.workloads.job import earlier_failures
from torchgang_runtime import events
from torchgang_runtime.events import Event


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
    def is_ready(self) -> bool:
        """Without a probe, a running pod is unready only while its node does not answer."""
        return condition(self.manifest, "Ready", status="False") is None

    @property
    def is_overdue(self) -> bool:
        """Whether it was deleted and has outlasted its grace period, as on a node that is down."""
        return is_going(self.manifest) and moment(self.manifest, "metadata", "deletionTimestamp") < datetime.now(UTC)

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
    def last_words(self) -> Event | None:
        """Our launcher's, which end its termination message."""
        message = text(self.status, "state", "terminated", "message")
        return events.from_line(message.rpartition("\n")[2])

    @property
    def ended_at(self) -> datetime:
        ends = [moment(status, "state", "terminated", "finishedAt") for status in self.statuses]
        return max([created(self.manifest), moment(self.disruption, "lastTransitionTime"), *ends])

    @property
    def disruption(self) -> Object | None:
        return condition(self.manifest, "DisruptionTarget")

    @property
    def kubelet_eviction(self) -> str:
        """The kubelet's reason, if it has evicted the pod."""
        was_evicted = text(self.manifest, "status", "reason") == "Evicted"
        return text(self.manifest, "status", "message") if was_evicted else ""

    @property
    def predecessors(self) -> int:
        return earlier_failures(self.manifest)


def live_pod(manifest: Object, api: WorkloadApi, *, default_group: str, has_groups: bool) -> LivePod:
    marks = labels_of(manifest) | annotations_of(manifest)
    group = marks.get(api.group_label, default_group) if has_groups else ""
    return LivePod(manifest, "-".join(filter(None, [group, api.replica_of(marks)])), integer(marks, api.index_label))
