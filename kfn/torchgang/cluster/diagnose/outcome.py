"""For whoever follows a revision: why it still waits, and whether it has done what it was to do."""

import time
from collections.abc import Callable, Sequence

from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision
from torchgang.cluster.model.status import read_event
from torchgang.format import nothing_trained
from torchgang.programs.kubectl import Kubectl

from .causes import diagnose
from .evidence import Evidence

_ASK_WHY_SECONDS = 20


class WaitExplainer:
    """Says each new reason once."""

    def __init__(self, kubectl: Kubectl, say: Callable[[str], None]) -> None:
        self._kubectl, self._say, self._asked_at, self._reason = kubectl, say, time.monotonic(), ""

    def __call__(self, revision: Revision, pods: Sequence[LivePod]) -> None:
        if revision.state(pods) in ("Pending", "Queued") and time.monotonic() - self._asked_at > _ASK_WHY_SECONDS:
            answer = diagnose(Evidence(self._kubectl, revision))
            if answer.reason != self._reason:
                self._say(f"{answer.cause} {answer.fix}".strip())
            self._asked_at, self._reason = time.monotonic(), answer.reason


def failure_of(kubectl: Kubectl, name: str, revision: Revision | None, pods: Sequence[LivePod]) -> str | None:
    """`revision` is as it was last seen, and None if it is gone."""
    if revision is None:
        return f"{name} was stopped or deleted before it had finished."
    if revision.state(pods) != "Succeeded":
        answer = diagnose(Evidence(kubectl, revision))
        return f"{name} did not finish. {answer.cause} {answer.fix}".strip()
    last = read_event(kubectl, revision, pods)
    return nothing_trained(last.untrained, last.directory.rpartition("/")[2]) if last and last.untrained else None
