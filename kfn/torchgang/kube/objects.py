"""Reads fields of anyone's manifest. A value that is missing, null or of another type reads as empty."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

FieldPath = tuple[str | int, ...]
Object = Mapping[str, Any]
NEVER = datetime.min.replace(tzinfo=UTC)


class Unreadable(Exception):
    """A field that all else depends on, such as a size, holds a placeholder or a wrong value."""


def dig(value: Any, *path: str | int) -> Any:
    for key in path:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: Any, *path: str | int) -> dict[str, Any]:
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def sequence(value: Any, *path: str | int) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def mappings(value: Any, *path: str | int) -> list[dict[str, Any]]:
    """Every item keeps its position."""
    return [mapping(item) for item in sequence(value, *path)]


def text(value: Any, *path: str | int) -> str:
    found = dig(value, *path)
    return str(found) if isinstance(found, str | int | float) else ""


def texts(value: Any, *path: str | int) -> list[str]:
    return [text(item) for item in sequence(value, *path)]


def text_map(value: Any, *path: str | int) -> dict[str, str]:
    return {str(key): text(item) for key, item in mapping(value, *path).items()}


def integer(value: Any, *path: str | int) -> int | None:
    """Also one written as text, as in an annotation."""
    found = text(value, *path).strip()
    return int(found) if found.isdecimal() and len(found) < 19 else None


def count(value: Any, *path: str | int, default: int) -> int:
    if dig(value, *path) is None:
        return default
    if (found := integer(value, *path)) is None:
        raise Unreadable(f"{path[-1]} is not a number")
    return found


def kind_of(manifest: Object) -> tuple[str, str]:
    """With the API group, since Job, Workload and PodGroup each exist in two."""
    return text(manifest, "apiVersion").rpartition("/")[0], text(manifest, "kind")


def name_of(manifest: Object) -> str:
    """The API server would add five characters to a generateName."""
    prefix = text(manifest, "metadata", "generateName")
    return text(manifest, "metadata", "name") or (prefix and f"{prefix[:58]}xxxxx")


def namespace_of(manifest: Object) -> str:
    return text(manifest, "metadata", "namespace")


def labels_of(manifest: Object) -> dict[str, str]:
    return text_map(manifest, "metadata", "labels")


def annotations_of(manifest: Object) -> dict[str, str]:
    return text_map(manifest, "metadata", "annotations")


def condition(manifest: Object | None, *types: str, status: str = "True") -> Object | None:
    found = (each for each in mappings(manifest, "status", "conditions") if text(each, "status") == status)
    return next((each for each in found if text(each, "type") in types), None)


def moment(value: object, *path: str | int) -> datetime:
    written = text(value, *path)
    return datetime.fromisoformat(written) if written else NEVER


def created(manifest: Object) -> datetime:
    return moment(manifest, "metadata", "creationTimestamp")


def is_going(manifest: Object) -> bool:
    return bool(text(manifest, "metadata", "deletionTimestamp"))


def uid_of(manifest: Object) -> str:
    return text(manifest, "metadata", "uid")


def owners_of(manifest: Object) -> set[str]:
    return {text(owner, "uid") for owner in mappings(manifest, "metadata", "ownerReferences")}
