"""Whether a run that is yet to be applied could ever start on the nodes that there are."""

from torchgang.cluster.model.revisions import Revision
from torchgang.kube.objects import Object

from .causes.nodes import among_nodes
from .diagnosis import Diagnosis


def never_fits(nodes: list[Object] | None, *trials: Revision) -> Diagnosis | None:
    """Nothing, if the nodes may not be read."""
    if nodes is None or trials[0].trains_elsewhere:
        return None
    return next(filter(None, (_misfit(revision, nodes) for revision in trials)), None)


def _misfit(revision: Revision, nodes: list[Object]) -> Diagnosis | None:
    pods: list[Object] = [group.pod for _, group in revision.pod_groups for _ in range(group.at_once)]
    found = among_nodes(pods[: revision.minimum] if revision.is_elastic else pods, nodes)
    # Kueue adds its flavor's tolerations.
    return None if found and found.reason == "taint" and revision.is_queued else found
