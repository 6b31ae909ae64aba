"""Refuses to remove what a run still needs."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from torchgang.cluster.model.revisions import Revision
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.objects import labels_of
from torchgang.programs.kubectl import Kubectl
from torchgang_runtime import contract

from .helper_pod import RunVolume, volume_of


def refuse_if_in_use(kubectl: Kubectl, revisions: Iterable[Revision], volume: RunVolume, paths: Sequence[str]) -> None:
    """By a revision that waits, runs or is still saving."""
    for revision in revisions:
        if volume_of(revision, "output").source != volume.source:
            continue
        used = list(map(PurePosixPath, _directories_of(revision)))
        for path in map(PurePosixPath, paths):
            overlaps = any(each.is_relative_to(path) or path.is_relative_to(each) for each in used)
            if overlaps and not (revision.is_over and all(pod.has_ended for pod in revision.read_pods(kubectl))):
                raise InputError(
                    f"{volume.role}:{path} is in use by {revision.name}, so nothing was removed. "
                    f"Stop it first: `torchgang stop {revision.name}{kubectl.flags}`."
                )


def _directories_of(revision: Revision) -> list[str]:
    # With a plain overlay only the launcher knows the experiment, so it may be any.
    own = [labels_of(workload).get(manifests.EXPERIMENT, "") for workload in revision.workloads]
    own += [contract.CODE_STORE] * bool(revision.variable(contract.SOURCE_DIGEST))
    packages = [contract.PACKAGE_STORE] * bool(revision.variable(contract.REQUIREMENTS))
    first_weights = filter(None, [revision.variable(contract.INIT_FROM)])
    return [*(f"{revision.run}/{name}" for name in own + packages), *packages, *first_weights]
