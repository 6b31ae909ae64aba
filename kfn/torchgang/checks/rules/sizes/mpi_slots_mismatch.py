"""mpirun is asked for more processes than the controller's hostfile has slots, which it refuses, or for fewer, which
leaves pods idle and is a warning. More processes than the workers have GPUs is an error if they use NCCL, which refuses
two ranks on one GPU, and otherwise a warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig, integer, text

_OWN_HOSTS = {"host", "H", "hosts", "machinefile", "f"}
_NCCL = re.compile(r"(--\S*backend=)?nccl|\S*(all_reduce|all_gather|alltoall|reduce_scatter)_perf")


def check_gang(target: Target) -> Iterator[Fault]:
    slots = target.gang.slots
    gpus = sum(pod.gpus * pod.group.size for pod in target.firsts if pod.group.role != "helper")
    for pod, launch in target.launches:
        wanted, options = integer(launch.world_size), launch.options
        own_hosts = options.keys() & _OWN_HOSTS or options.get("hostfile", "/etc/mpi/hostfile") != "/etc/mpi/hostfile"
        if launch.tool != "mpirun" or not slots or own_hosts or launch.is_open:
            continue
        place = target.at_setting(pod, "-np", "mpirun")
        has = f"mpirun starts {wanted} processes, and the hostfile has {slots} slots"
        fix = f"Pass -np {slots}, or change the workers or their slots."
        # With no number it fills every slot.
        fills = launch.world_size is None and launch.processes is None and "map_by" not in options
        ranks = slots if fills else wanted
        if wanted and wanted > slots and not any("oversubscribe" in word.lower() for word in [*pod.words, *pod.env]):
            # Only Open MPI refuses.
            other = text(target.gang.manifest, "spec", "mpiImplementation") not in ("", "OpenMPI")
            yield Fault(place, f"{has}, so it stops with `not enough slots`.", fix, proven=not other)
        elif ranks and 0 < gpus < ranks and not pod.supervised and not target.gang.partial:
            sees_all = any(dig(each.group.container, "securityContext", "privileged") for each in target.firsts)
            yield Fault(
                place,
                f"mpirun starts {ranks} processes on {gpus} GPUs, so some ranks find no GPU of their own.",
                f"Start {gpus}, with a slot for each GPU of a worker, or raise the GPU limit.",
                proven=any(map(_NCCL.fullmatch, pod.words)) and not sees_all,
            )
        elif wanted and wanted < slots:
            yield Fault(place, f"{has}, so some stand idle.", fix, proven=False)
