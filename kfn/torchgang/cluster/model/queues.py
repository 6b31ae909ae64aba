"""Kueue's queues on the cluster, and the runs that they would admit but that could never start."""

import contextlib

from torchgang.kube.manifests import KUEUE_QUEUE, MULTIKUEUE
from torchgang.kube.objects import Object, labels_of, name_of, text, uid_of
from torchgang.programs.kubectl import Forbidden, Kubectl
from torchgang.workloads.gang import Gang
from torchgang.workloads.queueing import DEFAULT_QUEUE, WITHOUT_MULTIKUEUE, admission_checks, is_left_to_multikueue
from torchgang.workloads.trainjob import dropped_by_kueue, has_lost_grace

KUEUE_WORKLOADS = "workloads.kueue.x-k8s.io"
LOCAL_QUEUES, CLUSTER_QUEUES = "localqueues.kueue.x-k8s.io", "clusterqueues.kueue.x-k8s.io"


def queues_of(kubectl: Kubectl, name: str) -> list[Object]:
    """The LocalQueue and its ClusterQueue, as far as they exist and may be read."""
    found: list[Object] = []
    with contextlib.suppress(Forbidden):
        if local := kubectl.get_named(LOCAL_QUEUES, name):
            found.append(local)
            if behind := kubectl.get_named(CLUSTER_QUEUES, text(local, "spec", "clusterQueue")):
                found.append(behind)
    return found


def never_starts(kubectl: Kubectl, gang: Gang) -> tuple[str, str] | None:
    """The cause and the fix, if Kueue gives the workload quota and no pod is ever made. It need not exist yet."""
    workload = gang.manifest
    queue = labels_of(workload).get(KUEUE_QUEUE)
    will_lose_grace = dropped_by_kueue(workload) and (queue or queues_of(kubectl, DEFAULT_QUEUE))
    if will_lose_grace or (queue and _has_lost_grace(kubectl, gang)):
        cause = (
            f"In the queue {queue or DEFAULT_QUEUE}, Kueue drops this TrainJob's grace period. "
            "JobSet refuses that change, so the run holds its quota and never starts."
        )
        return (
            cause,
            f"Render it with `kueue: {{queue: {queue or DEFAULT_QUEUE}}}`, which leaves that field to the runtime.",
        )
    if queue and is_left_to_multikueue(workload) and _lacks_multikueue(kubectl, queue):
        cause = (
            f"The run is left to MultiKueue, and the queue {queue} has no MultiKueue admission check, "
            "so it holds its quota and never starts."
        )
        return cause, WITHOUT_MULTIKUEUE
    return None


def _has_lost_grace(kubectl: Kubectl, gang: Gang) -> bool:
    with contextlib.suppress(Forbidden):
        return has_lost_grace(gang, kubectl.get_named)
    return False


def _lacks_multikueue(kubectl: Kubectl, queue: str) -> bool:
    with contextlib.suppress(Forbidden):
        for behind in queues_of(kubectl, queue)[1:]:
            wanted = admission_checks(behind)
            checks = kubectl.get("admissionchecks.kueue.x-k8s.io") if wanted else []
            return not any(
                name_of(each) in wanted and text(each, "spec", "controllerName") == MULTIKUEUE for each in checks
            )
    return False


def kueue_workloads(kubectl: Kubectl, workload: Object) -> list[Object]:
    return kubectl.get(KUEUE_WORKLOADS, f"--selector=kueue.x-k8s.io/job-uid={uid_of(workload)}")
