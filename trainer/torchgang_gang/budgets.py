"""What a generation's end costs the run, and when the run gives up."""

from __future__ import annotations

from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.lease import Tally
from torchgang_runtime.progress import Progress

from .exits import Ending, gave_up
from .protocol import Certainty, Failure
from .settings import Settings

MOST_SILENCES, MOST_KILLS = 10, 3
LOADING_SECONDS = 900.0  # a later crash is not put down to the checkpoint
# A script that reports no steps is taken to be starting for so long, and to have got somewhere after so long.
STARTING_SECONDS = 60.0
STEADY_SECONDS = 3600.0


def has_progressed(tally: Tally, progress: Progress) -> bool:
    """Only what is saved counts. A script that runs long and prints may still crash at the same place for ever.

    One that was resumed from counts too, if the leader that saw it saved did not live to record that.
    """
    return progress.kept > min(progress.resumed, tally.progress.kept)


def after_generation(tally: Tally, progress: list[Progress]) -> Tally:
    return tally._replace(progress=progress[0] if progress else tally.progress, has_failed_at_start=False)


def has_failed_at_start(failure: Failure, progress: list[Progress], checkpoints: int, lasted: float) -> bool:
    is_own = failure.reason == Reason.CRASHED and failure.certainty is not Certainty.SECONDARY
    return (
        is_own and not checkpoints and all(each.step == each.resumed for each in progress) and lasted < LOADING_SECONDS
    )


def ending_after_kills(settings: Settings, tally: Tally) -> Ending | None:
    if tally.kills <= max(MOST_KILLS, settings.max_restarts):
        return None
    return gave_up(
        Reason.POD_LOST,
        f"giving up: pods have been killed {tally.kills} times with no progress, perhaps for lack of memory. "
        "Raise the memory limit, or look at their nodes' events.",
    )


def early_error(failure: Failure, progress: list[Progress], lasted: float) -> str:
    """The error, if it is the script's own and came before its first step."""
    is_early = all(each.step == each.resumed for each in progress) if progress else lasted < STARTING_SECONDS
    return failure.what if is_early and failure.certainty is Certainty.PRIMARY else ""


def count_crash(settings: Settings, tally: Tally, cause: Cause, early: str) -> tuple[Tally, Cause, Ending | None]:
    """Also what to say of the restart, or else how to end."""
    is_repeat = bool(early) and early == tally.early_error and not settings.retries_early_errors
    tally = tally._replace(crashes=tally.crashes + 1, early_error=early)
    if tally.crashes > settings.max_restarts:
        count = "one crash" if tally.crashes == 1 else f"{tally.crashes} crashes with no progress"
    elif is_repeat:
        count = "the same error twice before the first step"
    else:
        restart = f"restart {tally.crashes} of {settings.max_restarts}, because {cause.message}"
        return tally, Cause(cause.reason, restart), None
    return tally, Cause(), gave_up(cause.reason, f"giving up after {count}: {cause.message}")


def count_silence(settings: Settings, tally: Tally) -> tuple[Tally, Ending | None]:
    tally = tally._replace(silences=tally.silences + 1)
    if tally.silences <= max(MOST_SILENCES, settings.max_restarts):
        return tally, None
    return tally, gave_up(
        Reason.POD_LOST,
        f"giving up: pods have lost touch {tally.silences} times with no progress. Look for a node that swaps or a "
        "network that drops connections, or raise launcher.silenceSeconds.",
    )


def has_recovered(tally: Tally, progress: Progress, lasted: float, lasts: float) -> bool:
    """From a crash that came after `lasted` seconds. It is past once this generation has got further."""
    return not tally.crashes or (progress.step > tally.progress.step if progress else lasts > 2 * lasted + 5)
