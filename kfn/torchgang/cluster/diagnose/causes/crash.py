"""Which pod failed first, and with what."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.format import one_line
from torchgang.kube.objects import Object, moment, text, texts
from torchgang.workloads.gang import LAUNCHER

_ERROR = re.compile(r"(?:^|\s)((?:\w+\.)*\w*(?:Error|Exception)\b:?.*)")
# What torchrun adds after a rank's own error, and what the ranks raise that only lost a peer.
_WRAPPER = re.compile(r"ChildFailedError|SignalException")
_ECHO = re.compile(r"Dist(Network|Backend|Store)Error|Connection (closed|reset) by peer|Rendezvous\w+Error|Broken pipe")
_RANK = re.compile(r"\[rank(\d+)\]")
_LAUNCHER_STATUSES = (70, 78)
_LOGS_READ = 8


def first_crash(evidence: Evidence, pods: list[LivePod]) -> Diagnosis | None:
    crashed = [(pod, *pod.crash) for pod in pods if pod.crash and not pod.disruption]
    crashed.sort(key=lambda each: (text(each[2], "reason") != "OOMKilled", moment(each[2], "finishedAt")))
    # One that was told to stop only followed another.
    crashed = [each for each in crashed if each[2]["exitCode"] != 143] or crashed
    answers = []
    for pod, container, end in crashed[:_LOGS_READ]:
        answers.append(answer := _explain(evidence, pod, container, end))
        if not _ECHO.search(answer.cause):
            return answer
    return answers[0] if answers else None


def from_launcher(evidence: Evidence, said: str, pod: LivePod) -> Diagnosis:
    cause = f"{said[:1].upper()}{one_line(said[1:], 600)}."
    if "did not arrive" in said:
        return Diagnosis("peers-missing", cause, "Submit it again, and ask why while it waits.")
    if "taken over" in said:
        return Diagnosis("superseded", cause)
    return _by_error(evidence, cause, pod)


def _explain(evidence: Evidence, pod: LivePod, container: str, end: Object) -> Diagnosis:
    status, message = end["exitCode"], text(end, "message")
    if status in _LAUNCHER_STATUSES and message and LAUNCHER in texts(pod.container, "command"):
        return from_launcher(evidence, message, pod)
    if text(end, "reason") == "OOMKilled":
        return _by_error(evidence, f"Pod {pod.label} ran out of memory.", pod)
    if text(end, "reason") in ("StartError", "ContainerCannotRun"):
        cause = f"The command of pod {pod.label} cannot start: {one_line(message.rpartition('process: ')[2])}."
        return Diagnosis("command-not-found", cause, "Use an image that has it, or correct the command.")
    lines = [line for line in evidence.log(pod, container).tail if line.strip()] or message.splitlines()
    errors = [(line, found[1]) for line in lines if (found := _ERROR.search(line)) and not _WRAPPER.search(line)]
    line, error = next(
        (each for each in reversed(errors) if not _ECHO.search(each[1])), errors[-1] if errors else ("", "")
    )
    who = f"Rank {rank[1]} (pod {pod.label})" if (rank := _RANK.search(line)) else f"Pod {pod.label}"
    said = f": {one_line(error)}" if error else f", after printing: {one_line(lines[-1])}" if lines else ""
    return _by_error(evidence, f"{who} failed first, with status {status}{said}.", pod)


def _by_error(evidence: Evidence, cause: str, pod: LivePod) -> Diagnosis:
    if re.search(r"(CUDA|HIP) out of memory", cause):
        return Diagnosis("gpu-out-of-memory", cause, "Lower the batch size, shard the model, or use larger GPUs.")
    if "ran out of memory" in cause:
        limit = text(pod.container, "resources", "limits", "memory")
        fix = "Raise resources.limits.memory, which /dev/shm counts against too, and submit it again."
        return Diagnosis("out-of-memory", f"{cause[:-1]} (the limit is {limit})." if limit else cause, fix)
    return Diagnosis("crashed", cause, f"Fix that and submit it again. {evidence.command('logs')} shows the rest.")
