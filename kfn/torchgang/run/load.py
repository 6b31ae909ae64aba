"""From a document to a checked Run, with every fault in words that name the fix."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from torchgang.errors import FindingsError, suggest
from torchgang.kube.manifests import API_VERSION
from torchgang.kube.objects import FieldPath
from torchgang.run.document import Document
from torchgang.run.model import Block, Run
from torchgang.run.overrides import apply_override
from torchgang.run.values import shown

MAX_FAULTS = 100
_WANTED = {
    "int": "a whole number",
    "bool": "true or false",
    "string": "text, in quotes if it starts with [ or {",
    "list": "a list, such as [a, b]",
    "dict": "a mapping, such as {key: value}",
}
# What other tools call these, where no spelling is close.
_SYNONYMS = {
    **dict.fromkeys(["replicas", "numnodes", "nnodes", "workers", "parallelism"], "nodes"),
    **dict.fromkeys(["nprocpernode", "numprocpernode"], "processesPerNode"),
    **dict.fromkeys(["hyperparameters", "hparams", "parameters"], "params"),
    **dict.fromkeys(["cpu", "memory"], "resources.requests.{}"),
}


def load_run(document: Document, overrides: Sequence[str] = ()) -> Run:
    """Faulty fields are reported in the document and left out, so that rendering can find the other faults too."""
    value = document.value
    if not isinstance(value, dict) or value.get("kind", "Run") != "Run":
        found = f"the kind {shown(value['kind'])}" if isinstance(value, dict) else shown(value)
        fix = f"A Run starts with `apiVersion: {API_VERSION}` and `kind: Run`; `torchgang init` writes one."
        document.report(("kind",) if isinstance(value, dict) else (), f"Found {found}, not a Run.", fix)
        raise FindingsError(document.findings)
    for override in overrides:
        apply_override(document, override)
    try:
        return Run.model_validate(value)
    except ValidationError as error:
        faults = error.errors()
    for fault in faults[:MAX_FAULTS]:
        document.report(_written_path(fault["loc"], value), *_explain(fault))
    if len(faults) > MAX_FAULTS:
        document.report((), f"There are {len(faults) - MAX_FAULTS:,} more faults than these.", "Check the indentation.")
    paths = [fault["loc"] for fault in faults]
    # Without its platform, most of a Run would only seem wrong.
    if all(path[0] == "spec" and len(path) > 1 and path[1] != "platform" for path in paths):
        faulty = {path[1] for path in paths}
        return Run.model_validate(value | {"spec": {k: v for k, v in value["spec"].items() if k not in faulty}})
    raise FindingsError(document.findings)


def _written_path(location: FieldPath, value: Any) -> FieldPath:
    """`env` is checked as a list, also where it was written as a mapping."""
    path = tuple(key for key in location if key != "[key]")
    if path[:2] == ("spec", "env") and len(path) > 2 and isinstance(env := value["spec"]["env"], dict):
        return "spec", "env", list(env)[int(path[2])]
    return path


def _explain(fault: ErrorDetails) -> tuple[str, str]:
    kind, context, found = fault["type"], fault.get("ctx", {}), shown(fault["input"])
    match kind:
        case "wrong":
            return context["message"], context["fix"]
        case "extra_forbidden":
            return "There is no such field.", _meant(fault["loc"])
        case "missing":
            return "This field is required.", "Add it."
        case "greater_than_equal":
            return f"{fault['input']} is too small.", f"Use {context['ge']} or more."
        case "less_than_equal":
            return f"{fault['input']} is too large.", f"Use {context['le']} or less."
        case "list_type" if fault["loc"][:2] == ("spec", "sweep"):
            return f"Found {found}.", "Give a path and a list of its values, as in params.lr: [0.1, 0.2]."
        case "too_short":
            return "The list is empty.", "Fill it, or leave the field out."
        case "literal_error":
            return f"Found {found}.", f"Write {context['expected']}."
        case "model_type":
            return f"Found {found}.", f"Give a mapping with any of: {', '.join(_block_at(fault['loc']).field_names())}."
    wanted = _WANTED.get(kind.partition("_")[0])
    return f"Found {found}.", f"Give {wanted}." if wanted else f"{fault['msg']}."


def _meant(path: FieldPath) -> str:
    word = str(path[-1])
    block = _block_at(path[:-1])
    if synonym := _SYNONYMS.get(word.lower().replace("_", "")):
        return f"Did you mean spec.{synonym.format(word)}?"
    nearby = suggest(word, block.field_names())
    elsewhere = [field for field in _all_fields(Run, "") if field.endswith(f".{word}")]
    if elsewhere and not nearby.startswith("Did"):
        return f"Did you mean {' or '.join(elsewhere)}?"
    if path[:-1] == ("spec",) and not nearby.startswith("Did"):
        return f"If it is a hyperparameter, write params.{word}."
    return nearby


def _block_at(path: FieldPath) -> type[Block]:
    block: type[Block] = Run
    for key in path:
        if isinstance(key, str):
            block = next(blocks_in(block.model_fields[to_snake(key)].annotation))
    return block


def _all_fields(block: type[Block], prefix: str) -> Iterator[str]:
    for name, field in zip(block.field_names(), block.model_fields.values(), strict=True):
        yield prefix + name
        for inner in blocks_in(field.annotation):
            yield from _all_fields(inner, f"{prefix}{name}.")


def blocks_in(annotation: Any) -> Iterator[type[Block]]:
    if isinstance(annotation, type) and issubclass(annotation, Block):
        yield annotation
    for argument in get_args(annotation):
        yield from blocks_in(argument)
