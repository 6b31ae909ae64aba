"""mpirun is asked for more processes than the controller's hostfile has slots, which it refuses, or for fewer, which
leaves pods idle and is a warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer, text

_OWN_HOSTS = {"host", "H", "hosts", "machinefile", "f"}


def check_gang(target: Target) -> Iterator[Fault]:
    slots = target.gang.slots
    for pod, launch in target.launches:
        wanted, options = integer(launch.world_size), launch.options
        own_hosts = options.keys() & _OWN_HOSTS or options.get("hostfile", "/etc/mpi/hostfile") != "/etc/mpi/hostfile"
        if launch.tool != "mpirun" or not slots or not wanted or wanted == slots or own_hosts or launch.is_open:
            continue
        place, has = (
            target.at_setting(pod, "-np", "mpirun"),
            f"mpirun starts {wanted} processes, and the hostfile has {slots} slots",
        )
        fix = f"Pass -np {slots}, or change the workers or their slots."
        if wanted < slots:
            yield Fault(place, f"{has}, so some stand idle.", fix, proven=False)
        elif not any("oversubscribe" in word.lower() for word in [*pod.words, *pod.env]):
            # Only Open MPI refuses.
            other = text(target.gang.manifest, "spec", "mpiImplementation") not in ("", "OpenMPI")
            yield Fault(place, f"{has}, so it stops with `not enough slots`.", fix, proven=not other)
