"""A pod has several GPUs, or `PET_*` settings that only torchrun reads, and its command is a plain Python script.
Unless the script starts its own processes, one runs and the other GPUs stand idle. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.launchers import runs_python
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts:
        if pod.supervised or pod.group.role != "worker" or target.is_tensorflow or target.gang.slots is not None:
            continue
        if not pod.commands or not runs_python(pod.commands[-1]) or (pod.launch and pod.launch.tool != "variables"):
            continue
        place, fix = (
            target.at_setting(pod, "python"),
            "Start the script with torchrun, unless it starts its own processes.",
        )
        is_for_torchrun = "PET_NNODES" in pod.env and "RANK" not in pod.env and "PET_" not in " ".join(pod.words)
        if pod.gpus > 1 and (target.trains or any("train" in word for word in pod.commands[-1].words)):
            yield Fault(place, f"Nothing starts a process for each of the pod's {pod.gpus} GPUs.", fix, proven=False)
        elif is_for_torchrun and target.gang.size > 1:
            yield Fault(
                place, "Only torchrun reads the PET_* variables, so the script gets no rank.", fix, proven=False
            )
