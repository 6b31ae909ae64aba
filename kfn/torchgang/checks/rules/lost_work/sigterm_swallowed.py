"""A shell runs the training command without `exec`. As process 1 it does not pass SIGTERM on, so an evicted pod is
killed at the end of its grace period without having been told to save. A warning, as some shells `exec` a last
command."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in () if target.is_benchmark else target.launches:
        if launch.command and not launch.command.gets_signals and not pod.supervised and not pod.index:
            program = launch.command.program if is_known(launch.command.program) else "the command"
            yield Fault(
                target.at_setting(pod, program),
                f"The shell may not pass SIGTERM on to {program}, which then cannot save before an eviction.",
                f"Write `exec` before {program}, outside any pipe, or forward the signal with a trap.",
                proven=False,
            )
