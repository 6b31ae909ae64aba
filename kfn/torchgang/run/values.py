"""The kinds of value that a Run's fields hold, each with the message for a wrong one."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationError, WithJsonSchema
from pydantic_core import InitErrorDetails, PydanticCustomError

from torchgang.errors import suggest
from torchgang.kube.objects import FieldPath
from torchgang.kube.quantities import HOW_TO_WRITE, quantity
from torchgang.run.document import Bare

_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*|(?=[eE]))|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_FIX = "lower-case letters, digits and '-', with a letter or digit at both ends."
_LABEL_FIX = "Use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends."


def wrong(message: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("wrong", "{message}", {"message": message, "fix": fix})


def raise_all(faults: Iterable[tuple[FieldPath, PydanticCustomError]]) -> None:
    """Report faults further down in the value that is being validated."""
    if details := [InitErrorDetails(type=fault, loc=path, input=None) for path, fault in faults]:
        raise ValidationError.from_exception_data("Run", details)


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(str(value) if len(str(value)) <= 60 else f"{str(value)[:57]}...")


def untyped(value: Any) -> Any:
    """A value that no schema describes. Only what is plainly a number, true or false stops being text."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _DECIMAL.fullmatch(value) and math.isfinite(float(value)) else str(value)


def amount(text: str) -> Fraction:
    if (found := quantity(text)) is None:
        raise wrong(f"{shown(text)} is not a quantity.", HOW_TO_WRITE)
    return found


def checked_quantity(text: str) -> str:
    amount(text)
    return text


def checked_size(text: str) -> str:
    if amount(text) < 2**20:
        raise wrong(f"{text} is less than a megabyte: no unit means bytes, and m thousandths.", "Use Mi, Gi or Ti.")
    return text


def _checked_glob(text: str) -> str:
    parts = PurePosixPath(text).parts
    if text.startswith("/") or ".." in parts or "{{" in text:
        fix = 'Give a pattern that starts at the experiment\'s directory and has no placeholder, such as "out/*.pt".'
        raise wrong(f"{shown(text)} is not a plain relative pattern.", fix)
    if not parts or any("**" in part and part != "**" for part in parts):
        raise wrong(f"{shown(text)} is not a pattern.", 'Write one such as "*.pt", or "**/*.pt" for any depth.')
    return text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise wrong("A NUL character cannot be passed to a process.", "Remove it.")
    return text


def _matching(pattern: str, longest: int, what: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > longest or not re.fullmatch(pattern, text):
            raise wrong(f"{shown(text)} is not {what}.", fix)
        return text

    return AfterValidator(check)


def one_of(*choices: str) -> tuple[AfterValidator, WithJsonSchema]:
    """In any case of letters."""

    def check(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise wrong(f"{shown(text)} is not known.", suggest(text, choices))

    return AfterValidator(check), WithJsonSchema({"enum": list(choices)})


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["string", "number"]})

Text = Annotated[str, AfterValidator(_without_nul), _SCALAR]
Word = Annotated[str, _matching(r"[^\s\0]+", 1024, "one word", "Remove the spaces.")]
Location = Annotated[str, _matching(r"[^\0]+", 4096, "a path", "Name a file or directory.")]
Module = Annotated[
    str,
    _matching(
        r"(?!.*\.py$)\w[\w-]*(\.\w[\w-]*)*",
        1024,
        "a module's name",
        "Write pack.train, or use code.entrypoint for a file.",
    ),
]
BucketUrl = Annotated[
    str,
    _matching(
        r"[a-z0-9]+://[a-z0-9][-a-z0-9._]+[a-z0-9](/(?!\.\.?(/|$))[-a-zA-Z0-9._+=@]+)*/?",
        1024,
        "a bucket's URL",
        "Write gs://BUCKET, s3://BUCKET or az://CONTAINER. A prefix may follow, of letters, digits and -._+=@/",
    ),
]
Glob = Annotated[Location, AfterValidator(_checked_glob)]
Untyped = Annotated[Any, BeforeValidator(untyped)]
Quantity = Annotated[str, AfterValidator(checked_quantity), _NUMBER_OR_TEXT]
Size = Annotated[str, AfterValidator(checked_size), _NUMBER_OR_TEXT]
Name = Annotated[str, _matching(_DNS_NAME, 253, "a legal name", f"Use at most 253 {_DNS_FIX}")]
Namespace = Annotated[str, _matching(_DNS_LABEL, 63, "a legal namespace", f"Use at most 63 {_DNS_FIX}")]
GroupName = Annotated[
    str, _matching(f"(?=[a-z]){_DNS_LABEL}", 24, "a legal name", f"Start with a letter, and use at most 24 {_DNS_FIX}")
]
LabelKey = Annotated[str, _matching(f"({_DNS_NAME}/)?{_LABEL_WORD}", 317, "a legal key", _LABEL_FIX)]
LabelValue = Annotated[str, _matching(f"({_LABEL_WORD})?", 63, "a legal label value", _LABEL_FIX), _SCALAR]
LabelName = Annotated[str, _matching(_LABEL_WORD, 63, "a legal name", _LABEL_FIX), _NUMBER_OR_TEXT]
ExperimentPath = Annotated[
    str,
    _matching(
        f"{_LABEL_WORD}(/{_LABEL_WORD})?",
        127,
        "a run and its experiment",
        "Write RUN or RUN/EXPERIMENT. `torchgang compare RUN` lists the experiments.",
    ),
]
EnvName = Annotated[
    str, _matching(r"[-._a-zA-Z][-._a-zA-Z0-9]*", 253, "a variable's name", "Use letters, digits and '_'.")
]
