"""Refuses to remove what a run still needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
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


def unused_packages(revisions: Iterable[Revision], users: Mapping[str, Collection[str]]) -> list[str]:
    """`users` has the revisions that are known to use each set."""
    needy = [each for each in revisions if each.variable(contract.REQUIREMENTS) and not each.has_succeeded]
    unknown = [each for each in needy if not any(each.name in names for names in users.values())]
    for revision in (each for each in unknown if not each.is_over):
        raise InputError(
            f"{revision.name} has not yet said which packages it uses. Try again when it trains or has ended."
        )
    # Earlier versions leave no mark.
    return [path for path, names in users.items() if (names or not unknown) and all(e.name not in names for e in needy)]


def _directories_of(revision: Revision) -> list[str]:
    # With a plain overlay only the launcher knows the experiment, so it may be any.
    own = [labels_of(workload).get(manifests.EXPERIMENT, "") for workload in revision.workloads]
    own += [contract.CODE_STORE] * bool(revision.variable(contract.SOURCE_DIGEST))
    packages = [contract.PACKAGE_STORE] * bool(revision.variable(contract.REQUIREMENTS))
    first_weights = filter(None, [revision.variable(contract.INIT_FROM)])
    return [*(f"{revision.run}/{name}" for name in own + packages), *packages, *first_weights]
