"""A short-lived pod beside one of a run's volumes, for when the run's own pods have gone."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from torchgang import package
from torchgang.cluster.model.cluster_events import newest_verdict
from torchgang.cluster.model.revisions import Revision
from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube import manifests, node_matching
from torchgang.kube.objects import Object, annotations_of, condition, kind_of, mapping, mappings, name_of, text, texts
from torchgang.kube.quantities import GPU_RESOURCES
from torchgang.programs.kubectl import ClusterError, Forbidden, Kubectl, Unreachable
from torchgang.workloads.gang import container_that_trains
from torchgang_runtime import contract

START_SECONDS = 900  # a training image can take that long to pull
_UNPLACED_SECONDS = 30  # unless an autoscaler has said by then that it adds a node
_ARCH = "kubernetes.io/arch"
_HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
ROOTS = {"data": contract.DATA_DIR, "output": contract.OUTPUT_ROOT}
_CLAIM_NAME = ("persistentVolumeClaim", "claimName")
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
# Whoever the run's pods are to the volume and the registry, this pod must be too.
_INHERITED = ("securityContext", "serviceAccountName", "imagePullSecrets", "tolerations")


@dataclass(frozen=True, kw_only=True)
class RunVolume:
    """How a run's pods reach its output volume or its data volume."""

    role: str = "output"
    template: Object
    container: Object
    volume: Object
    mount: Object
    root: str
    nodes: list[str]  # where its pods are or were: there the image is, and a ReadWriteOnce volume

    @property
    def claim(self) -> str:
        """Empty if it is no PVC."""
        return text(self.volume, *_CLAIM_NAME)

    def read_pvc(self, kubectl: Kubectl) -> Object | None:
        return kubectl.get_named("persistentvolumeclaims", self.claim)

    @property
    def source(self) -> object:
        """The same for all runs that see the same files."""
        below = self.root.removeprefix(self.mount["mountPath"])
        return self.claim or {**self.volume, "name": ""}, self.mount.get("subPath"), below


class NoVolume(InputError):
    pass


def volume_of(revision: Revision | None, role: str, pvc: str | None = None) -> RunVolume:
    """With no revision left, as the base has it."""
    groups = [group for gang in revision.gangs for group in gang.groups] if revision else []
    for template in [*(group.template for group in groups), package.read("base/job.yaml")["spec"]["template"]]:
        container = mapping(template, "spec", "containers", container_that_trains(mapping(template, "spec")))
        root = next((text(each, "value") for each in mappings(container, "env") if each["name"] == ROOTS[role]), "")
        mounts = (
            each
            for each in mappings(container, "volumeMounts")
            if PurePosixPath(root).is_relative_to(each["mountPath"])
        )
        if mount := max(mounts, key=lambda each: len(each["mountPath"]), default=None):
            break
    assert mount is not None
    volume = next(each for each in mappings(template, "spec", "volumes") if each["name"] == mount["name"])
    volume = {"name": mount["name"], "persistentVolumeClaim": {"claimName": pvc}} if pvc else volume
    return RunVolume(role=role, template=template, container=container, volume=volume, mount=mount, root=root, nodes=[])


def output_of(kubectl: Kubectl, revision: Revision | None, pvc: str | None) -> RunVolume:
    return located(kubectl, volume_of(revision, "output", pvc), revision)


def located(kubectl: Kubectl, volume: RunVolume, revision: Revision | None) -> RunVolume:
    """With its nodes, if its PVC exists."""
    name, pvc = volume.claim, volume.read_pvc(kubectl)
    if name and pvc is None:
        raise NoVolume(f"there is no PVC {name} in the namespace {kubectl.namespace}. Name one with --claim.")
    pods = [pod.spec for pod in revision.read_pods(kubectl)] if revision else []
    if texts(pvc, "spec", "accessModes") == ["ReadWriteOnce"]:
        running = (mapping(pod, "spec") for pod in kubectl.get("pods", "--field-selector=status.phase=Running"))
        pods[:0] = (pod for pod in running if name in (text(each, *_CLAIM_NAME) for each in mappings(pod, "volumes")))
    return replace(volume, nodes=[*filter(None, (text(pod, "nodeName") for pod in pods))])


def create_what_it_needs(kubectl: Kubectl, volume: RunVolume, objects: Sequence[Object]) -> list[Object]:
    """Those of a run's objects without which a helper pod cannot start, if the run has never been applied."""
    pod = mapping(volume.template, "spec")
    needed = {
        ("PersistentVolumeClaim", volume.claim),
        ("ServiceAccount", text(pod, "serviceAccountName")),
        *(("Secret", text(each, "name")) for each in mappings(pod, "imagePullSecrets")),
    }
    wanted = (each for each in objects if (kind_of(each)[1], name_of(each)) in needed)
    missing = [each for each in wanted if not kubectl.get_named(f"{kind_of(each)[1].lower()}s", name_of(each))]
    # A bucket's PVC is bound to a PersistentVolume that is rendered with it.
    bound = {text(each, "spec", "volumeName") for each in missing}
    missing[:0] = (each for each in objects if each["kind"] == "PersistentVolume" and name_of(each) in bound)
    if missing:
        kubectl.run("apply", "--server-side", "--field-manager=torchgang", objects=missing)
    return missing


