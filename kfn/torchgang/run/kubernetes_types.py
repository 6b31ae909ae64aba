"""Fields that hold a piece of a Kubernetes object. Kubernetes' own schema types and checks them."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from torchgang.errors import suggest
from torchgang.kube.objects import FieldPath
from torchgang.run.document import Bare
from torchgang.run.values import checked_quantity, raise_all, shown, untyped, wrong
from torchgang.schemas import builtin
from torchgang.schemas.builtin import Schema

Faults = list[tuple[FieldPath, PydanticCustomError]]

_WANTED = {"object": "a mapping", "array": "a list", "string": "text", "integer": "a whole number"}


def kubernetes_type(name: str, *, is_patch: bool = False) -> BeforeValidator:
    """A patch may leave out required fields, and may hold `$patch` directives."""

    def convert(value: Any) -> Any:
        faults: Faults = []
        typed = _typed(value, builtin.definition(name), (), faults, is_patch)
        raise_all(faults)
        return typed

    return BeforeValidator(convert)


def _typed(value: Any, reference: Schema, path: FieldPath, faults: Faults, is_patch: bool) -> Any:
    if value is None and not (path and isinstance(path[-1], int)):
        return None
    schema = builtin.resolve(reference)
    kinds = list(_kinds(schema))
    if isinstance(value, dict) and "object" in kinds:
        return _typed_mapping(value, schema, path, faults, is_patch)
    if isinstance(value, list) and "array" in kinds:
        key = schema.get("x-kubernetes-patch-merge-key")
        for index, item in enumerate(value):
            if is_patch and key and isinstance(item, dict) and item.get(key) is None and item != {"$patch": "replace"}:
                faults.append(((*path, index), wrong(f"Items of this list are merged by {key}.", f"Add {key}.")))
        return [_typed(item, schema["items"], (*path, index), faults, is_patch) for index, item in enumerate(value)]
    try:
        if reference.get("$ref", "").endswith(".Quantity"):
            return checked_quantity(str(value))
        return _typed_scalar(value, kinds)
    except PydanticCustomError as fault:
        faults.append((path, fault))


def _typed_mapping(value: dict[str, Any], schema: Schema, path: FieldPath, faults: Faults, is_patch: bool) -> Any:
    fields = schema.get("properties", {})
    typed = {}
    for key, item in value.items():
        if is_patch and key == "$patch" and item in ("delete", "replace"):
            typed[key] = str(item)
        elif field := fields.get(key) or schema.get("additionalProperties"):
            if item is not None or is_patch:
                typed[key] = _typed(item, field, (*path, key), faults, is_patch)
        else:
            faults.append(((*path, key), wrong("There is no such field.", suggest(key, fields))))
    if not is_patch:
        missing = [key for key in schema.get("required", ()) if key not in typed]
        faults.extend(((*path, key), wrong("This field is required.", "Add it.")) for key in missing)
    return typed


def _typed_scalar(value: Any, kinds: list[str]) -> Any:
    if isinstance(value, str):
        if "integer" in kinds and (isinstance(value, Bare) or "string" not in kinds):
            # Kubernetes reads a leading zero as octal, which is how file modes are written.
            if re.fullmatch("0o?[0-7]{1,20}", value):
                return int(value.replace("o", ""), 8)
            if type(number := untyped(Bare(value))) is int:
                return number
        if "string" in kinds:
            return str(value)
        if "boolean" in kinds:
            try:
                return TypeAdapter(bool).validate_python(value)
            except ValidationError:
                pass
    wanted = _WANTED.get(kinds[0], "true or false")
    raise wrong(f"Found {shown(value)}.", f"Give {wanted}.")


def _kinds(schema: Schema) -> Iterator[str]:
    for alternative in schema.get("oneOf", [schema]):
        kinds = alternative.get("type", "object")
        yield from [kinds] if isinstance(kinds, str) else kinds
