"""The pod's grace period and torchrun's shutdown timeout, 30 s unless set, disagree. The shorter one decides how long a
script has to save, and a preStop hook's sleep comes out of the grace period too. A warning."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import integer, mapping, texts

_DEFAULT = 30  # of both


def check_gang(target: Target) -> Iterator[Fault]:
    for pod, launch in () if target.is_benchmark else target.peers:
        if not launch.is_torchrun or not launch.command or pod.supervised or target.gang.partial:
            continue
        written = launch.options.get("shutdown_timeout", launch.command.env.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT"))
        shutdown = integer(_DEFAULT if written is None else written)
        grace = integer(pod.group.pod.get("terminationGracePeriodSeconds", _DEFAULT))
        if shutdown is None or grace is None:
            continue
        hook = mapping(pod.group.container, "lifecycle", "preStop")
        sleep = re.search(r"\bsleep (\d{1,9})\b", " ".join(texts(hook, "exec", "command")))
        left = grace - (int(sleep[1]) if sleep else integer(hook, "sleep", "seconds") or 0)
        place = target.at_template(pod.group, "spec", "terminationGracePeriodSeconds")
        if left < shutdown:
            message = (
                f"The pod is killed {max(left, 0)} s after SIGTERM, "
                f"and torchrun gives the workers {shutdown} s to save."
            )
            yield Fault(
                place, message, f"Set terminationGracePeriodSeconds to {shutdown + grace - left + 5}.", proven=False
            )
        elif written is None and not launch.is_open and left >= 2 * _DEFAULT:
            message = (
                f"torchrun kills the workers {_DEFAULT} s after SIGTERM, so the rest of the {grace} s is not theirs."
            )
            yield Fault(place, message, f"Set TORCH_ELASTIC_SHUTDOWN_TIMEOUT to {left - 5}.", proven=False)
