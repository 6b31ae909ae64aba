"""One module for each family of causes. The first that has an answer gives it."""

from collections.abc import Callable

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence

from . import backoff, containers, controller, ended, kueue, nodes, pvcs, running, runtime, scheduler, volcano

# In the order in which a run meets them, since an earlier obstacle explains the later ones.
CAUSES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    runtime.explain,
    ended.explain,
    kueue.explain,
    volcano.explain_queue,
    controller.explain,
    pvcs.explain,
    scheduler.explain,
    volcano.explain,
    nodes.explain,
    containers.explain,
    backoff.explain,
    running.explain,
)


def diagnose(evidence: Evidence) -> Diagnosis:
    found = next(filter(None, (explain(evidence) for explain in CAUSES)), None)
    there = sum(pod.is_active for pod in evidence.pods)
    return found or Diagnosis(
        "unknown",
        f"The cause cannot be told from here: the run is {evidence.state}, "
        f"with {there} of {evidence.revision.size} pods.",
        f"See `kubectl events{evidence.kubectl.flags}`.",
    )
