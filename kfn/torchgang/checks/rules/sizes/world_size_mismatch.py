"""A script that reads `WORLD_SIZE` itself waits for that many processes. An error if there are more pods than that, or
more ranks than the pods have GPUs. accelerate's `--num_processes` counts all machines, so it must divide among them."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import is_whole
from torchgang.checks.model.launchers import runs_python
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer


def check_gang(target: Target) -> Iterator[Fault]:
    pods = target.nodes
    for pod, launch in target.peers:
        size = integer(launch.world_size)
        if pod.index or size is None or len(target.heads) != 1:
            continue
        place = target.at_setting(pod, "num_processes", "world_size")
        gpus = sum(each.gpus * each.group.size for each, _ in target.peers if each.index == 0)
        if launch.tool == "accelerate" and (machines := integer(launch.nodes)) and size % machines:
            message = f"--num_processes is {size}, which does not divide among {machines} machines."
            yield Fault(place, message, f"It counts the processes of all machines: pass {gpus or machines}.")
        elif launch.tool == "variables" and size < pods and pod.group.at_once == pod.group.size:
            message = f"WORLD_SIZE is {size}, and there are {pods} pods. Those left over fail or wait."
            yield Fault(place, message, f"Set it to {pods}.")
        elif launch.tool == "variables" and size > max(pods, gpus) and is_whole(target) and "PET_NNODES" not in pod.env:
            scripts = [list(filter(runs_python, each.commands)) for each, _ in target.peers]
            # A shell that runs several scripts, or one in a loop, may start several ranks in a pod.
            if any(len(each) > 1 and any(one.in_background for one in each) for each in scripts):
                continue
            is_plain = all(each and each[-1].certain and not each[-1].in_background for each in scripts)
            message = f"WORLD_SIZE is {size}, and {pods} pods start one process each. They wait for the rest."
            # On CPUs the script may start several itself.
            yield Fault(place, message, f"Set it to {pods}.", proven=is_plain and bool(gpus or size % pods))
