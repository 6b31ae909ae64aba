"""Kueue 0.19 does not know `terminationGracePeriodSeconds` in a TrainJob's `runtimePatches`, and drops it when it
admits the run. JobSet refuses the changed pods, so the run holds its quota and never starts."""

from collections.abc import Iterator

from torchgang.checks.queues import is_queued
from torchgang.checks.rule import Fault
from torchgang.checks.scene import Subject
from torchgang.workloads.trainjob import KUEUE_DROPS, dropped_by_kueue


def check_gang(subject: Subject) -> Iterator[Fault]:
    for path in dropped_by_kueue(subject.gang.manifest) if is_queued(subject) else ():
        message = f"Kueue drops {KUEUE_DROPS} from this patch, and the run then holds its quota and never starts."
        yield Fault(subject.at(*path), message, "Remove it here, and set it in the runtime.")
