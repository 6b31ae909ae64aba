"""Write the Run's JSON Schema and the pages of the manual that come from the code."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.combinations import combinations_page
from scripts.rules_page import rules_page
from torchgang import package
from torchgang.run import document
from torchgang.run.model import Run
from torchgang.run.platform import read_platform

Schema = dict[str, Any]

PAGE = """\
# The Run

Written by `make generate` from `kfn/torchgang/run/model.py`. For completion in an editor, start a Run with
`# yaml-language-server: $schema=PATH/TO/schema/run.json`, as `torchgang init` does.

## Fields

{fields}

## GPU types

{gpu_types}

For another, give `nodeSelector` the label of its nodes, or add it to the overlay's `platform.yaml`.

## How a Run is read

- It is YAML or JSON, in UTF-8 or UTF-16, with any line ends, and alone in its file.
- A field decides what its value means: `nodes: "4"` is a number, and `no` or `010` in `env` or `args` is text.
  Words such as `gke` may be in any case.
- In `params`, `true`, `false`, `null` and numbers such as `1e-3` are those. All else is text, `no` and `010` too.
- `$` is never expanded, except in `podPatch`, which is Kubernetes' own text.
- `--set a.b=v` starts below `spec`. A value that starts with a bracket or a quote is YAML, and `null` removes the
  field. One that starts with `{{{{` is text. Write a dot in a key as `\\.`.
- The limits are {kib} KiB, {values:,} values once aliases are expanded, and {depth} levels.
"""


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def generated_files() -> dict[Path, str]:
    schema = {"$schema": _Untitled.schema_dialect, **Run.model_json_schema(schema_generator=_Untitled)}
    page = PAGE.format(
        fields=_table(["Field", "Type", "Meaning"], list(_fields(schema, schema["$defs"], ""))),
        gpu_types=_table(["Platform", "Types"], list(_gpu_types())),
        kib=document.MAX_BYTES // 1024,
        values=document.LIMITS.values,
        depth=document.LIMITS.depth,
    )
    return {
        package.ROOT / "schema/run.json": json.dumps(schema, indent=2) + "\n",
        package.ROOT / "docs/run-reference.md": page,
        package.ROOT / "docs/combinations.md": combinations_page(),
        package.ROOT / "docs/rules.md": rules_page(),
    }


def _fields(block: Schema, blocks: dict[str, Schema], prefix: str) -> Iterator[list[str]]:
    for name, field in block["properties"].items():
        kind = next(option for option in field.get("anyOf", [field]) if option.get("type") != "null")
        meaning = field["description"] + (" Required." if name in block.get("required", ()) else "")
        if field.get("default") not in (None, [], {}):
            meaning += f" The default is `{json.dumps(field['default']).strip(chr(34))}`."
        yield [f"`{prefix}{name}`", _type(kind), meaning]
        if reference := kind.get("items", kind).get("$ref"):
            below = f"{prefix}{name}{'[]' if 'items' in kind else ''}."
            yield from _fields(blocks[reference.rpartition("/")[2]], blocks, below)


def _type(schema: Schema) -> str:
    if words := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{word}`" for word in words)
    if schema.get("type") == "integer":
        return f"integer, {schema['minimum']} or more"
    return {"array": "list", "object": "mapping", "boolean": "boolean"}.get(str(schema.get("type", "object")), "text")


def _gpu_types() -> Iterator[list[str]]:
    for platform in package.platforms():
        vendors = read_platform(package.platform_file(platform)).gpu_types
        if names := [f"`{name}`" for known in vendors.values() for name in known.values]:
            yield [f"`{platform}`", ", ".join(names)]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, encoding="utf-8")
