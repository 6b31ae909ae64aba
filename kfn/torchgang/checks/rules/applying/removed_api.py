"""An API version or a field that current releases no longer have. It is refused, or dropped together with what it
says. A warning where an older release of the controller, which a cluster may still run, has it."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, dig, kind_of, text
from torchgang.workloads.trainjob import GROUP

_KUBERNETES = {
    "extensions/v1beta1": "apps/v1 or networking.k8s.io/v1",
    "apps/v1beta1": "apps/v1",
    "apps/v1beta2": "apps/v1",
    "batch/v1beta1": "batch/v1",
    "policy/v1beta1": "policy/v1",
    "autoscaling/v2beta1": "autoscaling/v2",
    "autoscaling/v2beta2": "autoscaling/v2",
    "apiextensions.k8s.io/v1beta1": "apiextensions.k8s.io/v1",
    "rbac.authorization.k8s.io/v1beta1": "rbac.authorization.k8s.io/v1",
}
_VERSIONS = _KUBERNETES | {
    "scheduling.volcano.sh/v1alpha1": "scheduling.volcano.sh/v1beta1",
    "scheduling.sigs.dev/v1alpha2": "scheduling.volcano.sh/v1beta1",
}
# The releases that serve these still run on a current Kubernetes.
_OLDER_RELEASES = {
    "jobset.x-k8s.io/v1alpha1": "jobset.x-k8s.io/v1alpha2",
    "kueue.x-k8s.io/v1alpha2": "kueue.x-k8s.io/v1beta2",
    "scheduling.sigs.k8s.io/v1alpha1": "scheduling.x-k8s.io/v1alpha1",
}
_OLDER_MPI_JOB = ("kubeflow.org/v1alpha2", "MPIJob")
_OLD_KUBEFLOW = re.compile(r"kubeflow\.org/v1(alpha|beta)\d")
_PATCHES = "Move it to spec.runtimePatches."
_TRAINER_FIELDS = {
    ("spec", "podSpecOverrides"): ("2.1", _PATCHES),
    ("spec", "podTemplateOverrides"): ("2.2", _PATCHES),
    ("spec", "labels"): ("2.2", _PATCHES),
    ("spec", "annotations"): ("2.2", _PATCHES),
    ("spec", "mlPolicy", "torch", "numProcPerNode"): ("2.2", "Set the TrainJob's trainer.numProcPerNode."),
}


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    version, (group, kind) = text(manifest, "apiVersion"), kind_of(manifest)
    successor = _VERSIONS.get(version)
    if _OLD_KUBEFLOW.fullmatch(version) and kind in ("PyTorchJob", "TFJob", "MPIJob"):
        successor = "kubeflow.org/v2beta1" if kind == "MPIJob" else "kubeflow.org/v1"
    if (version, kind) == _OLDER_MPI_JOB or (version in _OLDER_RELEASES and kind != "Configuration"):
        message = f"Only old releases of its controller serve {version}."
        yield Fault((manifest, ("apiVersion",)), message, f"Use {successor or _OLDER_RELEASES[version]}.", proven=False)
    elif successor:
        fix = "Use Pod Security admission." if kind == "PodSecurityPolicy" else f"Use {successor}."
        yield Fault((manifest, ("apiVersion",)), f"{version} is no longer served, so this is refused.", fix)
    if group != GROUP:
        return
    for path, (release, fix) in _TRAINER_FIELDS.items():
        if dig(manifest, *path) is not None:
            message = f"Kubeflow Trainer {release} removed this field, and refuses it or drops all that it says."
            yield Fault((manifest, path), message, fix, proven=False)
    path = ("spec", "trainer", "numProcPerNode")
    if dig(manifest, *path) in ("auto", "cpu", "gpu"):
        message = "Since Kubeflow Trainer 2.2 this must be a number."
        yield Fault((manifest, path), message, "Leave it out, or give one.", proven=False)
