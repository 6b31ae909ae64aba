"""What sets one workload API apart. Each API's module fills this in, so that no other code needs its name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchgang.kube.catalog import Kind
from torchgang.kube.objects import FieldPath, Object, condition, dig, mappings


@dataclass(frozen=True, kw_only=True)
class LiveState:
    """What the controller reports of a workload."""

    has_succeeded: bool = False
    failure: Object | None = None  # its reason and message
    is_suspended: bool = False
    is_aborted: bool = False
    restarts: int = 0  # of all its pods together
    is_ready: bool = False  # by the controller's count, which holds also for pods on another cluster


@dataclass(frozen=True, kw_only=True)
class Advice:
    """Fixes in the API's own fields. Where one is empty, its rule says nothing."""

    restart_together: str = ""
    ignore_evictions: str = ""
    end_with: str = ""  # {} stands for a group's name


@dataclass(frozen=True, kw_only=True)
class WorkloadApi:
    name: str
    kind: Kind
    resource: str  # as kubectl names it
    short_names: tuple[str, ...] = ()
    references: tuple[str, ...] = ()  # the resources that it cannot be read without
    live_state: Callable[[Object], LiveState]
    stops_by_suspending: bool = False  # by spec.suspend; any other is deleted

    group_label: str = ""
    index_label: str
    # Given a pod's labels, which of its group's Jobs it belongs to, if there are several.
    replica_of: Callable[[Mapping[str, str]], str] = lambda labels: ""
    has_child_jobs: bool = False
    has_one_group: bool = False
    only_trains: bool = False  # so its pods surely train as one
    never_ends: bool = False

    run_policy: FieldPath = ("spec",)  # holds suspend and ttlSecondsAfterFinished
    retries_field: str = ""
    minimum_field: str = ""  # decides the minimum of the PodGroup that its controller makes
    # Where a field of the container that trains is written, if not in the pod template. Also told if a gang is partial.
    container_field: Callable[[Object, str, bool], FieldPath | None] = lambda workload, key, partial: None

    is_queued_whole: bool = False  # Kueue never queues its pods one by one
    is_edited_by_kueue: bool = False  # in its pod template
    needs_volcano: bool = False
    joins_own_pod_group: bool = False  # its operator makes the pods join a PodGroup of its name
    subdomain_fix: str = "Add a headless Service, and name it as the pods' subdomain"
    advice: Advice = Advice()

    def __str__(self) -> str:
        return self.name


def by_conditions(workload: Object, succeeded: str, *, run_policy: FieldPath = ("spec",), jobs: str = "") -> LiveState:
    """`jobs` is the field of its status that counts its child Jobs."""
    children = mappings(workload, "status", jobs)
    return LiveState(
        has_succeeded=condition(workload, succeeded) is not None,
        failure=condition(workload, "Failed", "FailureTarget"),
        is_suspended=bool(dig(workload, *run_policy, "suspend")),
        is_ready=bool(children) and all(job.get("ready") or job.get("succeeded") for job in children),
    )
