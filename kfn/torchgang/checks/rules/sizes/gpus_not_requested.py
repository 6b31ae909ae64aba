"""The ranks need GPUs, by the look of the command, and the pod requests none. It may then land on a node without any,
or use GPUs that the scheduler has given to others."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig, integer, mapping, text

_GPU_IMAGE = re.compile(r"nvcr\.io|cuda|rocm")


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in target.peers:
        container, spec = pod.group.container, pod.group.pod
        has_devices = any(
            "/" in name and not re.search("rdma|efa|hca", name)
            for name in map(
                str, mapping(container, "resources", "limits") | mapping(container, "resources", "requests")
            )
        )
        by_other_means = (
            spec.get("resourceClaims") or spec.get("runtimeClassName") or "NVIDIA_VISIBLE_DEVICES" in pod.env
        )
        if pod.index or pod.supervised or target.gang.partial or has_devices or by_other_means:
            continue
        words = launch.command.words if launch.command else []
        names_nccl = any(re.fullmatch(r"(--\S*backend=)?nccl", word) for word in words)
        privileged = dig(container, "securityContext", "privileged") and _GPU_IMAGE.search(text(container, "image"))
        processes = integer(launch.processes) or 1
        if launch.processes == "gpu" or names_nccl or "multi_gpu" in launch.options or (privileged and processes > 1):
            yield Fault(
                target.at_container(pod.group, "resources"),
                "The ranks need GPUs and the pod requests none, so it may land where there are none, "
                "or take another pod's.",
                f"Add the limit `nvidia.com/gpu: {processes}`.",
                # A privileged pod that chooses its node does see that node's GPUs.
                proven=not (privileged and (spec.get("nodeSelector") or spec.get("affinity") or spec.get("nodeName"))),
            )
