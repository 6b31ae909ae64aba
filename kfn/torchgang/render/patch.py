"""Patches an object with the merge keys of Kubernetes' own schema."""

from functools import partial

from torchgang.kube.manifests import Manifest
from torchgang.kube.patch import merged
from torchgang.schemas import builtin


def apply_patch(target: Manifest, patch: Manifest, kind: str) -> None:
    """Change `target`, an object of a type such as batch.v1.Job, in place."""
    result = merged(dict(target), patch, partial(_merge_key, kind))
    target.clear()
    target.update(result)


def _merge_key(kind: str, path: tuple[str, ...]) -> str | None:
    schema = builtin.definition(kind)
    for key in path:
        schema = builtin.resolve(schema.get("items", schema)).get("properties", {}).get(key, {})
    return schema.get("x-kubernetes-patch-merge-key")
