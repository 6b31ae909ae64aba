"""The variables choose EFA or InfiniBand, and the pod requests no such device, so NCCL falls back to TCP or fails. Or
they bind pods that train together to the loopback interface. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.kube.objects import annotations_of, dig, mapping
from torchgang.kube.quantities import GPU_RESOURCES

_SETTING = re.compile(r"(FI_PROVIDER|NCCL_NET|NCCL_IB_HCA|NCCL_IB_DISABLE|(?:NCCL|GLOO)_SOCKET_IFNAME)=(.*)")


def check_gang(target: Target) -> Iterator[Fault]:
    workers = [pod for pod in target.firsts if pod.group.role == "worker"]
    if sum(pod.group.size for pod in workers) < 2 or not target.trains_together or target.gang.partial:
        return
    bare = [pod for pod in workers if pod.gpus and not _may_have_devices(pod)]
    for pod in target.firsts:
        env = pod.launch.command.env if pod.launch and pod.launch.command else pod.env
        # mpirun passes them on as -x NAME=VALUE.
        env = env | {found[1]: found[2] for word in pod.words if (found := _SETTING.fullmatch(word))}
        uses_ib = env.get("NCCL_IB_DISABLE") != "1" and (env.get("NCCL_NET") == "IB" or env.get("NCCL_IB_HCA"))
        if bare and (env.get("FI_PROVIDER") == "efa" or uses_ib):
            network, device = (
                ("InfiniBand", "your cluster's RDMA resource") if uses_ib else ("EFA", "vpc.amazonaws.com/efa")
            )
            yield Fault(
                target.at_container(bare[0].group, "resources"),
                f"The variables choose {network}, and the pod requests no such device, so NCCL cannot use it.",
                f"Add a limit of {device}, or remove the variable.",
                proven=False,
            )
        for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
            if env.get(name, "").lstrip("=") == "lo" and not pod.supervised:
                message = f"{name} is the loopback interface, on which no other pod can be reached."
                yield Fault(target.at_setting(pod, name), message, "Use eth0, or remove it.", proven=False)


def _may_have_devices(pod: Pod) -> bool:
    container, spec = pod.group.container, pod.group.pod
    names = mapping(container, "resources", "limits") | mapping(container, "resources", "requests")
    return bool(
        any("/" in name and name not in GPU_RESOURCES for name in names)
        or spec.get("resourceClaims")
        or dig(container, "securityContext", "privileged")
        or pod.volume_at("/dev/infiniband")
        or any("network" in key or "interfaces" in key for key in annotations_of(pod.group.template))
    )
