"""The forms that Kubernetes demands of names, labels and choices. A placeholder is never refused."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from torchgang.checks.unknown import UNKNOWN
from torchgang.errors import suggest
from torchgang.kube.objects import FieldPath, Object, dig, mapping, text


class Refusal(NamedTuple):
    path: FieldPath
    reason: str
    fix: str
    proven: bool = True


Refusals = Iterator[Refusal]

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
# People also mark what is to be replaced with capitals, as in YOUR-PVC or my-GPU_TYPE.
_STANDS_IN = re.compile(rf"[$<>{{}}%@\[\]{UNKNOWN}]|[A-Z]{{2}}|\.\.\.|^_|_$")


def is_literal(value: str) -> bool:
    return _STANDS_IN.search(value) is None


def below(prefix: FieldPath, refusals: Refusals) -> Refusals:
    return (each._replace(path=(*prefix, *each.path)) for each in refusals)


def is_qualified_name(name: str) -> bool:
    return len(name) < 318 and re.fullmatch(rf"({_SUBDOMAIN}/)?{_WORD}", name, re.ASCII) is not None


def dns_label(holder: Object, key: str, *, longest: int = 63) -> Refusals:
    name = text(holder, key)
    if name and is_literal(name) and (len(name) > longest or not re.fullmatch(_LABEL, name)):
        yield Refusal((key,), f"{name!r} is no valid {key}", f"Use up to {longest} lower-case letters, digits and '-'.")


def one_of(holder: Object, key: str, choices: Collection[str]) -> Refusals:
    value = dig(holder, key)
    is_open = isinstance(value, str) and not is_literal(value) and value.lower() not in map(str.lower, choices)
    if value and isinstance(value, str) and value not in choices and not is_open:
        yield Refusal((key,), f"{value!r} is no {key}", suggest(value, choices))


def not_negative(holder: Object, *keys: str) -> Refusals:
    for key in keys:
        if isinstance(value := dig(holder, key), int) and value < 0:
            yield Refusal((key,), f"{key} is negative", "Use 0 or more.")


def unique(names: list[str], path: FieldPath, key: str, what: str) -> Refusals:
    seen = set()
    for number, name in enumerate(names):
        if name and name in seen:
            yield Refusal((*path, number, key), f"two {what} have the {key} {name}", "Change or remove one.")
        seen.add(name)


def labels(holder: Object, *path: str) -> Refusals:
    for key, value in mapping(holder, *path).items():
        if is_literal(key) and not is_qualified_name(key):
            yield Refusal((*path, key), f"{key!r} is no valid key", "Write it as name or example.com/name.")
        elif value and isinstance(value, str) and is_literal(value) and not re.fullmatch(_WORD, value, re.ASCII):
            fix = "Use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end."
            yield Refusal((*path, key), f"{value!r} is no valid value for a label", fix)
