"""A container's `/dev/shm` has 64 MiB. NCCL between the GPUs of a pod and DataLoader workers need more, and fail with a
bus error. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault

_WORKERS = re.compile(r"(?:^| )(?:--[\w.-]{0,40}workers|-j)[ =](\d{1,9})")


def check_gang(target: Target) -> Iterator[Fault]:
    if target.gang.partial or target.is_tensorflow:
        return
    for pod, _ in target.peers:
        if pod.index or pod.group.pod.get("hostIPC") or pod.volume_at("/dev/shm"):
            continue
        found = _WORKERS.search(" ".join(pod.words))
        if pod.gpus > 1 or (int(found[1]) > 0 if found else pod.gpus > 0):
            yield Fault(
                target.at_container(pod.group, "volumeMounts"),
                "/dev/shm has only 64 MiB, which NCCL and DataLoader workers soon fill.",
                "Mount an emptyDir with `medium: Memory` at /dev/shm.",
                proven=False,
            )
