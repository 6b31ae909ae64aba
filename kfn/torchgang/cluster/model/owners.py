"""Whose a run is. This guards against mistakes, and RBAC against intent."""

import contextlib
import getpass
import json
import os
from collections.abc import Iterable

from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube.objects import mapping, text, texts
from torchgang.programs.kubectl import ClusterError, Kubectl

from .revisions import Revision

_VARIABLE = "TORCHGANG_OWNER"
# A whole team may use a cluster's first certificate.
_SHARED_LOGINS = {"system:masters", "kubeadm:cluster-admins"}


def whoami(kubectl: Kubectl) -> str:
    if chosen := os.environ.get(_VARIABLE, "").strip():
        return chosen
    user = {}
    with contextlib.suppress(ClusterError):  # a proxy may not pass this on. If more is wrong, the next call says so
        user = mapping(json.loads(kubectl.run("auth", "whoami", "--output=json")), "status", "userInfo")
    if not user or _SHARED_LOGINS.intersection(texts(user, "groups")):
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            return getpass.getuser()
    return text(user, "username")


def of_others(kubectl: Kubectl, revisions: Iterable[Revision]) -> list[Revision]:
    owned = [each for each in revisions if each.owner]
    me = whoami(kubectl) if owned else None
    return [each for each in owned if each.owner != me]


def refuse_if_anothers(kubectl: Kubectl, revisions: Iterable[Revision], verb: str, otherwise: str = "") -> None:
    for revision in of_others(kubectl, revisions):
        raise InputError(
            f"{revision.run} belongs to {one_line(revision.owner or '')}, and you are {one_line(whoami(kubectl))}. "
            f"{otherwise}To {verb} it all the same, add --any-owner."
        )
