"""Reads and writes a ResourceList. What the function does not change comes back as written, comments included."""

import io
import json
from collections.abc import Sequence
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from torchgang.errors import Finding, InputError
from torchgang.function.long_texts import LongTexts
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.yaml_guard import OverLimit, guarded_events
from torchgang.render.identity.revision import CONFIG_ROLES


class ResourceList:
    def __init__(self, content: bytes) -> None:
        self._yaml, self._long_texts = YAML(), LongTexts()
        self._yaml.preserve_quotes, self._yaml.width = True, 2**30
        try:
            shortened = self._long_texts.take_out(content, guarded_events(content))
            (plain,) = manifests.load(content) or [{}]
            if not _is_resource_list(plain):
                raise InputError("The input is not a ResourceList of objects.")
            self._written = self._yaml.load(shortened)
        except OverLimit as error:
            raise InputError(f"The input passes a limit on line {error.line}. {error}") from None
        except (yaml.YAMLError, YAMLError, ValueError) as error:
            raise InputError(f"The input is not one YAML document: {' '.join(str(error).split())}.") from None
        self.config: Manifest | None = plain.get("functionConfig")
        # Through JSON, so that two fields never share one value by an alias.
        as_json = json.dumps(plain.get("items") or [], default=str)
        self.items: list[Manifest] = json.loads(as_json)
        self._before: list[Manifest] = json.loads(as_json)
        self._added: list[Manifest] = []

    def config_text(self) -> str:
        return self._dumped(self._written["functionConfig"])

    def replace_items(self, objects: list[Manifest]) -> None:
        """`objects` holds those of `items` that remain, changed in place or not, and any new ones."""
        self._added = list(objects)
        for index, (before, after) in reversed(list(enumerate(zip(self._before, self.items, strict=True)))):
            # Generated ConfigMaps have no comments to keep, and PyYAML writes them a hundred times faster.
            kept = before if manifests.role(after) in CONFIG_ROLES else after
            if kept in self._added:
                self._added.remove(kept)
                self._written["items"][index] = _updated(self._written["items"][index], before, kept)
            else:
                del self._written["items"][index]

    def dump(self, findings: Sequence[Finding]) -> str:
        written = self._written
        written.fa.set_block_style()
        if results := [self._result(finding) for finding in findings]:
            written["results"] = _fresh(results)
        else:
            written.pop("results", None)
        if not written.get("items"):
            written.pop("items", None)
            return self._dumped(written) + manifests.dump([{"items": self._added}])
        # Last and in block style, the list can be continued as text.
        written.move_to_end("items")
        written["items"].fa.set_block_style()
        return self._dumped(written).removesuffix("...\n") + (manifests.dump([self._added]) if self._added else "")

    def _result(self, finding: Finding) -> Manifest:
        result: Manifest = {"message": f"{finding.message} {finding.fix}".strip(), "severity": finding.severity}
        config = self.config or {}
        if finding.field and isinstance(config.get("metadata"), dict):
            reference = {key: str(config.get(key, "")) for key in ("apiVersion", "kind")}
            result["resourceRef"] = reference | {"name": str(config["metadata"].get("name", ""))}
            result["field"] = {"path": finding.field}
        if finding.line:
            result |= {"file": {"path": finding.file}, "tags": {"line": str(finding.line)}}
        return result

    def _dumped(self, value: Any) -> str:
        stream = io.StringIO()
        self._yaml.dump(value, stream)
        return self._long_texts.put_back(stream.getvalue())


def _is_resource_list(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("kind") != "ResourceList":
        return False
    items = value.get("items") or []
    return (
        isinstance(value.get("functionConfig"), dict | None)
        and isinstance(items, list)
        and all(isinstance(item, dict) and "kind" in item and isinstance(item.get("metadata"), dict) for item in items)
    )


def _updated(node: Any, before: Any, after: Any) -> Any:
    """`node`, which was written for `before`, with the fewest edits that make it `after`."""
    if before == after:
        return node
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == node.keys() and not node.merge:
        # A copy, since an alias elsewhere may stand for the same node.
        node = node.copy()
        node.yaml_set_anchor(None)
        for key in before.keys() - after.keys():
            del node[key]
        for key, value in after.items():
            node[key] = _updated(node[key], before[key], value) if key in before else _fresh(value)
        return node
    if isinstance(before, list) and isinstance(after, list):
        items = CommentedSeq(
            _updated(node[index], before[index], value) if index < len(before) else _fresh(value)
            for index, value in enumerate(after)
        )
        node.copy_attributes(items)
        items.yaml_set_anchor(None)
        return items
    return _fresh(after)


def _fresh(value: Any) -> Any:
    if isinstance(value, dict):
        return {_fresh(key): _fresh(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_fresh(item) for item in value]
    if isinstance(value, str):
        return DoubleQuotedScalarString(value) if manifests.scalar_style(value) else str(value)
    return value
