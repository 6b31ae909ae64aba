"""Several pods mount a ReadWriteOnce PVC, which attaches to one node, so pods on other nodes never start. An error if
they cannot all be on one node; otherwise a warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.kube.catalog import PVC
from torchgang.kube.objects import dig, mapping, mappings, text, text_map, texts
from torchgang.workloads.gang import ReplicaGroup

_GPUS_IN_A_NODE = 8


def check_gang(target: Target) -> Iterator[Fault]:
    users: dict[str, list[Pod]] = {}
    for pod in target.firsts:
        for name in {
            text(volume, "persistentVolumeClaim", "claimName") for volume in mappings(pod.group.pod, "volumes")
        }:
            users.setdefault(name, []).extend([pod] * (pod.group.role != "helper"))
    for name, pods in sorted(users.items()):
        pvc = target.find(PVC, name)
        modes, number = set(texts(pvc, "spec", "accessModes")), sum(pod.group.at_once for pod in pods)
        if not pvc or number < 2 or not modes or not modes <= {"ReadWriteOnce", "ReadWriteOncePod"}:
            continue
        gpus = sum(pod.gpus * pod.group.at_once for pod in pods)
        apart = modes == {"ReadWriteOncePod"} or gpus > _GPUS_IN_A_NODE or any(_repel(pod.group) for pod in pods)
        together = any(dig(pod.group.pod, "affinity", "podAffinity") or pod.group.pod.get("nodeName") for pod in pods)
        # The local platform means to keep its pods, which have no GPUs, on one node.
        if apart or not (together or (target.supervised and not gpus)):
            yield Fault(
                (pvc, ("spec", "accessModes")),
                f"{number} pods of {target.gang.name} mount this {listed(sorted(modes))} PVC. "
                "Those on other nodes than the first never start.",
                "Use a storage class that offers ReadWriteMany.",
                proven=apart and target.trains_together,
            )


def _repel(group: ReplicaGroup) -> bool:
    terms = mappings(group.pod, "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    labels = group.labels(0)
    for selector in (mapping(term, "labelSelector") for term in terms):
        wanted = [(key, [value]) for key, value in text_map(selector, "matchLabels").items()]
        wanted += [
            (text(each, "key"), texts(each, "values") * (text(each, "operator") == "In"))
            for each in mappings(selector, "matchExpressions")
        ]
        if wanted and group.at_once > 1 and all(labels.get(key) in values for key, values in wanted):
            return True
    return False
