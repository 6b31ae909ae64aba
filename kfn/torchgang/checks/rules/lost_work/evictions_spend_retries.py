"""An eviction counts as a failure of the run, so a few preemptions or node upgrades end it for good. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang_runtime import contract

_PLENTY = 20


def check_gang(target: Target) -> Iterator[Fault]:
    gang, fix = target.gang, target.gang.api.advice.ignore_evictions
    if not fix or not target.trains or target.supervised or not target.groups or target.is_benchmark:
        return
    if gang.failure_policy(contract.EXIT_STOPPED, True) != "ignore" and gang.retries < _PLENTY:
        budget = f"spends one of the run's {gang.retries} retries" if gang.retries else "fails the run"
        yield Fault(target.at("spec", gang.api.retries_field), f"An eviction {budget}.", fix, proven=False)
