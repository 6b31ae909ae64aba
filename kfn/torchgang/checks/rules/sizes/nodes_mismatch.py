"""The number of nodes that the launcher is told is not the number of pods, or it is not told at all. With too
few pods all wait; with too many, or no number, pods fail or each trains alone. A warning if the pods name no common
head, since they may be separate runs."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import is_whole
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig, integer


def check_gang(target: Target) -> Iterator[Fault]:
    pods = target.nodes
    for pod, launch in target.peers:
        if launch.tool == "variables" or pod.index or len(target.heads) > 1:
            continue
        if target.gang.partial and not dig(target.gang.manifest, "spec", "trainer", "numNodes"):
            continue
        flag = launch.spelling.nodes
        place, fix = target.at_setting(pod, flag.lstrip("-"), "standalone", launch.tool), f"Pass {flag}={pods}."
        if launch.standalone:
            if pods > 1 and (target.trains_together or (launch.node_range or (1, 1))[0] > 1):
                cause, fix = "With --standalone", "Remove it."
                if "standalone" not in launch.options:
                    cause, fix = "With no --rdzv-endpoint torchtune runs standalone, so", "Name the first pod in it."
                yield Fault(place, f"{cause} each of the {pods} pods trains alone.", fix, proven=False)
        elif launch.nodes is None:
            if pods > 1 and not launch.is_open:
                also = "--no_ssh, a hostfile, " if launch.tool == "deepspeed" else ""
                message = f"{launch.tool} is not told that there are {pods} pods, so each is a run of one node."
                yield Fault(
                    place,
                    message,
                    f"Pass {also}{flag}={pods}, and each pod's own rank.",
                    target.trains_together and launch.tool in ("torchrun", "tune", "fabric"),
                )
        elif bounds := launch.node_range:
            # With no known head, each Job of a JobSet may be a run of its own.
            parts = [] if target.heads else [pod.group.size, integer(pod.group.job, "spec", "parallelism") or pods]
            if any(bounds[0] <= size <= bounds[1] for size in [pods, *parts]):
                continue
            if pods > bounds[1] and target.trains_together and pod.group.at_once > bounds[1] - (pods - pod.group.size):
                message = (
                    f"{flag} is {launch.nodes}, and there are {pods} pods. Those left over fail, wait or train alone."
                )
                yield Fault(place, message, fix)
            elif pods < bounds[0] and is_whole(target):
                message = f"{flag} is {launch.nodes}, and the {target.gang.api} has only {pods}. The others never come."
                may_grow = dig(target.gang.manifest, "spec", "elasticPolicy", "metrics")
                yield Fault(place, message, fix, proven=not may_grow)
