"""What a command asks of a render, beyond the Run."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

# The function is another process, which kustomize starts with nothing of ours but the environment.
_VARIABLE = "TORCHGANG_REQUEST"


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    """`a.b=v` strings, below the Run's spec."""
    continued: Mapping[str, str] | None = None
    """With --continue, each trial's experiment. A run with no sweep is the trial with no values."""
    sends_code: bool = False
    """Whether the command itself sends code that is too large for the manifests."""
    finished: Mapping[str, str] | None = None
    """The newest finished experiment of each run that `initFrom` names. None if the command cannot find out."""

    def as_variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}


def request_of_command() -> Request | None:
    """In the function. None unless a command of ours has started kustomize."""
    return Request(**json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None
