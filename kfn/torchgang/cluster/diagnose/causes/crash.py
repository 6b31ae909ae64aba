"""Which pod failed first, and with what."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.format import one_line
from torchgang.kube.objects import Object, moment, text
from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Reason

from .launcher import from_launcher

_ERROR = re.compile(r"(?:^|\s)((?:\w+\.)*\w*(?:Error|Exception)\b:?.*)")
# What torchrun adds after a rank's own error, and what the ranks raise that only lost a peer.
_WRAPPER = re.compile(r"ChildFailedError|SignalException")
_SECONDARY = re.compile(contract.PEER_LOST)
_RANK = re.compile(r"\[rank(\d+)\]")
_LOGS_READ = 8
_MORE_DISK = "Raise the request and any limit of ephemeral-storage under resources, or write less to /tmp and $HOME."


def first_crash(evidence: Evidence, pods: list[LivePod]) -> Diagnosis | None:
    if evicted := next((pod for pod in pods if pod.kubelet_eviction and not pod.disruption), None):
        # It has used more disk than its own limit, so its replacement will too.
        cause = f"The kubelet evicted pod {evicted.label}: {one_line(evicted.kubelet_eviction)}."
        return Diagnosis("disk-limit", cause, _MORE_DISK)
    crashed = [(pod, *pod.crash) for pod in pods if pod.crash and not pod.disruption]
    crashed.sort(key=lambda each: (text(each[2], "reason") != "OOMKilled", moment(each[2], "finishedAt")))
    # One that was told to stop only followed another.
    crashed = [each for each in crashed if each[2]["exitCode"] != contract.EXIT_STOPPED] or crashed
    answers = []
    for pod, container, end in crashed[:_LOGS_READ]:
        answers.append(answer := _explain(evidence, pod, container, end))
        if not _SECONDARY.search(answer.cause):
            return answer
    return answers[0] if answers else None


def _explain(evidence: Evidence, pod: LivePod, container: str, end: Object) -> Diagnosis:
    status, message = end["exitCode"], text(end, "message")
    if text(end, "reason") == "OOMKilled" and not pod.last_words:
        limit = text(pod.container, "resources", "limits", "memory")
        said = f"pod {pod.label} ran out of memory" + (f" (the limit is {limit})" if limit else "")
        return from_launcher(evidence, Cause(Reason.OUT_OF_MEMORY, said))
    if last := pod.last_words:
        return from_launcher(evidence, last.cause, last)
    if text(end, "reason") in ("StartError", "ContainerCannotRun"):
        cause = f"The command of pod {pod.label} cannot start: {one_line(message.rpartition('process: ')[2])}."
        return Diagnosis("command-not-found", cause, "Use an image that has it, or correct the command.")
    lines = [line for line in evidence.log(pod, container).tail if line.strip()] or message.splitlines()
    errors = [(line, found[1]) for line in lines if (found := _ERROR.search(line)) and not _WRAPPER.search(line)]
    line, error = next(
        (each for each in reversed(errors) if not _SECONDARY.search(each[1])), errors[-1] if errors else ("", "")
    )
    who = f"Rank {rank[1]} (pod {pod.label})" if (rank := _RANK.search(line)) else f"Pod {pod.label}"
    said = f": {one_line(error)}" if error else f", after printing: {one_line(lines[-1])}" if lines else ""
    reason = Reason.GPU_OUT_OF_MEMORY if re.search(contract.GPU_OUT_OF_MEMORY, said) else Reason.CRASHED
    return from_launcher(evidence, Cause(reason, f"{who} failed first, with status {status}{said}"))
