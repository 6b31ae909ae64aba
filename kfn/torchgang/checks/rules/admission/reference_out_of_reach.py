"""The runtime, LocalQueue, PVC or ConfigMap that a workload names is in the input, but not where it looks: in another
namespace, or of another kind, such as a ClusterQueue where a LocalQueue must be. A warning, as the cluster may have one
in the right place."""

from collections.abc import Iterator

from torchgang.checks.model.context import Place, Target
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.catalog import CONFIG_MAP, PVC, Kind
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import labels_of, mappings, namespace_of, text
from torchgang.workloads.queueing import CLUSTER_QUEUE, LOCAL_QUEUE
from torchgang.workloads.trainjob import GROUP


def check_gang(target: Target) -> Iterator[Fault]:
    manifest, own = target.gang.manifest, namespace_of(target.gang.manifest)
    name = text(manifest, "spec", "runtimeRef", "name")
    for runtime in ("TrainingRuntime", "ClusterTrainingRuntime") if target.gang.partial else ():
        if target.find((GROUP, runtime), name):
            message = f"{name} is a {runtime}, and this refers to the other kind, so it is refused."
            yield Fault(target.at("spec", "runtimeRef"), message, f"Set `kind: {runtime}` here.", proven=False)
    queue = labels_of(manifest).get(KUEUE_QUEUE, "")
    if target.catalog.has(CLUSTER_QUEUE, queue) and not target.catalog.has(LOCAL_QUEUE, queue):
        message = f"{queue} is a ClusterQueue, and this label must name a LocalQueue."
        fix = f"Name a LocalQueue of this namespace that has `clusterQueue: {queue}`."
        yield Fault(target.at("metadata", "labels", KUEUE_QUEUE), message, fix, proven=False)
    for kind, name, place in _references(target) if own and is_known(own) else ():
        other = None if target.find(kind, name) else target.catalog.find(kind, name)
        if other and is_known(namespace_of(other)) and any(other is each for each in target.context.catalog.all(kind)):
            message = f"The {kind[1]} {name} is in the namespace {namespace_of(other)}, and this looks for it in {own}."
            yield Fault(place, message, "Put both into one namespace.", proven=False)


def _references(target: Target) -> Iterator[tuple[Kind, str, Place]]:
    if queue := labels_of(target.gang.manifest).get(KUEUE_QUEUE):
        yield LOCAL_QUEUE, queue, target.at("metadata", "labels", KUEUE_QUEUE)
    for group in target.groups:
        for number, volume in enumerate(mappings(group.pod, "volumes")):
            place = target.at_template(group, "spec", "volumes", number)
            yield PVC, text(volume, "persistentVolumeClaim", "claimName"), place
            yield CONFIG_MAP, text(volume, "configMap", "name"), place
