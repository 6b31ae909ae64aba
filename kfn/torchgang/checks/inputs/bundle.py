"""What the input is read into: bundles of objects that are applied together, and what was left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from torchgang.errors import Finding
from torchgang.format import counted, one_line
from torchgang.kube.objects import FieldPath, Object
from torchgang.workloads import APIS

_KINDS = [kind for _, kind in APIS] + ["Run", r"\w*TrainingRuntime", r"(Local|Cluster)?Queue", "PodGroup"]
_TRAINING = re.compile(rf"""\bkind["']?: *["']?(({"|".join(_KINDS)})\b|\{{\{{|\$)|torchgang""")


def mentions_training(text: str) -> bool:
    """Whether text that is not read yet, or cannot be, may hold a workload or a queue."""
    return _TRAINING.search(text) is not None


class Omission(Enum):
    """Why something was not checked: a noun, and what follows it."""

    EMPTY = "empty file", ""
    FOREIGN = "file", " with no manifest"
    DATA = "large file", " with no pods to apply"
    FRAGMENT = "file", " with a patch or a part of an object"
    DEFINITION = "file", " with CRDs"
    TEMPLATE = "template", " with values to fill by --set or --env"
    UNREADABLE = "unreadable file", ""
    UNRELATED = "kustomization or chart", " with no workload"
    COMPONENT = "component", " that no kustomization lists"
    UNBUILT = "kustomization", " that cannot be built"
    NO_HELM = "Helm chart", ", as helm is not installed"
    UNRENDERED = "Helm chart", " that helm cannot render"
    SCRIPT = "file", " with a shell script that cannot be followed"
    NO_RUNTIME = "file", " with a TrainJob whose runtime is elsewhere"
    OTHER_KIND = "file", " with pods in a kind that has no rules"
    FAILED = "file", " on which the checker itself failed"

    def counted(self, number: int) -> str:
        noun, rest = self.value
        return counted(number, noun).replace(" or ", " or " if number == 1 else "s or ") + rest


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: Omission
    detail: str = ""


class Origin(Protocol):
    @property
    def file(self) -> str: ...

    def locate(self, path: FieldPath) -> tuple[int, int]:
        """The line of the field, or else of its nearest ancestor, and how much of the path was found."""


@dataclass(frozen=True)
class Entry:
    manifest: Object
    file: str
    # Where it is written: one document or, for what kustomize has built, those that it may come from.
    origins: Sequence[tuple[Origin, FieldPath]] = ()
    is_guess: bool = False  # what is applied in the end may differ, so nothing is proved of it
    has_assumed_size: bool = False  # in place of a placeholder

    def locate(self, path: FieldPath) -> tuple[str, int]:
        found = [(document.file, *document.locate((*prefix, *path))) for document, prefix in self.origins]
        file, line, _ = max(found, key=lambda each: each[2], default=(self.file, 1, 0))
        return file, line


@dataclass
class Bundle:
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    is_named: bool = True  # by the user, and not found in a directory
    # Bundles that share it are taken to be applied together. None stands alone.
    directory: str | None = ""
    is_template: bool = False  # so a $NAME may be filled in before it is applied
    is_base: bool = False  # of another kustomization in the input
    lacks_values: bool = False  # a chart that leaves some for its user to give

    def fail(self, file: str, error: Exception) -> None:
        """For a fault of ours, which must neither end the check nor pass for a verdict."""
        cause = one_line(f"{type(error).__name__}: {error}", 200)
        self.skipped.append(Skipped(file, Omission.FAILED, cause))
        message, fix = f"torchgang failed on this, so it is not checked in full ({cause}).", "Please report that."
        self.findings.append(
            Finding(rule="unreadable", severity="warning", message=message, fix=fix, file=file, line=1)
        )
