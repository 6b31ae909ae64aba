"""A script's `trainer.num_nodes` and `trainer.devices` disagree with what torchrun starts. Lightning stops if their
product is not the world size. A warning if only the nodes are known."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.launchers import lightning_settings
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        nodes, processes = integer(launch.nodes), integer(launch.processes)
        if pod.index or not launch.is_torchrun or not launch.command or not nodes or launch.standalone:
            continue
        settings = lightning_settings(launch.command)
        told, devices = integer(settings.get("num_nodes")), integer(settings.get("devices"))
        place = target.at_setting(pod, "trainer.num_nodes")
        if told and devices and processes and told * devices != nodes * processes:
            message = f"Lightning expects {told} x {devices} processes, and torchrun starts {nodes} x {processes}."
            yield Fault(place, message, f"Pass trainer.num_nodes={nodes} and trainer.devices={processes}.")
        elif told and told != nodes:
            message = f"trainer.num_nodes is {told}, and torchrun runs on {nodes}."
            yield Fault(place, message, f"Set it to {nodes}.", proven=False)
