"""Ways of applying a workload that its controllers forbid, each with the way that works."""

from collections.abc import Iterator, Sequence

from torchgang.errors import Finding
from torchgang.kube.catalog import Catalog
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import Object, dig, kind_of, labels_of, name_of

from .jobset import JOB_SET
from .trainjob import TRAIN_JOB, runtime_of

SERVER_SIDE = "Use `kubectl apply --server-side` or `torchgang submit`."
FLUX_NEEDS_RUNTIME = (
    "Flux cannot make a TrainJob and its runtime in one Kustomization: it tries both before either exists."
)
RUNTIME_FIRST = "Sync the runtime first, as torchgang's examples/gitops/flux/trainjob.yaml does."


def client_side_conflict(manifest: Object) -> tuple[str, str] | None:
    """A list in the spec that Kueue adds to and a client-side apply replaces whole, and what comes of that."""
    is_queued = KUEUE_QUEUE in labels_of(manifest)
    if kind_of(manifest) == JOB_SET and is_queued:
        field, when = "replicatedJobs", "Once Kueue has admitted this JobSet"
    elif kind_of(manifest) == TRAIN_JOB and dig(manifest, "spec", "runtimePatches"):
        # Its webhook adds a patch to every TrainJob, queued or not.
        field, when = "runtimePatches", "Once Kueue has admitted this" if is_queued else "On a cluster that has Kueue"
    else:
        return None
    return field, f"{when}, a second plain `kubectl apply` is refused: it would undo what Kueue adds to {field}."


def apply_warnings(objects: Sequence[Object], *, for_gitops: bool = False) -> Iterator[Finding]:
    """For whoever is handed the objects to apply. `check` has a rule for each."""
    catalog = Catalog(objects)
    for manifest in objects:
        said = []
        if conflict := client_side_conflict(manifest):
            said.append(("client-side-apply", conflict[1], SERVER_SIDE))
        if for_gitops and kind_of(manifest) == TRAIN_JOB and runtime_of(manifest, catalog):
            said.append(("runtime-order", FLUX_NEEDS_RUNTIME, RUNTIME_FIRST))
        for rule, message, fix in said:
            resource = f"{manifest['kind']}/{name_of(manifest)}"
            yield Finding(rule=rule, severity="warning", resource=resource, message=message, fix=fix)
