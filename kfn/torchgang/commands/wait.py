import math
import time

import click

from torchgang.cluster.actions.logs import PATIENCE_SECONDS, POLL_SECONDS
from torchgang.cluster.diagnose.outcome import WaitExplainer, failure_of
from torchgang.cluster.model.revisions import Revision, find_all, refreshed
from torchgang.commands.shared.cluster_options import name_argument, say, with_kubectl
from torchgang.errors import InputError
from torchgang.programs.kubectl import Kubectl, Unreachable

EXIT_TIMED_OUT = 124  # as timeout(1)


@click.command("wait", short_help="Wait for a run's end, and exit as it did.")
@name_argument
@click.option("--timeout", type=click.IntRange(0), metavar="SECONDS", help="Exit 124 if it has not ended by then.")
@with_kubectl
def command(kubectl: Kubectl, name: str, timeout: int | None) -> None:
    """Return when NAME has ended, with all its trials. The status is 0 only if it has finished."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    failures = [_await(kubectl, each, deadline) for each in find_all(kubectl, name)]
    if any(failures):
        raise InputError("\n".join(filter(None, failures)))
    say(f"{name} has finished.")


def _await(kubectl: Kubectl, revision: Revision, deadline: float) -> str | None:
    """Returns why it did not finish."""
    reached, explain = time.monotonic(), WaitExplainer(kubectl, say)
    while True:
        try:
            now = revision if revision.is_over else refreshed(kubectl, revision)
            pods = now.read_pods(kubectl) if now else []
            if now is None or now.state(pods) in ("Succeeded", "Failed", "Stopped"):
                return failure_of(kubectl, revision.title, now, pods)
            explain(now, pods)
            reached = time.monotonic()
        except Unreachable:
            if time.monotonic() - reached > PATIENCE_SECONDS:
                raise
        if time.monotonic() >= deadline:
            say(f"{revision.title} has not ended in time, and goes on.")
            raise SystemExit(EXIT_TIMED_OUT)
        time.sleep(POLL_SECONDS)
