"""What a cluster has that bears on a run before it is applied. Most users may not read all of it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from torchgang.kube.catalog import LIMIT_RANGE, POLICY, PVC, QUOTA, Kind
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import Object, kind_of, labels_of, mapping, mappings, name_of, text, texts
from torchgang.kube.resources import gpus_on
from torchgang.programs.kubectl import Forbidden, Kubectl
from torchgang.workloads import read_gangs
from torchgang.workloads.queueing import CLUSTER_QUEUE, FLAVOR, KUEUE, LOCAL_QUEUE, TOPOLOGY
from torchgang_runtime import contract

from .queues import CLUSTER_QUEUES, LOCAL_QUEUES

_OF_NAMESPACE = {LIMIT_RANGE: "limitranges", QUOTA: "resourcequotas", POLICY: "networkpolicies.networking.k8s.io"}
_OF_KUEUE = {
    LOCAL_QUEUE: LOCAL_QUEUES,
    CLUSTER_QUEUE: CLUSTER_QUEUES,
    FLAVOR: f"resourceflavors.{KUEUE}",
    TOPOLOGY: f"topologies.{KUEUE}",
}
STORAGE_CLASSES = "storageclasses.storage.k8s.io"
# By a node's label, and by the API server's version or address. The first that fits counts.
_CLOUDS = {
    "eks-auto": ("eks.amazonaws.com/compute-type=auto", "(?!)"),
    "gke": ("cloud.google.com/gke-nodepool=", r"-gke\.|\.gke\.goog"),
    "eks": ("eks.amazonaws.com/", r"-eks-|\.eks\.amazonaws\.com"),
    "aks": ("kubernetes.azure.com/cluster=", r"\.azmk8s\.io"),
}
CLOUDS = tuple(_CLOUDS)


class Surroundings(NamedTuple):
    objects: list[Object]
    complete: list[Kind]  # the kinds that could be read
    unread: list[str]


def readable(kubectl: Kubectl, resource: str) -> list[Object] | None:
    with contextlib.suppress(Forbidden):
        return kubectl.get(resource)
    return None


def surroundings_of(kubectl: Kubectl, objects: Sequence[Object]) -> Surroundings:
    wanted = _OF_NAMESPACE | (_OF_KUEUE if any(KUEUE_QUEUE in labels_of(each) for each in objects) else {})
    with ThreadPoolExecutor() as pool:
        found = dict(zip(wanted, pool.map(lambda each: readable(kubectl, each), wanted.values()), strict=True))
    return Surroundings(
        [each for own in found.values() for each in own or ()],
        [kind for kind, own in found.items() if own is not None],
        [wanted[kind].partition(".")[0] for kind, own in found.items() if own is None],
    )


def platform_of(kubectl: Kubectl, nodes: Sequence[Object] | None) -> str | None:
    """None if it is no cloud's, and the nodes may not be read."""
    labels = {f"{key}={value}" for node in nodes or () for key, value in labels_of(node).items()}
    about = f"{kubectl.version} {kubectl.server}"
    # Auto Mode may have no node yet.
    labels |= {_CLOUDS["eks-auto"][0]} if "nodeclasses.eks.amazonaws.com" in kubectl.resources else set()
    for platform, (label, pattern) in _CLOUDS.items():
        if any(each.startswith(label) for each in labels) or re.search(pattern, about):
            return platform
    return None if nodes is None else "onprem" if any(map(gpus_on, nodes)) else "local"


def refusing_chmod(kubectl: Kubectl, objects: Sequence[Object]) -> Iterator[str]:
    """A warning for each class of these PVCs that is Azure Files over SMB, with root as the owner of all files."""
    for name in sorted({text(each, "spec", "storageClassName") for each in objects if kind_of(each) == PVC} - {""}):
        try:
            found = kubectl.get_named(STORAGE_CLASSES, name)
            is_smb = (
                text(found, "provisioner") == "file.csi.azure.com" and text(found, "parameters", "protocol") != "nfs"
            )
            refuses = is_smb and not re.search(r"\b(uid=1000|noperm)\b", " ".join(texts(found, "mountOptions")))
        except Forbidden:
            refuses = re.fullmatch("azurefile(-csi)?(-premium)?", name) is not None
        if refuses:
            yield (
                f"On the class {name}, chmod fails, and so do shutil.copy and the map of Hugging Face's datasets. "
                "Have an administrator apply components/azure-files-class, and use its class for new PVCs."
            )


def absent_secrets(kubectl: Kubectl, objects: Sequence[Object]) -> Iterator[str]:
    """A warning for each Secret, or key of one, that the pods' variables need and the namespace lacks."""
    needed: dict[tuple[str, str], str] = {}
    for group in (group for gang in read_gangs(objects, uid="") for group in gang.groups):
        for each in (*mappings(group.container, "env"), *mappings(group.container, "envFrom")):
            source = mapping(each, "valueFrom", "secretKeyRef") or mapping(each, "secretRef")
            is_hook = text(each, "name") == contract.WEBHOOK_URL
            if source and (is_hook or not source.get("optional")):
                outcome = "nobody will be notified" if is_hook else "the pods cannot start"
                needed[text(source, "name"), text(source, "key")] = outcome
    own = {name_of(each) for each in objects if each["kind"] == "Secret"}
    for (name, key), outcome in needed.items():
        if name in own:
            continue
        if (secret := kubectl.get_named("secrets", name)) is None:
            yield f"The namespace {kubectl.namespace} has no Secret {name}, so {outcome}. Create it."
        elif key and key not in mapping(secret, "data"):
            yield f"The Secret {name} has no key {key}, so {outcome}. Add it."
