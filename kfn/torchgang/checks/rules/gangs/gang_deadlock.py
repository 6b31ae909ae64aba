"""The gang's minimum counts a pod that `dependsOn` holds back until other pods of the gang run. They are not placed
until it exists, so nothing starts."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.pod_group import pod_groups
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    for gang in pod_groups(target):
        names = {group.name for group in gang.groups}
        held = [group for group in gang.groups if names & set(group.depends_on)]
        at_first = gang.pods - sum(group.at_once for group in held)
        if held and at_first < gang.minimum <= gang.pods:
            yield Fault(
                gang.place,
                f"The gang needs {gang.minimum} pods, "
                f"and {held[0].name} is made only after {listed(held[0].depends_on)} has run, so nothing starts.",
                f"Remove the dependency, or keep {held[0].name} out of the gang, whose minimum is then {at_first}.",
            )
