"""An answer to "why?"."""

from dataclasses import dataclass

from torchgang_runtime.events import Straggler


@dataclass(frozen=True)
class Diagnosis:
    reason: str  # a stable name, for programs
    cause: str
    fix: str = ""
    stragglers: tuple[Straggler, ...] = ()

    @property
    def is_fine(self) -> bool:
        return self.reason in ("healthy", "below-size", "starting", "finished")
