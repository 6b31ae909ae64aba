"""Whose a run is. This guards against mistakes, and RBAC against intent."""

import contextlib
import getpass
import os
from collections.abc import Iterable
from typing import NoReturn

from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube.objects import Object, annotations_of, text, texts
from torchgang.programs.kubectl import Forbidden, Kubectl

from .revisions import Revision

_VARIABLE = "TORCHGANG_OWNER"
# With a run's name, an annotation of the output PVC, since the run's files outlive its workload.
_OF_FILES = "owners.torchgang.dev/"
# A whole team may use a cluster's first certificate.
_SHARED_LOGINS = {"system:masters", "kubeadm:cluster-admins"}


def whoami(kubectl: Kubectl) -> str:
    if chosen := os.environ.get(_VARIABLE, "").strip():
        return chosen
    if not kubectl.user or _SHARED_LOGINS.intersection(texts(kubectl.user, "groups")):
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            return getpass.getuser()
    return text(kubectl.user, "username")


def of_others(kubectl: Kubectl, revisions: Iterable[Revision]) -> list[Revision]:
    owned = [each for each in revisions if each.owner]
    me = whoami(kubectl) if owned else None
    return [each for each in owned if each.owner != me]


def refuse_if_anothers(kubectl: Kubectl, revisions: Iterable[Revision], verb: str, otherwise: str = "") -> None:
    for revision in of_others(kubectl, revisions):
        _refuse(kubectl, revision.run, revision.owner or "", verb, otherwise)


def owner_of_files(pvc: Object | None, run: str) -> str | None:
    return annotations_of(pvc or {}).get(_OF_FILES + run)


def refuse_if_anothers_files(
    kubectl: Kubectl, pvc: Object | None, runs: Iterable[str], verb: str, otherwise: str = ""
) -> None:
    for run in runs:
        if (owner := owner_of_files(pvc, run)) and owner != whoami(kubectl):
            _refuse(kubectl, f"the directory {run} on the output volume", owner, verb, otherwise)


def note_owner_of_files(kubectl: Kubectl, pvc: Object | None, run: str, owner: str | None) -> None:
    """With None, the run's name is free again."""
    if pvc and owner_of_files(pvc, run) != owner:
        with contextlib.suppress(Forbidden):  # the workload still has its owner
            # Flux undoes what kubectl's own field managers have written.
            kubectl.patch(pvc, {"metadata": {"annotations": {_OF_FILES + run: owner}}}, "--field-manager=torchgang")


def _refuse(kubectl: Kubectl, what: str, owner: str, verb: str, otherwise: str) -> NoReturn:
    raise InputError(
        f"{what} belongs to {one_line(owner)}, and you are {one_line(whoami(kubectl))}. "
        f"{otherwise}To {verb} it all the same, add --any-owner."
    )
