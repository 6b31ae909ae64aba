"""The schema check in Python."""

import contextlib
import re
from collections.abc import Iterator

import jsonschema_rs
from jsonschema import Draft4Validator, ValidationError, validators

from torchgang.errors import Finding, dotted, suggest
from torchgang.kube.manifests import Manifest
from torchgang.schemas.builtin import Schema

# By the id of the schema, which is kept so that no other takes its id.
_COMPILED: dict[int, tuple[Schema, jsonschema_rs.Draft4Validator]] = {}


def _go_pattern(validator: object, pattern: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    """A CRD's patterns are Go's, which may set a flag anywhere. One that Python cannot read refuses nothing."""
    with contextlib.suppress(re.error):
        flags = re.IGNORECASE if "(?i)" in pattern else 0
        if isinstance(value, str) and not re.search(pattern.replace("(?i)", ""), value, flags):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


_Validator = validators.extend(Draft4Validator, {"pattern": _go_pattern})  # type: ignore[no-untyped-call]


def faults_in(manifest: Manifest, schema: Schema) -> list[tuple[str, Finding]]:
    """Each with the JSON pointer of the value that holds it. Draft 4 is what OpenAPI 3.0 and kubeconform use."""
    if _passes_quickly(manifest, schema):
        return []
    faults = {}
    for error in _Validator(schema).iter_errors(manifest):
        path = list(error.absolute_path)
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
        for below, message, fix in _explain(error):
            faults[Finding(rule="schema", field=dotted([*path, *below]), message=message, fix=fix)] = pointer
    return [(faults[finding], finding) for finding in sorted(faults, key=str)]


def _passes_quickly(manifest: Manifest, schema: Schema) -> bool:
    """Nearly every object is valid, and the compiled validator says so many times sooner. The other explains."""
    try:
        if id(schema) not in _COMPILED:
            _COMPILED[id(schema)] = schema, jsonschema_rs.Draft4Validator(schema)
        return _COMPILED[id(schema)][1].is_valid(manifest)
    except ValueError:
        return False


def _explain(error: ValidationError) -> Iterator[tuple[list[str], str, str]]:
    schema, value = error.schema, error.instance
    assert isinstance(schema, dict)
    if error.validator == "additionalProperties" and isinstance(value, dict):
        fields = schema.get("properties", {})
        yield from (([key], "There is no such field.", suggest(str(key), fields)) for key in value if key not in fields)
    elif error.validator == "required" and isinstance(value, dict):
        yield from (([key], "This field is required.", "Add it.") for key in schema["required"] if key not in value)
    elif error.validator == "enum":
        yield [], f"{value!r} is not known.", suggest(str(value), [str(word) for word in schema["enum"] if word])
    elif error.validator == "type":
        kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        wanted = " or ".join(kind for kind in kinds if kind != "null")
        yield [], f"{str(value)[:60]!r} has the wrong type.", f"Give a value of type {wanted}."
    else:
        yield [], f"{error.message[:200]}.", "Correct the value."
