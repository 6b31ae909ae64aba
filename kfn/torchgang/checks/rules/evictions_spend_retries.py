"""An eviction counts as a failure of the run, so a few preemptions or node upgrades end it for good. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Subject
from torchgang.checks.rule import Fault

_FIXES = {
    "Job": "Add a podFailurePolicy that ignores the condition DisruptionTarget, with `restartPolicy: Never`.",
    "JobSet": "Add a failurePolicy with maxRestarts, and a rule that restarts on a disruption without counting it.",
    "VolcanoJob": "Raise maxRetry, which counts evictions too.",
}
_PLENTY = 20


def check_gang(subject: Subject) -> Iterator[Fault]:
    gang = subject.gang
    if gang.api not in _FIXES or not subject.trains or subject.supervised or not subject.groups:
        return
    if gang.judge(143, True) != "ignore" and gang.retries < _PLENTY:
        field = {"Job": "backoffLimit", "JobSet": "failurePolicy", "VolcanoJob": "maxRetry"}[gang.api]
        budget = f"spends one of the run's {gang.retries} retries" if gang.retries else "fails the run"
        yield Fault(subject.at("spec", field), f"An eviction {budget}.", _FIXES[gang.api], proven=False)