@contextlib.contextmanager
def helper_pod(kubectl: Kubectl, output: RunVolume, container: Object, *, writes: bool, hours: int) -> Iterator[str]:
    """Yields the pod's name once it is ready. After `hours` it ends by itself, should we not live to delete it."""
    pod = mapping(output.template, "spec")
    preferences = [
        {"weight": 100, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}}
        for node in output.nodes[:1]
    ]
    mounts = [{**output.mount, "readOnly": not writes}, {"name": "scratch", "mountPath": "/tmp"}]
    spec = {key: pod[key] for key in _INHERITED if key in pod} | {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": hours * 3600,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "nodeSelector": _architecture(pod),
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}},
        "containers": [
            {"securityContext": mapping(output.container, "securityContext"), **container, "volumeMounts": mounts}
        ],
        "volumes": [output.volume, {"name": "scratch", "emptyDir": {}}],
    }
    # GKE mounts a bucket only in a pod that asks for it.
    notes = {key: value for key, value in annotations_of(output.template).items() if key.startswith("gke-gcsfuse/")}
    metadata = {
        "generateName": f"torchgang-{container['name']}-",
        "labels": {manifests.ROLE: "visitor"},
        "annotations": notes,
    }
    name = _create(kubectl, metadata, spec)
    try:
        _await_ready(kubectl, name)
        yield name
    finally:
        kubectl.run("delete", "pod", name, "--wait=false", "--ignore-not-found")


def _awaits_provisioning(kubectl: Kubectl, pod: Object | None) -> bool:
    """A cloud takes minutes to make a new file system."""
    pvc = kubectl.get_named("persistentvolumeclaims", text(pod, "spec", "volumes", 0, *_CLAIM_NAME)) or {}
    return text(pvc, "status", "phase") == "Pending" and _PROVISIONER in annotations_of(pvc)


def _architecture(pod: Object) -> dict[str, str]:
    """The run's image may exist for no other."""
    for each in node_matching.terms_of(pod)[0]:
        if (text(each, "key"), text(each, "operator")) == (_ARCH, "In"):
            return {_ARCH: text(each, "values", 0)}
    return {}


def _create(kubectl: Kubectl, metadata: Object, spec: Object) -> str:
    """A cluster may have only GPU nodes. But GKE Autopilot refuses their toleration in a pod that asks for no GPU."""
    try:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        return text(json.loads(kubectl.run("create", "--output=json", objects=[pod])), "metadata", "name")
    except ClusterError as error:
        if "exceeded quota" in str(error):
            fix = "This command needs one small pod, so stop a run or have the quota raised."
            raise ClusterError(f"{error}. {fix}") from None
        kept = [each for each in mappings(spec, "tolerations") if each.get("key") not in GPU_RESOURCES]
        if isinstance(error, Unreachable) or kept == mappings(spec, "tolerations"):
            raise
        return _create(kubectl, metadata, {**spec, "tolerations": kept})


def _node_is_coming(kubectl: Kubectl, name: str) -> bool:
    try:
        verdict = newest_verdict(kubectl.get("events", f"--field-selector=involvedObject.name={name}"))
    except Forbidden:
        return False
    return verdict is not None and verdict.is_adding


def _await_ready(kubectl: Kubectl, name: str) -> None:
    started, has_said = time.monotonic(), False
    while not condition(pod := kubectl.get_named("pods", name), "Ready"):
        waited, state = time.monotonic() - started, mapping(pod, "status", "containerStatuses", 0, "state")
        unplaced = condition(pod, "PodScheduled", status="False")
        if unplaced and waited > _UNPLACED_SECONDS and _awaits_provisioning(kubectl, pod):
            unplaced = None
        stuck = state.get("terminated") or (text(state, "waiting", "reason") in _HOPELESS and state["waiting"])
        has_no_node = unplaced and waited > _UNPLACED_SECONDS and not _node_is_coming(kubectl, name)
        if pod is None or stuck or has_no_node or waited > START_SECONDS:
            why = stuck or unplaced or state.get("waiting")
            said = one_line(text(why, "message") or text(why, "reason") or "it was deleted")
            raise InputError(f"the pod that was to reach the volume did not start: {said}.")
        if waited > _UNPLACED_SECONDS and not has_said:
            print(f"Waiting for the pod {name}, whose volume or image is not ready yet.", file=sys.stderr)
            has_said = True
        time.sleep(0.5 if waited < _UNPLACED_SECONDS else 3)
