"""Pods that are all there: starting, waiting for each other, crashing under the launcher, or training."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.format import duration, name_pods, one_line
from torchgang.kube.objects import created, mapping, text

from .crash import from_launcher

_HANGS = re.compile(
    r"client socket has (failed|timed out)|network addresses of .* cannot be retrieved|Name or service not known"
    r"|Waiting in store based barrier|collective operation timeout|Rendezvous(Timeout|Connection)Error"
)
_LOGS_READ = 4
_STARTING_SECONDS = 60


def explain(evidence: Evidence) -> Diagnosis | None:
    if evidence.pending:
        return _starting(evidence, evidence.pending[0])
    if evidence.state != "Running":
        new = evidence.since(evidence.revision.created) < _STARTING_SECONDS
        return Diagnosis("starting", "The run is new, and its pods are being made.") if new else None
    running = [pod for pod in evidence.latest if pod.is_active]
    if not running:
        return Diagnosis("healthy", "The run's pods have finished, or run on another cluster.")
    log = evidence.head_log
    if log.trouble.startswith("waiting for pod"):
        fix = "See that the headless Service exists, and that no NetworkPolicy keeps the pods apart."
        return Diagnosis("peers-missing", f"All pods run, but the launcher is {one_line(log.trouble)}.", fix)
    if log.trouble.startswith("warning: "):
        cause = f"The run seems to hang: {log.trouble.removeprefix('warning: ')}."
        return Diagnosis("stalled", cause, f"{evidence.command('logs')} shows where each rank stands.")
    if log.restart:
        return from_launcher(evidence, f"the workers have crashed: this is {log.restart}", running[0])
    if log.trouble:
        return Diagnosis("starting", f"The launcher is {one_line(log.trouble)}.")
    if not log.generations:
        for pod in running[:_LOGS_READ]:
            if stuck := next((line for line in list(evidence.log(pod).tail)[-3:] if _HANGS.search(line)), None):
                cause = f"Pod {pod.label} cannot reach the others: {one_line(stuck, 250)}."
                return Diagnosis("peers-missing", cause, "Put the manifests to `torchgang check`.")
    pods = f"all {len(running)} pods run" if len(running) > 1 else "its pod runs"
    if progress := log.progress:
        left = f", with about {duration(progress.seconds_left)} left" if progress.seconds_left is not None else ""
        return Diagnosis("healthy", f"The run is healthy: {pods}, and it is at {progress}{left}.")
    return Diagnosis("healthy", f"The run looks healthy: {pods}. It reports no steps, so a hang would not show here.")


def _starting(evidence: Evidence, pod: LivePod) -> Diagnosis:
    age = duration(evidence.since(created(pod.manifest)))
    init = next((text(each, "name") for each in pod.statuses if "running" in mapping(each, "state")), None)
    events = evidence.events_of(pod.manifest)
    doing = f"its init container {init} runs" if init else one_line(text(events, 0, "message")) or "it waits for a node"
    waiting = name_pods(each.label for each in evidence.pending)
    return Diagnosis("starting", f"The run waits for {waiting} to start, for {age} now: {doing}.")
