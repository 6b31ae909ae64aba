"""A run that has failed, and keeps its pods so that one can be entered."""

import re
from dataclasses import replace

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import duration
from torchgang.kube.objects import integer
from torchgang_runtime import contract

from .launcher import from_launcher

_LOGS_READ = 8


def explain(evidence: Evidence) -> Diagnosis | None:
    seconds = integer(evidence.revision.variable(contract.HOLD_SECONDS))
    for pod in [pod for pod in evidence.latest if pod.is_active and pod.has_log][: _LOGS_READ if seconds else 0]:
        if seconds and (event := evidence.log(pod).event) and event.state == "holding":
            answer = from_launcher(evidence, event.cause, event)
            # Every pod is held, and names the one that failed first.
            failed = re.search(r"\bpod (\d+)\)? ?(failed first|:)", event.cause.message)
            label = evidence.revision.pod_labels.get(int(failed[1]), pod.label) if failed else pod.label
            left = duration(event.time + seconds - evidence.now.timestamp())
            held = (
                f"Its pods are held for {left} more: {evidence.command(f'shell --pod {label}')} enters one, "
                f"and {evidence.command('stop')} frees them."
            )
            return replace(answer, fix=f"{held} {answer.fix}".strip())
    return None
