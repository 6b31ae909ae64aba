"""The gang's minimum is above the number of pods that join it, so none is ever placed."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import is_whole
from torchgang.checks.model.pod_group import pod_groups
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    for gang in pod_groups(target):
        if gang.minimum > gang.pods:
            yield Fault(
                gang.place,
                f"The gang's minimum is {gang.minimum}, and only {gang.pods} pods join it, so none is ever placed.",
                f"Set it to {gang.pods}.",
                proven=not gang.is_shared or is_whole(target) or (gang.pods > 1 and not target.heads),
            )
