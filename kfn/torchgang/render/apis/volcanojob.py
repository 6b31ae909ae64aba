"""Volcano's own Job: one task for each group."""

from torchgang.kube.manifests import Manifest
from torchgang.render.apis.common import (
    Writer,
    fatal_statuses,
    last_index,
    metadata,
    point_at_head,
    take_volcano_queue,
)
from torchgang.render.draft import Draft
from torchgang.render.steps.monitoring import count_tries_by
from torchgang.render.steps.schedulers import native_gang_objects
from torchgang_runtime import contract

# Volcano cannot restart for an eviction without counting it, so the budget is far above the other APIs'.
MAX_RESTARTS = 100
RESTART_DELAY_SECONDS = 30


def _task_name(part: Draft) -> str:
    return part.group or "worker"


def _check(draft: Draft) -> None:
    if draft.uses_kueue:
        draft.refuse("kueue", "Kueue cannot queue a VolcanoJob.", "Use volcano.queue, or another api.")
    if native_gang_objects(draft):
        draft.refuse("nativeGang", "Volcano schedules a VolcanoJob's gang itself.", "Remove nativeGang.")
    for field in ("suspend", "activeDeadlineSeconds"):
        if draft.job["spec"].get(field):
            draft.refuse(field, f"A VolcanoJob has no {field}.", "Remove it, or use another api with `volcano`.")


def _write(draft: Draft) -> list[Manifest]:
    point_at_head(draft, f"-{_task_name(draft.parts[0])}-0")
    given = draft.spec.volcano.max_restarts if draft.spec.volcano else None
    restarts = MAX_RESTARTS if given is None else given
    for part in draft.parts:
        count_tries_by(part, "volcano.sh/job-retry-count", restarts)
    # Volcano fills in defaults only at creation, and refuses a later apply that lacks them. So all are written.
    spec: Manifest = {
        "schedulerName": "volcano",
        "queue": take_volcano_queue(draft) or "default",
        "minAvailable": draft.minimum,
        # It counts attempts.
        "maxRetry": restarts + 1,
        "plugins": {"env": [], "svc": ["--publish-not-ready-addresses=true", "--disable-network-policy=true"]},
        "policies": [
            *({"exitCode": status, "action": "TerminateJob"} for status in fatal_statuses(draft)),
            *_restart_policies(draft),
        ],
        "tasks": [_task(part) for part in draft.parts],
    }
    # Pod 0 exits only when the workers of all groups have ended, so this cannot cut a last save short.
    spec["tasks"][0]["policies"] = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    if draft.is_elastic:
        spec["minSuccess"] = 1
    spec |= {key: draft.pod[key] for key in ("priorityClassName",) if key in draft.pod}
    spec |= {key: draft.job["spec"][key] for key in ("ttlSecondsAfterFinished",) if key in draft.job["spec"]}
    return [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": metadata(draft), "spec": spec}]


def _restart_policies(draft: Draft) -> list[Manifest]:
    if not draft.is_elastic:
        return [{"event": event, "action": "RestartJob"} for event in ("PodEvicted", "PodFailed")]
    # A deleted pod is made again with no policy, and at no cost. It fails on its way out, so the restart is put off:
    # Volcano drops it if the new pod runs by then.
    return [{"event": "PodFailed", "action": "RestartPod", "timeout": f"{RESTART_DELAY_SECONDS}s"}]


def _task(part: Draft) -> Manifest:
    part.env_from_pod("PET_NODE_RANK", "annotations['volcano.sh/task-index']")
    # The PodGroup's name ends with the Job's uid.
    part.env_from_pod(contract.JOB_UID, "annotations['scheduling.k8s.io/group-name']")
    del part.pod["subdomain"]
    size = last_index(part) + 1
    least = part.minimum if part.is_elastic else size
    return {"name": _task_name(part), "replicas": size, "minAvailable": least, "maxRetry": 3, "template": part.template}


API = Writer(
    write=_write,
    check=_check,
    # The svc plugin also makes a volume named <job>-svc.
    longest_suffix=lambda part: max(f"-{_task_name(part)}-{last_index(part)}", "-svc", key=len),
    limits=[
        "Unless the run is elastic, an eviction restarts every pod, and spends one of `volcano.maxRestarts` "
        f"({MAX_RESTARTS}). So does a pod that runs out of memory.",
        "There is no `suspend` and no `activeDeadlineSeconds`. A run that gives up ends as `Terminated`.",
    ],
)
