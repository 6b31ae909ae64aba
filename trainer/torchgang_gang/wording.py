"""Sentences that the coordinator and the agent both need."""

from __future__ import annotations

from collections.abc import Iterable

from torchgang_runtime.events import Reason, Straggler

from .exits import Ending, gave_up
from .settings import Settings


def name_pods(pods: Iterable[int]) -> str:
    indexes = [str(pod) for pod in sorted(pods)]
    more = f" and {len(indexes) - 16} more" if len(indexes) > 16 else ""
    return f"{'pods' if len(indexes) > 1 else 'pod'} {', '.join(indexes[:16])}{more}"


def waiting_for(missing: Iterable[int], settings: Settings) -> str:
    return f"waiting for {name_pods(missing)} of {settings.revision}{_minimum(settings)}"


def _minimum(settings: Settings) -> str:
    return (
        f" (the run needs {settings.min_nodes} of its {settings.nodes} pods)"
        if settings.min_nodes < settings.nodes
        else ""
    )


def did_not_arrive(missing: Iterable[int], settings: Settings) -> Ending:
    needs = _minimum(settings)
    return gave_up(
        Reason.PEERS_MISSING,
        f"{name_pods(missing)} of {settings.revision} did not arrive within {settings.meet_seconds:g} s{needs}. "
        f"See why with `kubectl describe pods -l torchgang.dev/revision={settings.revision}`; if there is no such "
        "pod, compare the Job's parallelism with its completions.",
    )


def waits_for(stragglers: Iterable[Straggler]) -> str:
    places = (
        f"rank {each.rank} (pod {each.pod})" + (f" at {', called from '.join(each.frames[:2])}" if each.frames else "")
        for each in stragglers
    )
    named = " and for ".join(places)
    return f"the others wait for {named}" if named else ""
