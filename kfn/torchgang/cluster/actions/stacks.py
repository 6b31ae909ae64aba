"""Has a run's launchers take their workers' stacks now, and not only once the run has stalled."""

import time

from torchgang.cluster.model.launcher_log import WORKING, read_log
from torchgang.cluster.model.revisions import Revision
from torchgang.cluster.model.status import head_of, log_reader
from torchgang.errors import InputError
from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl
from torchgang_runtime import contract
from torchgang_runtime.events import Event

from .files import in_pod_arguments

_ANSWER_SECONDS = 30


def take_stacks(kubectl: Kubectl, revision: Revision) -> Event:
    head = head_of(revision, revision.read_pods(kubectl), log_reader(kubectl))
    before = read_log(kubectl, head) if head and head.is_active else None
    if not (head and before and before.event and before.event.state in WORKING):
        raise InputError(f"no workers of {revision.name} run under torchgang's launcher now. Ask without --stacks.")
    kubectl.run(*in_pod_arguments(head.name, text(head.container, "name"), "ask_for_stacks", contract.LAUNCHER))
    deadline = time.monotonic() + _ANSWER_SECONDS
    while time.monotonic() < deadline:
        time.sleep(1)
        if (stacks := read_log(kubectl, head).stacks) and stacks != before.stacks:
            return stacks
    raise InputError(f"the launchers have given no stacks in {_ANSWER_SECONDS} s. Ask without --stacks.")
