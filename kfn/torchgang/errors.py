"""What is wrong with a user's input, in a form that people and programs can both read."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    message: str
    fix: str
    severity: Severity = "error"
    file: str | None = None
    line: int | None = None
    resource: str | None = None
    field: str | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        parts = (place, self.severity, self.resource, self.field, f"{self.message} {self.fix}".strip())
        return ": ".join(part for part in parts if part)


class InputError(Exception):
    """A fault that the user can fix. It is shown as it is, with no traceback."""


class FindingsError(InputError):
    """Several faults, reported together."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.line or 0)
        super().__init__("\n".join(map(str, self.findings)))


def dotted(path: Iterable[str | int]) -> str | None:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".") or None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a word that is not among `choices`."""
    known = {choice.lower(): choice for choice in choices}
    wanted = word.lower()
    close = [wanted] if wanted in known else [choice for choice in known if choice.startswith(f"{wanted}-")]
    if close := close or get_close_matches(wanted, known, n=1, cutoff=0.7):
        return f"Did you mean {' or '.join(known[choice] for choice in close)}?"
    return f"Use one of: {', '.join(known.values())}."
