"""An answer to "why?"."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    reason: str  # a stable name, for programs
    cause: str
    fix: str = ""

    @property
    def is_fine(self) -> bool:
        return self.reason in ("healthy", "starting", "finished")
