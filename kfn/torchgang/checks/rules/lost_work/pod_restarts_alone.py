"""A failed pod is restarted while its peers run on. With static rendezvous it cannot rejoin them, so they hang until
their collective times out, or all crash and back off. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import text


def check_gang(target: Target) -> Iterator[Fault]:
    gang, fix = target.gang, target.gang.api.advice.restart_together
    if not fix or target.nodes < 2 or not target.trains_together or target.supervised:
        return
    for pod, launch in target.peers:
        in_place = text(pod.group.pod, "restartPolicy") == "OnFailure" and gang.retries > 0
        replaced = not gang.restarts_together and gang.retries > 0 and gang.failure_policy(1, False) != "fail"
        if launch.backend == "static" and (in_place or replaced):
            message = "A pod that fails is restarted alone, and cannot rejoin the others."
            yield Fault(target.at_template(pod.group, "spec", "restartPolicy"), message, fix, proven=False)
            return
