"""Strategic merge patches."""

from collections.abc import Callable
from typing import Any

# By a list's path, the field that tells its items apart, if they are merged.
MergeKey = Callable[[tuple[str, ...]], str | None]


def merged(old: Any, new: Any, merge_key: MergeKey, path: tuple[str, ...] = ()) -> Any:
    """The mappings of `old` are changed in place, so that references to them stay good."""
    if isinstance(new, list):
        return _merged_list(old if isinstance(old, list) else [], new, merge_key, path)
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
            result[key] = merged(result.get(key), value, merge_key, (*path, key))
    return result


def _merged_list(old: list[Any], new: list[Any], merge_key: MergeKey, path: tuple[str, ...]) -> list[Any]:
    items, key = [item for item in new if item != {"$patch": "replace"}], merge_key(path)
    kept = [item for item in items if not _is_deletion(item)]
    have_keys = all(isinstance(item, dict) and isinstance(item.get(key), str | int) for item in old + kept)
    if key is None or len(items) < len(new) or not have_keys:
        return [merged(None, item, merge_key, path) for item in items]
    by_key = {item[key]: item for item in old}
    for item in items:
        if _is_deletion(item):
            by_key = {name: each for name, each in by_key.items() if name != item.get(key)}
        else:
            by_key[item[key]] = merged(by_key.get(item[key]), item, merge_key, path)
    return list(by_key.values())


def _is_deletion(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$patch") == "delete"
