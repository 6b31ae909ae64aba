"""One line of the doctor's report."""

from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    topic: str
    state: Literal["ok", "warning", "missing", "unchecked"]
    message: str
    fix: str = ""


def unchecked(topic: str, resource: str) -> Verdict:
    return Verdict(topic, "unchecked", f"You may not list {resource}.", "Ask an administrator to run this command.")
