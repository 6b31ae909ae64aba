"""Kueue 0.19 does not know `terminationGracePeriodSeconds` in a TrainJob's `runtimePatches`, and drops it when it
admits the run. JobSet refuses the changed pods, so the run holds its quota and never starts."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import is_queued
from torchgang.checks.rule import Fault
from torchgang.workloads.queueing import DEFAULT_QUEUE, LOCAL_QUEUE
from torchgang.workloads.trainjob import GRACE, dropped_by_kueue


def check_gang(target: Target) -> Iterator[Fault]:
    is_taken = is_queued(target) or target.find(LOCAL_QUEUE, DEFAULT_QUEUE)
    for path in dropped_by_kueue(target.gang.manifest) if is_taken else ():
        message = f"Kueue drops {GRACE} from this patch, and the run then holds its quota and never starts."
        yield Fault(target.at(*path), message, "Set it in the runtime instead. In a Run, name the queue under `kueue`.")
