"""What PyTorchJob, TFJob and MPIJob share: pods by replica type, and a runPolicy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchgang.kube.objects import (
    Object,
    count,
    integer,
    mapping,
    mappings,
    name_of,
    namespace_of,
    text,
)

from .api import Advice, WorkloadApi, by_conditions
from .builders import headless_service, indexes, with_pod_fields
from .gang import Gang, PodIdentity, ReplicaGroup

PREFIX = "training.kubeflow.org"
_RUN_POLICY = ("spec", "runPolicy")


def kubeflow_api(name: str, *, is_queued_whole: bool = False, restart_together: str = "") -> WorkloadApi:
    return WorkloadApi(
        name=name,
        kind=("kubeflow.org", name),
        resource=f"{name.lower()}s.kubeflow.org",
        live_state=lambda workload: by_conditions(workload, "Succeeded", run_policy=_RUN_POLICY),
        group_label=f"{PREFIX}/replica-type",
        index_label=f"{PREFIX}/replica-index",
        only_trains=True,
        run_policy=_RUN_POLICY,
        is_queued_whole=is_queued_whole,
        joins_own_pod_group=True,
        advice=Advice(restart_together=restart_together),
    )


@dataclass(frozen=True)
class ReplicaSpecs:
    api: WorkloadApi
    workload: Object
    field: str

    @property
    def name(self) -> str:
        return name_of(self.workload)

    @property
    def keys(self) -> dict[str, str]:
        """Each replica type in lower case, with its spelling in the manifest."""
        return {str(key).lower(): str(key) for key in mapping(self.workload, "spec", self.field)}

    def spec(self, kind: str) -> Object:
        return mapping(self.workload, "spec", self.field, self.keys.get(kind, ""))

    def size(self, kind: str) -> int:
        return count(self.spec(kind), "replicas", default=1) if kind in self.keys else 0

    def hosts(self, kind: str) -> list[str]:
        return [f"{self.name}-{kind}-{index}" for index in indexes(self.size(kind))]

    def port(self, kind: str, name: str, default: str) -> str:
        containers = mappings(self.spec(kind), "template", "spec", "containers")
        ports = [port for container in containers for port in mappings(container, "ports")]
        return next((text(port, "containerPort") for port in ports if text(port, "name") == name), default)

    def labels(self, kind: str, index: int) -> dict[str, str]:
        return {f"{PREFIX}/job-name": self.name, f"{PREFIX}/replica-type": kind, f"{PREFIX}/replica-index": str(index)}

    def group(self, kind: str, restart_policy: str, env: Callable[[str, int], Mapping[str, str]]) -> ReplicaGroup:
        def identity(index: int) -> PodIdentity:
            return PodIdentity(
                hostname=f"{self.name}-{kind}-{index}",
                subdomain=None,
                labels=self.labels(kind, index),
                annotations={},
                env=env(kind, index),
                env_wins=True,
                name_is_hostname=True,
            )

        # The replica's policy replaces the template's.
        policy = text(self.spec(kind), "restartPolicy") or restart_policy
        forced = {"restartPolicy": "Never" if policy == "ExitCode" else policy}
        return ReplicaGroup(
            name=kind,
            template=with_pod_fields(mapping(self.spec(kind), "template"), forced=forced),
            size=self.size(kind),
            at_once=self.size(kind),
            identity=identity,
            source=self.workload,
            path=("spec", self.field, self.keys[kind], "template"),
        )

    def pod_services(self) -> tuple[Object, ...]:
        """The training operator gives each pod a Service of its name."""
        return tuple(
            headless_service(host, self.labels(kind, index), publishes_unready=False)
            for kind in self.keys
            for index, host in enumerate(self.hosts(kind))
        )

    def gang(self, groups: list[ReplicaGroup], supplied: tuple[Object, ...], ends_with: list[str]) -> Gang:
        policy = mapping(self.workload, *_RUN_POLICY)
        retries = integer(policy, "backoffLimit")
        restarts = all(text(group.pod, "restartPolicy") != "Never" for group in groups)
        names = [group.identity(group.size - 1).hostname for group in groups if group.size]
        return Gang(
            api=self.api,
            manifest=self.workload,
            name=self.name,
            namespace=namespace_of(self.workload) or "default",
            groups=tuple(groups),
            pod_labels={f"{PREFIX}/job-name": self.name},
            failure_policy=lambda status, evicted: "ignore" if evicted else "count" if restarts else "fail",
            retries=2**31 - 1 if retries is None else retries,
            retries_are_per_pod=False,
            deadline_seconds=integer(policy, "activeDeadlineSeconds"),
            ends_with=tuple([kind for kind in ends_with if kind in self.keys][:1]),
            supplied=supplied,
            derived_names={"host name": max(names, key=len)} if names else {},
        )
