"""Text of which a part is known only when the pod runs, or once a template is filled in."""

import re

UNKNOWN = "\ufffc"
# Expansions can double a value again and again.
LONGEST = 2**17

_PLACEHOLDER = re.compile(
    r"\{\{|\{%|\$[{(]?[A-Za-z_]|<[A-Za-z][^<>]{0,80}>|%\(\w+\)|\{\w+\}|__[A-Z]\w*__|^[A-Z][A-Z_]{3,}$"
)


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def is_known(text: str) -> bool:
    return UNKNOWN not in text and not is_placeholder(text)


def bounded(text: str) -> str:
    return text if len(text) <= LONGEST else UNKNOWN
