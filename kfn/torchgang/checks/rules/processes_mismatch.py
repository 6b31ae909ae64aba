"""The processes in a pod are not as many as its GPUs. More is an error, since NCCL refuses two ranks on one GPU. Fewer
is a warning: GPUs are billed and idle, unless one process uses several."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig, integer
from torchgang.kube.quantities import spell


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        by_default = launch.tool == "torchrun" and launch.processes is None and not launch.is_open
        processes = 1 if by_default else integer(launch.processes)
        if pod.index or not processes or not pod.gpus or processes == pod.gpus:
            continue
        place = target.at_setting(pod, "nproc_per_node", "num_processes", launch.tool)
        fix = f"Start {pod.gpus} in each pod" + (
            f": --num_processes={pod.gpus * target.nodes}."
            if launch.tool == "accelerate"
            else ", or change the GPU limit."
        )
        has = f"Each pod starts {processes} process{'es' * (processes > 1)} and has {spell('nvidia.com/gpu', pod.gpus)}"
        if processes > pod.gpus:
            shares = any("gloo" in word for word in pod.words) or bool(
                dig(pod.group.container, "securityContext", "privileged")
            )
            yield Fault(
                place,
                f"{has}, so some ranks find no GPU of their own and fail.",
                fix,
                not shares and not pod.supervised,
            )
        elif not pod.supervised:
            yield Fault(place, f"{has}, so {pod.gpus - processes} may stand idle.", fix, proven=False)
