"""Finds each object's schema, has it validated, and words the result."""

import shutil
from collections.abc import Sequence

from torchgang.errors import Finding
from torchgang.kube.manifests import Manifest
from torchgang.schemas import kubeconform
from torchgang.schemas.builtin import Schema
from torchgang.schemas.catalog import NoSchema, schema_for
from torchgang.schemas.offline import faults_in


def check_each(objects: Sequence[Manifest], kubernetes_version: str) -> list[list[Finding]]:
    """One list for each object, in their order."""
    found: dict[int, list[Finding]] = {}
    schemas: dict[int, Schema] = {}
    for index, manifest in enumerate(objects):
        try:
            schemas[index] = schema_for(str(manifest.get("apiVersion")), str(manifest.get("kind")), kubernetes_version)
        except NoSchema as missing:
            found[index] = [Finding(rule="no-schema", severity="warning", message=missing.reason, fix=missing.fix)]

    cases = [(objects[index], schema) for index, schema in schemas.items()]
    if cases and (program := shutil.which("kubeconform")):
        results = zip(cases, kubeconform.validate(program, cases), strict=True)
        found |= zip(schemas, [_in_our_words(*case, complaints) for case, complaints in results], strict=True)
    else:
        found |= zip(schemas, [[finding for _, finding in faults_in(*case)] for case in cases], strict=True)
    return [found[index] for index in range(len(objects))]


def _in_our_words(manifest: Manifest, schema: Schema, complaints: dict[str, str]) -> list[Finding]:
    """kubeconform says where an object is wrong. The wording is ours, so that it is the same on every machine."""
    ours = faults_in(manifest, schema) if complaints else []
    explained = {pointer for pointer, _ in ours}
    return [finding for pointer, finding in ours if pointer in complaints] + [
        Finding(rule="schema", field=pointer or None, message=f"kubeconform says: {text}.", fix="Correct the field.")
        for pointer, text in complaints.items()
        if pointer not in explained
    ]
