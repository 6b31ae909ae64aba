"""One self-contained, strict JSON Schema for each kind, built-in or custom."""

from functools import cache
from typing import Any

from torchgang.schemas import builtin, crds
from torchgang.schemas.builtin import Schema

_OBJECT_META = {"$ref": "#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}
# Validators differ on formats, and descriptions are most of the bulk.
_UNUSED = ("description", "format", "default", "nullable")


class NoSchema(Exception):
    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason, self.fix = reason, fix


def schema_for(api_version: str, kind: str, kubernetes_version: str) -> Schema:
    found = _lookup(api_version, kind, builtin.minor_version(kubernetes_version), crds.directory())
    if isinstance(found, NoSchema):
        raise found
    return found


@cache
def _lookup(api_version: str, kind: str, release: str, crd_directory: object) -> Schema | NoSchema:
    """A failure is remembered too, so that a download is not tried again for every object."""
    group, _, version = api_version.rpartition("/")
    definitions = builtin.definitions(release)
    for definition in definitions.values():
        if {"group": group, "version": version, "kind": kind} in definition.get("x-kubernetes-group-version-kind", ()):
            return _self_contained(definition, definitions)

    unchecked = f"{kind} in {api_version} was not checked"
    try:
        crd = crds.find(group, kind)
    except crds.Unavailable as error:
        return NoSchema(f"{unchecked}: {error}.", f"Set {crds.DIRECTORY} to a directory that holds its CRD.")
    if crd is None:
        fix = f"Correct apiVersion and kind, or put its CRD into the directory that {crds.DIRECTORY} names."
        return NoSchema(f"{unchecked}: neither Kubernetes {release} nor a known CRD has it.", fix)
    served = {entry["name"]: entry for entry in crd["spec"]["versions"] if entry["served"]}
    if version not in served:
        return NoSchema(f"{unchecked}: its CRD does not serve {version}.", f"Use {' or '.join(served)}.")
    schema = _strict(served[version]["schema"]["openAPIV3Schema"])
    header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": _OBJECT_META}
    return _self_contained(schema | {"properties": schema.get("properties", {}) | header}, definitions)


def _strict(schema: Schema) -> Schema:
    """As the API server reads a CRD under strict field validation: unknown fields are refused, nulls dropped."""
    strict = dict(schema)
    if "properties" in schema:
        strict["properties"] = {name: _strict(field) for name, field in schema["properties"].items()}
        if not schema.get("x-kubernetes-preserve-unknown-fields"):
            strict.setdefault("additionalProperties", False)
        for name, field in strict["properties"].items():
            if "type" in field and name not in schema.get("required", ()):
                field["type"] = [field["type"], "null"]
                field |= {"enum": [*field["enum"], None]} if "enum" in field else {}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            strict[key] = _strict(schema[key])
    return strict


def _self_contained(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    used: dict[str, Schema] = {}

    def trimmed(node: Any, *, is_schema: bool = True) -> Any:
        if isinstance(node, list):
            return [trimmed(item) for item in node]
        if not isinstance(node, dict):
            return node
        if not is_schema:
            return {name: trimmed(field) for name, field in node.items()}
        if "$ref" in node and (name := node["$ref"].rpartition("/")[2]) not in used:
            used[name] = {}
            used[name] = trimmed(definitions[name])
        return {key: trimmed(value, is_schema=key != "properties") for key, value in node.items() if key not in _UNUSED}

    root: Schema = trimmed(schema)
    return root | {"$defs": used}
