"""The last event of a revision whose pods are gone, from the output volume."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import ENDED, STOPPED, Revision
from torchgang.errors import InputError
from torchgang.kube.objects import annotations_of
from torchgang.programs.kubectl import ClusterError, Kubectl
from torchgang_runtime import events
from torchgang_runtime.events import Cost, Event

from .experiments import experiments_on_volume


def lacks_figures(revision: Revision, pods: Sequence[LivePod], event: Event | None) -> bool:
    is_noted = {ENDED, STOPPED} & annotations_of(revision.workloads[0]).keys()
    are_gone = sum(pod.has_log for pod in pods) < revision.size and all(pod.has_ended for pod in pods)
    is_here = revision.is_ours and not revision.trains_elsewhere
    return is_here and revision.is_over and are_gone and not is_noted and not (event and event.cost)


def read_stored_events(kubectl: Kubectl, revisions: Sequence[Revision], say: Callable[[str], None]) -> dict[str, Event]:
    """By revision, for those of one run. One that cannot go on has its event noted on its workload, for next time."""
    try:
        experiments = experiments_on_volume(kubectl, revisions[0].run, revisions, say)
    except InputError as error:
        say(f"warning: the figures on the output volume cannot be read: {error}")
        return {}
    found = {status.revision: status.event for each in experiments for status in each.statuses}
    finished = {each.name: each.last_event() for each in experiments if each.is_finished}
    for revision in revisions:
        # It had nothing left to train.
        if revision.has_succeeded and (last := finished.get(revision.experiment or "")):
            found.setdefault(revision.name, last._replace(cost=Cost(), restarts=0))

    def note(revision: Revision) -> None:
        line = events.as_line(found[revision.name]) if revision.name in found else ""
        with contextlib.suppress(ClusterError):
            kubectl.patch(revision.workloads[0], {"metadata": {"annotations": {ENDED: line}}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(note, [each for each in revisions if not each.is_stopped]))
    return found
