"""Strategic merge patches, with the merge keys of Kubernetes' own schema."""

from copy import deepcopy
from typing import Any

from torchgang.kube.manifests import Manifest
from torchgang.schemas import builtin


def apply_patch(target: Manifest, patch: Manifest, kind: str) -> None:
    """Change `target`, an object of a type such as batch.v1.Job, in place."""
    merged = _merged(dict(target), deepcopy(patch), kind, ())
    target.clear()
    target.update(merged)


def _merged(old: Any, new: Any, kind: str, path: tuple[str, ...]) -> Any:
    if isinstance(new, list):
        return _merged_list(old or [], new, kind, path)
    if not isinstance(new, dict):
        return new
    result = old if isinstance(old, dict) and new.get("$patch") != "replace" else {}
    if path[-1:] == ("volumes",) and not new.keys() <= {"$patch", *result}:
        # A volume has one source, so another one replaces it.
        result = {}
    for key, value in new.items():
        if value is None or _is_deletion(value):
            result.pop(key, None)
        elif key != "$patch":
            result[key] = _merged(result.get(key), value, kind, (*path, key))
    return result


def _merged_list(old: list[Any], new: list[Any], kind: str, path: tuple[str, ...]) -> list[Any]:
    items = [item for item in new if item != {"$patch": "replace"}]
    key = _merge_key(kind, path)
    if key is None or len(items) < len(new):
        return [_merged(None, item, kind, path) for item in items]
    merged = {item[key]: item for item in old}
    for item in items:
        if _is_deletion(item):
            merged.pop(item.get(key), None)
        else:
            merged[item[key]] = _merged(merged.get(item[key]), item, kind, path)
    return list(merged.values())


def _is_deletion(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$patch") == "delete"


def _merge_key(kind: str, path: tuple[str, ...]) -> str | None:
    schema = builtin.definition(kind)
    for key in path:
        schema = builtin.resolve(schema.get("items", schema)).get("properties", {}).get(key, {})
    return schema.get("x-kubernetes-patch-merge-key")
