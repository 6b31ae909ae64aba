"""A parameter server or an ssh daemon never exits, and no policy ends the workload when the other pods have finished.
Its pods then hold their resources for good. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Subject
from torchgang.checks.model.pod import serves
from torchgang.checks.rule import Fault
from torchgang.kube.objects import dig, text

_FIXES = {
    "JobSet": "Set successPolicy.targetReplicatedJobs to [{}].",
    "VolcanoJob": "Give the task {} the policy CompleteJob on TaskCompleted.",
}


def check_gang(subject: Subject) -> Iterator[Fault]:
    gang = subject.gang
    has_end = (
        gang.ends_with
        or dig(gang.manifest, "spec", "minSuccess")
        or text(gang.manifest, "spec", "successPolicy", "operator") == "Any"
    )
    if gang.api not in _FIXES or has_end or not subject.trains or subject.supervised:
        return
    servers = [pod.group for pod in subject.firsts if serves(pod)]
    others = [pod.group for pod in subject.firsts if not serves(pod)]
    if servers and others:
        message = (
            f"The pods of {servers[0].name} never exit, so the {gang.api} goes on after {others[0].name} has finished."
        )
        yield Fault(subject.at_template(servers[0]), message, _FIXES[gang.api].format(others[0].name), proven=False)
