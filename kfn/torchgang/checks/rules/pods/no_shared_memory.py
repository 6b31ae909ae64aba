"""A container's `/dev/shm` has 64 MiB. NCCL between the GPUs of a pod and DataLoader workers need more, and fail with a
bus error. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.launchers import runs_python
from torchgang.checks.rule import Fault

_WORKERS = re.compile(r"(?:^| )(?:--[\w.-]{0,40}workers|[\w.+]{0,40}num_workers|-j)[ =](\d{1,9})")


def check_gang(target: Target) -> Iterator[Fault]:
    if target.gang.partial or target.is_tensorflow:
        return
    over_ssh = any(launch.over_ssh for _, launch in target.launches)
    for pod in target.firsts:
        if pod.group.role != "worker" or pod.group.pod.get("hostIPC") or pod.volume_at("/dev/shm"):
            continue
        found = _WORKERS.search(" ".join(pod.words))
        loads = bool(found and int(found[1]))
        if pod.launch and not over_ssh:
            needs_more = pod.gpus > 1 or (loads if found else pod.gpus > 0)
        elif over_ssh:
            needs_more = pod.gpus > 1
        else:
            # A plain script. Servers have workers too, but seldom on a GPU in a workload that ends.
            is_script = any(map(runs_python, pod.commands)) and not target.gang.api.never_ends
            needs_more = is_script and (pod.gpus > 1 or (loads and (pod.gpus > 0 or "train" in " ".join(pod.words))))
        if needs_more:
            yield Fault(
                target.at_container(pod.group, "volumeMounts"),
                "/dev/shm has only 64 MiB, which NCCL and DataLoader workers soon fill.",
                "Mount an emptyDir with `medium: Memory` at /dev/shm.",
                proven=False,
            )
