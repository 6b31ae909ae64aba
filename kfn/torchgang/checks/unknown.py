"""Text of which a part is known only when the pod runs, or once a template is filled in."""

import re

UNKNOWN = "\ufffc"
# Unknown too, but known to be the address of the pod that reads it.
OWN_ADDRESS = f"{UNKNOWN}own-address"
# Unknown too, but known to differ between pods.
RANDOM = f"{UNKNOWN}random"
# Expansions can double a value again and again.
LONGEST = 2**17

_PLACEHOLDER = re.compile(
    r"\{\{|\{%|\$[{(]?[A-Za-z_]|<[A-Za-z][^<>]{0,80}>|%\(\w+\)|\{\w+\}|__[A-Z]\w*__|(?i:placeholder)|%[A-Z_]+%|@[A-Z_]+@|^[A-Z][A-Z_]{3,}$"
)


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def is_known(text: str) -> bool:
    return UNKNOWN not in text and not is_placeholder(text)


def bounded(text: str) -> str:
    return text if len(text) <= LONGEST else UNKNOWN
