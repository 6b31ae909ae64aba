"""A memory limit or the size of `/dev/shm` is below 4 MiB, nearly always since `m` means thousandths of a byte and a
bare number means bytes. No container starts within such a limit. A warning for `/dev/shm`."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig
from torchgang.kube.quantities import quantity

_LEAST = 4 * 2**20
_FIX = "Give it in Mi or Gi, as in 512Mi."


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts:
        limit = dig(pod.group.container, "resources", "limits", "memory")
        if 0 < (quantity(limit) or 0) < _LEAST:
            message = f"A memory limit of {limit} is less than 4 MiB, so the container cannot start."
            yield Fault(target.at_container(pod.group, "resources", "limits", "memory"), message, _FIX)
        _, volume = pod.volume_at("/dev/shm") or ({}, {})
        size = dig(volume, "emptyDir", "sizeLimit")
        if 0 < (quantity(size) or 0) < _LEAST:
            message = f"The sizeLimit of /dev/shm is {size}, which is less than 4 MiB."
            yield Fault(target.at_template(pod.group, "spec", "volumes"), message, _FIX, proven=False)
