"""The hyperparameters' ConfigMap: one key for each, as the launcher reads it."""

import json
import re
from typing import Any

from torchgang import package
from torchgang.render.draft import Draft, named
from torchgang.render.steps.gpus import gpu_count
from torchgang.run.document import Bare

WHOLE_FILE = "params.json"
_KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")


def set_params(draft: Draft) -> None:
    (config_map,) = draft.with_role("params")
    inherited = read_params(config_map.get("data") or {})
    if not draft.runs_our_trainer:
        ours = default_params(draft.platform.name)
        inherited = {name: value for name, value in inherited.items() if (name, value) not in ours.items()}
    elif draft.parts[0].spec.gpu.model_fields_set:
        inherited.pop("device", None)
        inherited |= {} if gpu_count(draft) else {"device": "cpu"}
    params = inherited | draft.spec.params

    data = {name: _encoded(value) for name, value in params.items() if _KEY.fullmatch(name) and name != WHOLE_FILE}
    if rest := {name: value for name, value in params.items() if name not in data}:
        data[WHOLE_FILE] = json.dumps(rest, sort_keys=True)
    config_map["data"] = data

    for name in draft.spec.params:
        written = draft.document.value["spec"]["params"][name]
        if isinstance(written, Bare) and written.lower() in ("yes", "no", "on", "off"):
            fix = "Write true or false for a switch, or put it in quotes."
            draft.warn(("params", name), f"{written} reaches the script as text.", fix)


def read_params(data: dict[str, str]) -> dict[str, Any]:
    whole = _decoded(data.get(WHOLE_FILE, "{}"))
    single = {name: _decoded(text) for name, text in data.items() if name != WHOLE_FILE}
    return (whole if isinstance(whole, dict) else {}) | single


def default_params(platform: str | None = None) -> dict[str, Any]:
    """What base/ and the overlay tell our own trainer."""
    params: dict[str, Any] = {}
    for directory in ["base", f"overlays/{platform}"] if platform in package.platforms() else ["base"]:
        generator = named(package.read(f"{directory}/kustomization.yaml").get("configMapGenerator", []), "params")
        params |= read_params(dict(entry.split("=", 1) for entry in (generator or {}).get("literals", ())))
    return params


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _encoded(value: Any) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][-\w./:]*", value, re.ASCII)
    return value if is_plain and _decoded(value) == value else json.dumps(value, sort_keys=True)
