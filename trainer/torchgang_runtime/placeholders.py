"""The {{placeholders}} of a command and of its variables. Any other {{...}} stays as it is written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from . import contract

# Each with the variable that has the same value.
DIRECTORIES = {"output_dir": contract.OUTPUT_DIR, "data_dir": contract.DATA_DIR, "init_from": contract.INIT_FROM}
VARIABLES = {
    **DIRECTORIES,
    "master_addr": "MASTER_ADDR",
    "master_port": "MASTER_PORT",
    "node_rank": "NODE_RANK",
    "nodes": "NNODES",
    "processes_per_node": "NPROC_PER_NODE",
    "world_size": "WORLD_SIZE",
}
CHECKPOINT = "checkpoint"  # only in the arguments of `resume`
_PARAMS = "params."
_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")


def fill(text: str, values: Mapping[str, str], params: Mapping[str, Any]) -> str:
    """In one pass, so that a value which looks like a placeholder stays text."""

    def value(found: re.Match[str]) -> str:
        name = found[1]
        known = _param(name[len(_PARAMS) :], params) if name.startswith(_PARAMS) else values.get(name)
        return found[0] if known is None else known

    return _PLACEHOLDER.sub(value, text)


def names_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def unknown_params(texts: Iterable[str], params: Mapping[str, Any]) -> list[str]:
    """Each X of a {{params.X}} that has no value."""
    asked = (name[len(_PARAMS) :] for text in texts for name in names_in(text) if name.startswith(_PARAMS))
    return sorted({name for name in asked if _param(name, params) is None})


def _param(name: str, params: Mapping[str, Any]) -> str | None:
    """Text as it is, and all else as JSON. A dot leads into a mapping."""
    if name in params:
        return params[name] if isinstance(params[name], str) else json.dumps(params[name])
    outer, _, inner = name.partition(".")
    return _param(inner, params[outer]) if inner and isinstance(params.get(outer), dict) else None
