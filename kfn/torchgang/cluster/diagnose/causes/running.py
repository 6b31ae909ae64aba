"""Pods that are all there: starting, waiting for each other, crashing under the launcher, or training."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.launcher_log import WORKING
from torchgang.cluster.model.status import seconds_left
from torchgang.format import duration, name_pods, one_line
from torchgang.kube.objects import created, mapping, text
from torchgang_runtime.events import Event, Reason

from .crash import first_crash
from .launcher import from_launcher
from .nccl import note_on_tcp

_HANGS = re.compile(
    r"client socket has (failed|timed out)|network addresses of .* cannot be retrieved|Name or service not known"
    r"|Waiting in store based barrier|collective operation timeout|Rendezvous(Timeout|Connection)Error"
)
_LOGS_READ = 4
_STARTING_SECONDS = 60
_RECENT_SECONDS = 3600
HOW_ELASTIC_PODS_MEET = "that all pods share the output volume, and that no NetworkPolicy keeps them apart"


def explain(evidence: Evidence) -> Diagnosis | None:
    if evidence.pending:
        waiting = name_pods(each.label for each in evidence.pending)
        age = duration(evidence.since(created(evidence.pending[0].manifest)))
        return Diagnosis("starting", f"The run waits for {waiting} to start, for {age} now: {start_of(evidence)}.")
    if evidence.state != "Running":
        new = evidence.since(evidence.revision.created) < _STARTING_SECONDS
        return Diagnosis("starting", "The run is new, and its pods are being made.") if new else None
    running = [pod for pod in evidence.latest if pod.is_active]
    if not running:
        return Diagnosis("healthy", "The run's pods have finished, or run on another cluster.")
    event = evidence.event
    if event and (found := trouble(evidence, event)):
        return found
    # The Job does not count a pod that has exited in time, so this could go on for ever.
    overflowed = [pod for pod in evidence.pods if pod.kubelet_eviction and not pod.disruption]
    if any(evidence.since(pod.ended_at) < _RECENT_SECONDS for pod in overflowed):
        return first_crash(evidence, overflowed)
    for pod in [] if event else running[:_LOGS_READ]:
        if stuck := next((line for line in list(evidence.log(pod).tail)[-3:] if _HANGS.search(line)), None):
            cause = f"Pod {pod.label} cannot reach the others: {one_line(stuck, 250)}."
            return Diagnosis("peers-missing", cause, "Run `torchgang check` on the manifests.")
    pods = f"all {len(running)} pods run" if len(running) > 1 else "its pod runs"
    note = after_stacks(evidence) or note_on_tcp(evidence)
    if event and event.progress:
        return Diagnosis("healthy", f"The run is healthy: {pods}{position(event)}.", note)
    cause = f"The run looks healthy: {pods}. It reports no steps, so a hang would not show here."
    return Diagnosis("healthy", cause, note)


def position(event: Event) -> str:
    """The end of a sentence, which is empty if the script reports no steps."""
    if not event.progress:
        return ""
    left = f", with about {duration(seconds)} left" if (seconds := seconds_left(event)) is not None else ""
    return f", and it is at step {event.progress.step}/{event.progress.total or '?'}{left}"


def after_stacks(evidence: Evidence) -> str:
    return f"No rank waits for another. {evidence.command('logs')} has their stacks." if evidence.stacks else ""


def trouble(evidence: Evidence, event: Event) -> Diagnosis | None:
    reason, said = event.cause.reason, one_line(event.cause.message)
    stragglers = (evidence.stacks or event).stragglers if evidence.stacks or reason == Reason.STALLED else ()
    awaited = " and ".join(f"rank {each.rank} (pod {each.pod})" for each in stragglers)
    waiting = f" The other ranks are waiting for {awaited}." if awaited else ""
    if reason == Reason.VOLUME:
        return Diagnosis(reason, f"The run is held up: {said}.", "See to the output volume's server or its CSI driver.")
    if event.state in WORKING and reason == Reason.STALLED:
        fix = f"{evidence.command('logs')} shows where each rank stands."
        return Diagnosis("stalled", f"The run seems to hang: {said}.{waiting}", fix, stragglers)
    if stragglers:
        fix = f"If that lasts, it is a hang. {evidence.command('logs')} has each rank's stack."
        return Diagnosis("straggler", waiting.strip(), fix, stragglers)
    if event.state in ("training", "standby"):
        crash = event.cause._replace(message=f"the workers have crashed: this is {event.cause.message}")
        return from_launcher(evidence, crash) if crash else None
    if reason != Reason.PEERS_MISSING:
        return Diagnosis("starting", doing(event))
    for pod in [pod for pod in evidence.latest if pod.is_active and pod.has_log][:_LOGS_READ]:
        if (own := evidence.log(pod).event) and own.state == "preparing":
            return Diagnosis("starting", f"The others wait for pod {pod.label}. {doing(own)}")
    if evidence.revision.is_elastic:
        if event.membership and event.membership.nodes + event.membership.standby >= event.membership.least:
            return Diagnosis("starting", doing(event))
        cause = f"Enough pods run, but the launcher is {said}."
        return Diagnosis("peers-missing", cause, f"See {HOW_ELASTIC_PODS_MEET}.")
    fix = "See that the headless Service exists, and that no NetworkPolicy keeps the pods apart."
    return Diagnosis("peers-missing", f"All pods run, but the launcher is {said}.", fix)


def doing(event: Event) -> str:
    return f"The launcher is {event.state}" + (f": {one_line(event.cause.message)}." if event.cause else ".")


def start_of(evidence: Evidence) -> str:
    """How far the first pending pod is."""
    pod = evidence.pending[0]
    init = next((text(each, "name") for each in pod.statuses if "running" in mapping(each, "state")), None)
    events = evidence.events_of(pod.manifest)
    if init:
        return f"its init container {init} runs"
    if text(events, 0, "reason") in ("Scheduled", "Created", "Started"):
        return f"it has the node {one_line(text(pod.spec, 'nodeName'))}, and its container is about to run"
    return one_line(text(events, 0, "message")) or "it waits for a node"
