"""JobSet: one replicatedJob for each group."""

from copy import deepcopy

from torchgang.kube.manifests import VOLCANO_SIZE, Manifest
from torchgang.kube.objects import annotations_of
from torchgang.render.apis.common import Writer, join_one_pod_group, last_index, metadata, point_at_head
from torchgang.render.draft import Draft
from torchgang.render.steps.monitoring import count_tries_by
from torchgang_runtime import contract

MAX_KUEUE_GROUPS = 18
# Fields of the Job that move up to the workload.
WORKLOAD_FIELDS = ("suspend", "managedBy", "ttlSecondsAfterFinished")


def group_name(part: Draft) -> str:
    return part.group or "node"


def check(draft: Draft) -> None:
    if "workloadRef" in draft.pod:
        message = "JobSet drops the field by which pods join a gang on Kubernetes 1.35."
        draft.refuse("nativeGang", message, "Use api: job, or Kubernetes 1.36 or later.")
    if draft.uses_kueue and len(draft.parts) > MAX_KUEUE_GROUPS:
        draft.refuse("groups", f"Kueue takes at most {MAX_KUEUE_GROUPS} groups.", "Merge some.")


def job_set_spec(draft: Draft) -> Manifest:
    """An eviction is left to the child Job, which replaces that one pod and counts nothing."""
    point_at_head(draft, f"-{group_name(draft.parts[0])}-0-0")
    targets = [group_name(part) for part in (draft.parts[:1] if draft.spec.framework == "mpi" else draft.parts)]
    restarts = 0 if draft.is_elastic else draft.job["spec"].get("backoffLimitPerIndex", 0)
    for part in () if draft.is_elastic else draft.parts:
        count_tries_by(part, "jobset.sigs.k8s.io/restart-attempt", restarts)
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "successPolicy": {"operator": "All", "targetReplicatedJobs": targets},
        "failurePolicy": {
            "maxRestarts": restarts,
            # Old and new pods would otherwise share their names for a while.
            "restartStrategy": "BlockingRecreate",
            "rules": [
                {
                    "name": "noUseRetrying",
                    "action": "FailJobSet",
                    "onJobFailureReasons": ["PodFailurePolicy", "DeadlineExceeded"],
                }
            ],
        },
        "replicatedJobs": [_replicated_job(part) for part in draft.parts],
    }


def _replicated_job(part: Draft) -> Manifest:
    part.env_from_pod(contract.JOB_UID, "labels['jobset.sigs.k8s.io/jobset-uid']")
    spec = deepcopy(part.job["spec"])
    for field in WORKLOAD_FIELDS:
        spec.pop(field, None)
    # An elastic run's Job stays as it is: it replaces each lost pod alone, and ends once one has succeeded.
    if not part.is_elastic:
        for field in ("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"):
            spec.pop(field, None)
        # So that a pod that is killed whole fails its Job, and the JobSet counts the restart.
        spec["backoffLimit"] = 0
    del spec["template"]["spec"]["subdomain"]
    template: Manifest = {"spec": spec}
    if size := annotations_of(part.job).get(VOLCANO_SIZE):
        template["metadata"] = {"annotations": {VOLCANO_SIZE: size}}
    return {"name": group_name(part), "replicas": 1, "template": template}


def _write(draft: Draft) -> list[Manifest]:
    pod_group = join_one_pod_group(draft)
    spec = job_set_spec(draft) | {key: value for key, value in draft.job["spec"].items() if key in WORKLOAD_FIELDS}
    job_set = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": metadata(draft), "spec": spec}
    return [*pod_group, job_set]


API = Writer(
    write=_write,
    check=check,
    longest_suffix=lambda part: f"-{group_name(part)}-0-{last_index(part)}-xxxxx",
    limits=[
        "`activeDeadlineSeconds` starts anew when the JobSet restarts, as after a container could not start.",
        "Under Kueue, apply with `--server-side`.",
    ],
)
