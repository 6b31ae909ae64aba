"""The processes in a pod are not as many as its GPUs. More is an error, since NCCL refuses two ranks on one GPU. Fewer
is a warning: GPUs are billed and idle, unless one process uses several. So is a `CUDA_VISIBLE_DEVICES` that
leaves fewer GPUs than processes."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.format import counted
from torchgang.kube.objects import dig, integer
from torchgang.kube.quantities import spell


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        by_default = launch.tool in ("torchrun", "tune", "fabric") and launch.processes is None and not launch.is_open
        processes = 1 if by_default else integer(launch.processes)
        visible = (launch.command.env if launch.command else pod.env).get("CUDA_VISIBLE_DEVICES", "")
        if not pod.index and processes and processes <= pod.gpus and re.fullmatch(r"\d{1,3}(,\d{1,3})*", visible):
            # A container's GPUs are numbered from 0, whichever of its node's they are.
            left = sum(int(number) < pod.gpus for number in visible.split(","))
            if left < processes:
                message = f"CUDA_VISIBLE_DEVICES leaves {left} of the pod's GPUs, for {counted(processes, 'rank')}."
                fix = "Remove it: the pod sees only its own GPUs, numbered from 0."
                yield Fault(target.at_setting(pod, "CUDA_VISIBLE_DEVICES"), message, fix, proven=False)
        if pod.index or not processes or not pod.gpus or processes == pod.gpus:
            continue
        place = target.at_setting(pod, launch.spelling.processes.lstrip("-"), launch.tool)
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
