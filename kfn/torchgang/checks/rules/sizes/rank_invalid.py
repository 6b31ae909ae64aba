"""A pod's rank is not a number, is the same in every pod, or is not given. Kubernetes expands `$(NAME)` only from
variables declared above it, and `$NAME` only a shell expands. c10d needs no rank."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import INDEX_VARIABLES, Pod
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import UNKNOWN, is_known
from torchgang.kube.objects import integer
from torchgang_runtime import contract

_REFERENCE = re.compile(r"\$[({]?(\w+)[)}]?")
_FIX = (
    "Take it from the pod's index, with a fieldRef that comes before its use or with `$(JOB_COMPLETION_INDEX)` in args."
)


def check_gang(target: Target) -> Iterator[Fault]:
    ranks = []
    for pod, launch in target.peers:
        rank = launch.rank
        if not pod.group.indexed and pod.group.size > 1:
            return
        place = target.at_setting(pod, "node_rank", "machine_rank", "rank", launch.tool)
        if rank is not None and launch.command and _is_no_number(rank, pod, target.context.is_template):
            shown = rank.replace(UNKNOWN, "xxxxx")
            yield Fault(
                place,
                f"The rank is {f'the text `{shown}`' if shown else 'empty'}, not a number, "
                "so the pod fails at its start.",
                _FIX,
            )
            return
        if (
            launch.backend == "static"
            and not launch.standalone
            and (launch.tool == "variables" or (launch.node_range or (1, 1))[0] > 1)
        ):
            number = 0 if rank is None and not launch.is_open else integer(rank)
            # Our launcher numbers the pods across node groups.
            offset = integer(pod.env.get(contract.FIRST_POD)) or 0
            ranks.append((None if number is None else number + offset, place, launch))
    known = [rank for rank, _, _ in ranks if rank is not None]
    if len(target.heads) > 1 or not target.trains_together or not known:
        return
    _, place, launch = ranks[-1]
    if len(set(known)) < len(known):
        repeated = max(known, key=known.count)
        message = f"Several pods have rank {repeated}, so the others' places stay empty and all wait."
        # A script that is not read here may work out its own.
        words = launch.command.words if launch.command else []
        is_told = launch.tool == "variables" and any(re.match(r"--(\w+[-_])?rank", word) for word in words)
        is_guess = not words or is_told or (launch.tool == "lightning" and launch.rank is None)
        yield Fault(place, message, _FIX, proven=not is_guess)
    elif launch.node_range == (target.nodes, target.nodes) and max(known) >= target.nodes:
        yield Fault(place, f"A pod has rank {max(known)}, and ranks go from 0 to {target.nodes - 1}.", _FIX)


def _is_no_number(rank: str, pod: Pod, is_template: bool) -> bool:
    if found := _REFERENCE.fullmatch(rank):
        # Any other name may be a placeholder, to be filled in before this is applied.
        is_filled_in = is_template and not rank.startswith("$(")
        return found[1] in INDEX_VARIABLES or (found[1] in pod.env and not is_filled_in)
    return rank.startswith(pod.identity.hostname) or (is_known(rank) and not re.fullmatch(r"\s*-?\d+\s*", rank))
