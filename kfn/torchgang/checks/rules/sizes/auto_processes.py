"""With no GPU, `--nproc-per-node=auto` or `cpu` starts a process for each core of the node, whatever the pod's CPU
limit. On a large node the pod is throttled or runs out of memory. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import mapping
from torchgang.kube.quantities import spell
from torchgang.kube.resources import amounts


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        limits = amounts(mapping(pod.group.container, "resources", "limits"))
        has_devices = any("/" in name for name in limits) or pod.group.pod.get("resourceClaims")
        counts_cores = launch.processes == "cpu" or (launch.processes == "auto" and not has_devices)
        if counts_cores and launch.command and "cpu" in limits and not pod.supervised:
            yield Fault(
                target.at_setting(pod, "nproc_per_node", "torchrun"),
                f"`{launch.processes}` starts a process for each core of the node, "
                f"and the pod is limited to {spell('cpu', limits['cpu'])}.",
                f"Give the number of processes, such as {max(int(limits['cpu']), 1)}.",
                proven=False,
            )
