"""An eviction counts as a failure of the run, so a few preemptions or node upgrades end it for good. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault

_PLENTY = 20


def check_gang(subject: Target) -> Iterator[Fault]:
    gang, fix = subject.gang, subject.gang.api.advice.ignore_evictions
    if not fix or not subject.trains or subject.supervised or not subject.groups:
        return
    if gang.failure_policy(143, True) != "ignore" and gang.retries < _PLENTY:
        budget = f"spends one of the run's {gang.retries} retries" if gang.retries else "fails the run"
        yield Fault(subject.at("spec", gang.api.retries_field), f"An eviction {budget}.", fix, proven=False)
