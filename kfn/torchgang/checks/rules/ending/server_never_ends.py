"""A parameter server or an ssh daemon never exits, and no policy ends the workload when the other pods have finished.
Its pods then hold their resources for good. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import serves
from torchgang.checks.rule import Fault


def check_gang(target: Target) -> Iterator[Fault]:
    gang, fix = target.gang, target.gang.api.advice.end_with
    if not fix or gang.ends_with or gang.ends_early or not target.trains or target.supervised:
        return
    servers = [pod.group for pod in target.firsts if serves(pod)]
    others = [pod.group for pod in target.firsts if not serves(pod)]
    if servers and others:
        message = (
            f"The pods of {servers[0].name} never exit, so the {gang.api} goes on after {others[0].name} has finished."
        )
        yield Fault(target.at_template(servers[0]), message, fix.format(others[0].name), proven=False)
