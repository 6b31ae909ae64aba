"""Manifests as YAML, and the labels by which ours are recognised."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

from .objects import annotations_of, text

Manifest = dict[str, Any]

HASH_LENGTH = 10
FILE_SUFFIXES = (".yaml", ".yml", ".json")
API_VERSION = "torchgang.dev/v1alpha1"
ROLE = "torchgang.dev/role"
RUN = "torchgang.dev/run"
REVISION = "torchgang.dev/revision"
EXPERIMENT = "torchgang.dev/experiment"
GROUP = "torchgang.dev/group"
SOURCE = "torchgang.dev/source"
LOCAL_CONFIG = "config.kubernetes.io/local-config"
WRITTEN_BY_RENDER = "# Written by `torchgang render` for the run"
SYNC_WAVE = "argocd.argoproj.io/sync-wave"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_PRIORITY = "kueue.x-k8s.io/priority-class"
MULTIKUEUE = "kueue.x-k8s.io/multikueue"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
VOLCANO_SIZE = "scheduling.volcano.sh/group-min-member"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"

# Go reads more words as booleans and numbers than Python does: y, 1e3, 0o7, 089.
_NOT_TEXT = re.compile(
    r"y|n|yes|no|on|off|true|false|null|~|=|<<|[-+]?(\.inf|\.nan|0[box][0-9a-f_]+|[0-9_.:]+(e[-+]?[0-9_]+)?)|",
    re.IGNORECASE,
)


class _Loader(yaml.CSafeLoader):
    pass


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def scalar_style(text: str) -> str | None:
    """The YAML style in which every parser reads `text` back as that text; None if the emitter may choose."""
    if _NOT_TEXT.fullmatch(text) or any(line_break in text for line_break in "\r\x85\u2028\u2029"):
        return '"'
    if "\n" in text:
        return '"' if text[0].isspace() else "|"
    return None


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, scalar_style(text))
)
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[0-9]+e[-+][0-9]+$"), list("-0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0o[0-7]+$"), ["0"])


def _number(loader: _Loader, node: yaml.ScalarNode) -> str | float:
    """Go has no base 60, so 1:4 is a range of nodes and not 64."""
    if ":" in node.value:
        return str(node.value)
    return loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)


def load(text: str | bytes) -> list[Manifest]:
    """Read what a program wrote, or one of our own files. A user's Run goes through `run.document`."""
    return [manifest for manifest in yaml.load_all(text, _Loader) if manifest is not None]


def dump(objects: Iterable[Manifest | list[Manifest]]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, allow_unicode=True, width=2**30)


def role(manifest: Manifest) -> str | None:
    return text(manifest, "metadata", "labels", ROLE) or None


def is_workload(manifest: Manifest) -> bool:
    return role(manifest) == "gang" and manifest["kind"] in ("Job", "JobSet", "TrainJob")


def is_platform(manifest: Manifest) -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == (API_VERSION, "Platform")


def is_build_note(annotation: str) -> bool:
    """Whether kustomize, or a tool like it, keeps track of an object by this annotation."""
    domain = annotation.partition("/")[0]
    return annotation != LOCAL_CONFIG and domain.endswith(("config.kubernetes.io", "config.k8s.io"))


def is_local(manifest: Manifest) -> bool:
    """Whether the object only serves the build, and is never applied."""
    return annotations_of(manifest).get(LOCAL_CONFIG, "false") != "false"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]
