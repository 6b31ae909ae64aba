"""Checks objects against the strict schemas of Kubernetes and of the custom resources."""

from collections.abc import Sequence

from torchgang.errors import Finding
from torchgang.kube.manifests import Manifest


def validate(objects: Sequence[Manifest], kubernetes_version: str) -> list[Finding]:
    """By kubeconform if it is installed, and else in Python. A kind without a schema is a finding too."""
    # Imported here, since rendering reads this package's `builtin` and has no use for a validator.
    from torchgang.schemas.check import check

    return check(objects, kubernetes_version)
