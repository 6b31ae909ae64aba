"""One module for each family of causes. The first that has an answer gives it."""

from functools import partial

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence, Explainer

from . import (
    backoff,
    containers,
    controller,
    elastic,
    ended,
    held,
    kueue,
    nodes,
    pvcs,
    running,
    runtime,
    scheduler,
    volcano,
)

# In the order in which a run meets them, since an earlier obstacle explains the later ones.
_OF_PODS: tuple[Explainer, ...] = (
    controller.explain,
    pvcs.explain,
    scheduler.explain,
    volcano.explain,
    nodes.explain,
    containers.explain,
    backoff.explain,
)
CAUSES: tuple[Explainer, ...] = (
    runtime.explain,
    ended.explain,
    held.explain,
    kueue.explain,
    volcano.explain_queue,
    partial(elastic.explain, obstacles=_OF_PODS),
    *_OF_PODS,
    running.explain,
)


def diagnose(evidence: Evidence) -> Diagnosis:
    found = next(filter(None, (explain(evidence) for explain in CAUSES)), None)
    there = sum(pod.is_active for pod in evidence.pods)
    if found:
        return found
    return Diagnosis(
        "unknown",
        f"The cause cannot be told from here: the run is {evidence.state}, "
        f"with {there} of {evidence.revision.size} pods.",
        f"See {evidence.kubectl_command('events')}.",
    )
