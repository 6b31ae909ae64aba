"""Reads a run's experiments, from a directory on this machine or from the output volume."""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torchgang.cluster.model.experiments import Experiment
from torchgang.cluster.model.revisions import Revision
from torchgang.errors import InputError
from torchgang.kube.objects import Object, text
from torchgang.programs.kubectl import ClusterError, Kubectl

from .files import in_pod_arguments, reader_pod
from .helper_pod import output_of
from .in_pod import read_experiments


def experiments_in(directory: Path) -> list[Experiment]:
    try:
        return _by_last_use(read_experiments(directory))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None


def experiments_on_volume(
    kubectl: Kubectl,
    run: str,
    revisions: Sequence[Revision],
    say: Callable[[str], None],
    *,
    pvc: str | None = None,
    image: str | None = None,
) -> list[Experiment]:
    """One of the run's pods reads them, or else a pod that is made for it."""
    output = output_of(kubectl, revisions[-1] if revisions else None, pvc)
    command = "experiments", f"{output.root}/{run}"
    going = [] if pvc else [each for each in revisions if not each.is_over]
    pods = (pod for each in going[-1:] for pod in each.read_pods(kubectl))
    if host := next((pod for pod in pods if pod.is_active and pod.phase == "Running"), None):
        # It may end at any moment.
        with contextlib.suppress(ClusterError):
            return _parsed(kubectl.run(*in_pod_arguments(host.name, text(host.container, "name"), *command)))
    say("Starting a pod to read the experiments on the output volume.")
    with reader_pod(kubectl, output, image, writes=False) as helper:
        return _parsed(kubectl.run(*in_pod_arguments(*helper, *command)))


def _parsed(printed: str) -> list[Experiment]:
    return _by_last_use(map(json.loads, printed.splitlines()))


def _by_last_use(found: Iterable[Object]) -> list[Experiment]:
    return sorted(map(Experiment.of, found), key=lambda each: each.used_at)
