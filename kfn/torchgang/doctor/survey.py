"""Looks at a cluster for what a run of these objects needs, and changes nothing."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from torchgang.checks.namespace import check_beside
from torchgang.cluster.actions.submit import revisions_in
from torchgang.cluster.diagnose.fit import never_fits
from torchgang.cluster.model.queues import KUEUE_WORKLOADS, LOCAL_QUEUES
from torchgang.cluster.model.surroundings import (
    CLOUDS,
    STORAGE_CLASSES,
    absent_secrets,
    readable,
    refusing_chmod,
    surroundings_of,
)
from torchgang.format import counted
from torchgang.kube.catalog import PVC
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import Object, annotations_of, condition, kind_of, labels_of, name_of, text, texts
from torchgang.kube.resources import gpus_of, gpus_on
from torchgang.programs.kubectl import Forbidden, Kubectl

from .verdict import Verdict, unchecked

OLDEST = (1, 31)
_SHARED = re.compile(r"nfs|efs|filestore|file\.csi|azure-file|cephfs|lustre|fsx|gluster|juicefs|weka|vast|beegfs|smb")
_BLOCK_DEVICES = re.compile(r"pd\.csi|gce-pd|ebs|disk\.csi|azure-disk|local-path|rbd\.|cinder|topolvm|hostpath")
# Labels that a node with GPUs has before, or without, a device plugin.
_GPU_LABELS = re.compile(r"accelerator$|instance-gpu-name$|gpu\.present$|pci-(\w+_)?10de\.present$|amd-gpu$")
_CONTROLLERS = {
    "Kueue": KUEUE_WORKLOADS,
    "Volcano": "podgroups.scheduling.volcano.sh",
    "JobSet": "jobsets.jobset.x-k8s.io",
    "Kubeflow Trainer": "trainjobs.trainer.kubeflow.org",
}
_APPLIED = ("configmaps", "services", "persistentvolumeclaims", "networkpolicies.networking.k8s.io")


def survey(kubectl: Kubectl, platform: str, nodes: list[Object] | None, objects: Sequence[Object]) -> Iterator[Verdict]:
    yield _version(kubectl.version)
    yield from _gpus(platform, nodes, objects)
    yield from _storage(kubectl, objects)
    yield from _schedulers(kubectl, objects)
    if _has_no_namespace(kubectl):
        fix = "Create it, or choose another with -n."
        yield Verdict("namespace", "missing", f"There is no namespace {kubectl.namespace}.", fix)
        return
    yield from _secrets(kubectl, objects)
    yield from _limits(kubectl, objects)
    yield _rights(kubectl, objects)


def _has_no_namespace(kubectl: Kubectl) -> bool:
    with contextlib.suppress(Forbidden):  # then the rights are missing too, or it is there
        return kubectl.get_named("namespaces", kubectl.namespace) is None
    return False


def _secrets(kubectl: Kubectl, objects: Sequence[Object]) -> list[Verdict]:
    try:
        return [Verdict("secrets", "missing", each) for each in absent_secrets(kubectl, objects)]
    except Forbidden:
        return [unchecked("secrets", "Secrets")]


def _version(version: str) -> Verdict:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST:
        return Verdict("version", "ok", f"Kubernetes is {version}.")
    return Verdict("version", "missing", f"Kubernetes is {version}.", "Upgrade to {}.{} or later.".format(*OLDEST))


def _gpus(platform: str, nodes: list[Object] | None, objects: Sequence[Object]) -> Iterator[Verdict]:
    if nodes is None:
        yield unchecked("GPUs", "nodes")
        return
    revision, offering = revisions_in(objects)[0], [each for each in nodes if gpus_on(each)]
    wants_gpus = any(gpus_of(group.container) for _, group in revision.pod_groups)
    bare = [name_of(each) for each in nodes if not gpus_on(each) and any(map(_GPU_LABELS.search, labels_of(each)))]
    # An autoscaler may add what is not there.
    lacking = Verdict("GPUs", "warning" if platform in CLOUDS or not wants_gpus else "missing", "")
    if offering:
        gpus = counted(sum(map(gpus_on, offering)), "GPU")
        yield Verdict("GPUs", "ok", f"There are {gpus} on {counted(len(offering), 'node')}, with their device plugin.")
    if bare:
        message = f"These nodes are labelled as having GPUs, and offer none: {', '.join(bare[:5])}."
        fix = "Install the driver and the device plugin on them, or see why the plugin's pods fail."
        yield Verdict("GPUs", "warning" if offering else "missing", message, fix)
    if not offering and not bare:
        fix = "Add a pool of GPU nodes with a device plugin, unless an autoscaler does when a run needs them."
        yield lacking._replace(message=f"None of the {counted(len(nodes), 'node')} offers a GPU.", fix=fix)
    if (offering or not wants_gpus) and (misfit := never_fits(nodes, revision)):
        yield lacking._replace(
            topic="nodes", message=f"A run of two pods would not start. {misfit.cause}", fix=misfit.fix
        )


def _storage(kubectl: Kubectl, objects: Sequence[Object]) -> Iterator[Verdict]:
    wanted = {name_of(each): each for each in objects if kind_of(each) == PVC}
    volumes = [each for _, group in revisions_in(objects)[0].pod_groups for each in group.pod["volumes"]]
    present, classes = readable(kubectl, "persistentvolumeclaims"), readable(kubectl, STORAGE_CLASSES)
    if present is None:
        yield unchecked("storage", "PersistentVolumeClaims")
        return
    by_name = {name_of(each): each for each in present}
    for volume in (each for each in volumes if each["name"] in ("data", "output")):
        name = text(volume, "persistentVolumeClaim", "claimName")
        if not name:
            yield Verdict("storage", "unchecked", f"The {volume['name']} volume is no PVC.", "--train tries it.")
        elif text(pvc := by_name.get(name), "status", "phase") == "Bound":
            yield _bound(name, "ReadWriteMany" in texts(pvc, "spec", "accessModes"))
        elif pvc := pvc or wanted.get(name):
            yield _class_of(pvc, classes)
        else:
            yield Verdict("storage", "missing", f"There is no PVC {name}.", "Create it, or correct `storage`.")
    for warning in refusing_chmod(kubectl, [by_name.get(name, each) for name, each in wanted.items()]):
        yield Verdict("storage", "warning", warning)


def _bound(name: str, is_shared: bool) -> Verdict:
    if is_shared:
        return Verdict("storage", "ok", f"The PVC {name} is bound, and can be shared.")
    fix = "For several nodes, name a ReadWriteMany PVC or a bucket in `storage`."
    return Verdict("storage", "warning", f"The PVC {name} serves only the pods of one node.", fix)


def _class_of(pvc: Object, classes: list[Object] | None) -> Verdict:
    name, wanted = name_of(pvc), text(pvc, "spec", "storageClassName")
    if text(pvc, "spec", "volumeName"):
        return Verdict(
            "storage", "unchecked", f"The PVC {name} is for a bucket or another volume.", "--train tries it."
        )
    if classes is None:
        return unchecked("storage", "storage classes")
    defaults = (
        each for each in classes if annotations_of(each).get("storageclass.kubernetes.io/is-default-class") == "true"
    )
    found = next((each for each in classes if name_of(each) == wanted) if wanted else defaults, None)
    shared = [name_of(each) for each in classes if _SHARED.search(text(each, "provisioner"))]
    fix = f"Set storageClassName under `storage` to {' or '.join(shared[:4])}."
    fix = fix if shared else "Install a driver for shared files, or use a bucket: see docs/platforms.md."
    if found is None:
        return Verdict(
            "storage", "missing", f"There is no {f'class {wanted}' if wanted else 'default class'} for {name}.", fix
        )
    about, driver = f"{name} would be of the class {name_of(found)}", text(found, "provisioner")
    if "ReadWriteMany" not in texts(pvc, "spec", "accessModes"):
        return Verdict("storage", "ok", f"{about}, for the pods of one node.")
    if _SHARED.search(driver):
        return Verdict("storage", "ok", f"{about}, which can be shared.")
    if _BLOCK_DEVICES.search(driver):
        return Verdict("storage", "missing", f"{about}, whose disks cannot be shared.", fix)
    return Verdict("storage", "unchecked", f"{about}, whose driver {driver} is not known.", "--train tries it.")


def _schedulers(kubectl: Kubectl, objects: Sequence[Object]) -> Iterator[Verdict]:
    there = [name for name, resource in _CONTROLLERS.items() if resource in kubectl.resources]
    revision = revisions_in(objects)[0]
    queue = labels_of(revision.workloads[0]).get(KUEUE_QUEUE)
    is_volcanos = any(text(group.pod, "schedulerName") == "volcano" for _, group in revision.pod_groups)
    for name in (
        name for name, is_used in (("Kueue", queue), ("Volcano", is_volcanos)) if is_used and name not in there
    ):
        yield Verdict("schedulers", "missing", f"The Run is for {name}, which is not here.", "Install it.")
    if {"Kueue", "Volcano"}.isdisjoint(there):
        message = "There is neither Kueue nor Volcano, so two runs can each get half of the GPUs that they need."
        yield Verdict("schedulers", "warning", message, "Install one before several people share the GPUs.")
    if there:
        yield Verdict("schedulers", "ok", f"The cluster has {', '.join(there)}.")
    if "Kueue" in there:
        yield from _local_queues(readable(kubectl, LOCAL_QUEUES), queue)
    if "Volcano" in there:
        queues = readable(kubectl, "queues.scheduling.volcano.sh")
        names = ", ".join(name_of(each) for each in queues or () if text(each, "status", "state") == "Open") or "none"
        yield (
            unchecked("queues", "Volcano's queues")
            if queues is None
            else Verdict("queues", "ok", f"Volcano's open queues are: {names}.")
        )


def _local_queues(queues: list[Object] | None, wanted: str | None) -> Iterator[Verdict]:
    if queues is None:
        yield unchecked("queues", "LocalQueues")
        return
    if not queues or wanted not in (None, *map(name_of, queues)):
        message = f"This namespace has no LocalQueue{f' {wanted}' if wanted else ''}."
        yield Verdict("queues", "missing" if wanted else "warning", message, "Apply components/kueue/queue in it.")
    for queue in queues:
        if inactive := condition(queue, "Active", status="False"):
            message = f"The LocalQueue {name_of(queue)} admits nothing: {text(inactive, 'message')}."
            yield Verdict(
                "queues", "missing" if name_of(queue) == wanted else "warning", message, "Mend its ClusterQueue."
            )
        else:
            yield Verdict("queues", "ok", f"The LocalQueue {name_of(queue)} is there.")


def _limits(kubectl: Kubectl, objects: Sequence[Object]) -> Iterator[Verdict]:
    around = surroundings_of(kubectl, objects)
    findings = check_beside(objects, around.objects, around.complete, "")
    for each in findings:
        is_sure = each.severity == "error" or each.rule == "over-quota"
        yield Verdict("limits", "missing" if is_sure else "warning", each.message, each.fix)
    if around.unread:
        yield unchecked("limits", ", ".join(around.unread))
    elif not findings:
        kinds = [kind_of(each)[1] for each in around.objects]
        counts = " and ".join(counted(kinds.count(kind), kind) for kind in ("ResourceQuota", "LimitRange"))
        yield Verdict("limits", "ok", f"The namespace has {counts}, and a run of two pods fits.")


def _rights(kubectl: Kubectl, objects: Sequence[Object]) -> Verdict:
    kinds = (revisions_in(objects)[0].gangs[0].api.resource, *_APPLIED)
    needed = [(verb, kind) for kind in kinds for verb in ("create", "patch")]
    needed += [(verb, kind) for kind in (kinds[0], "pods") for verb in ("list", "delete")]
    needed += [("create", "pods"), ("get", "pods/log"), ("create", "pods/exec"), ("list", "events")]
    with ThreadPoolExecutor(4) as pool:
        lacking = [
            " ".join(each)
            for each, may in zip(needed, pool.map(lambda each: kubectl.may(*each), needed), strict=True)
            if not may
        ]
    if lacking:
        fix = f"Ask for the role `edit` in the namespace {kubectl.namespace}."
        return Verdict("rights", "missing", f"You may not {', '.join(lacking)}.", fix)
    return Verdict("rights", "ok", f"You may do all that the commands need in the namespace {kubectl.namespace}.")
