"""Reads the logs that a run's launchers have kept on the output volume."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision
from torchgang.kube.objects import mapping, text
from torchgang.programs.kubectl import Kubectl
from torchgang_runtime.events import LOGS_DIR

from .files import in_pod_arguments, reader_pod
from .helper_pod import output_of

STARTING_A_READER = "Starting a pod to read the logs on the output volume."
_COMPACT = str.maketrans("", "", "-:Z")


class Line(NamedTuple):
    time: str
    pod: str
    text: str


@dataclass(frozen=True, kw_only=True)
class StoredLogs:
    run: str
    revision: Revision | None  # with none, the run has been deleted, and its last revision is read
    pods: Sequence[LivePod] = ()
    pvc: str | None = None
    image: str | None = None

    def read(self, kubectl: Kubectl, *, tail: int, apart_from: Sequence[LivePod] = ()) -> list[Line]:
        """In the order of their times. One of the run's pods reads them, or else a pod that is made for it."""
        output = output_of(kubectl, self.revision, self.pvc)
        labels = self.revision.pod_labels if self.revision else {}
        indexes = {label: index for index, label in labels.items()}
        wanted = {
            "pattern": f"{self.run}/*/{LOGS_DIR}/pod-*/*Z-{self.revision.name if self.revision else '*'}.log",
            "tail": tail,
            "apart_from": [[indexes.get(pod.label), *life] for pod in apart_from for life in _lives(pod)],
        }
        command = "logs", output.root, json.dumps(wanted)
        if host := next((pod for pod in self.pods if pod.is_active and pod.phase == "Running"), None):
            found = list(kubectl.lines(*in_pod_arguments(host.name, text(host.container, "name"), *command)))
        else:
            with reader_pod(kubectl, output, self.image, writes=False) as helper:
                found = list(kubectl.lines(*in_pod_arguments(*helper, *command)))
        rows = (line.decode(errors="replace").rstrip("\r\n").split(" ", 2) for line in found)
        # The kubelet's times have nanoseconds.
        lines = (Line(f"{row[1][:-1]}000Z", labels.get(int(row[0]), row[0]), row[2]) for row in rows if len(row) == 3)
        return sorted(lines, key=lambda line: line.time)


def _lives(pod: LivePod) -> list[tuple[str, str]]:
    """From when to when each container ran whose log the kubelet has, to the second and as in a file's name."""
    states = [each for key in ("state", "lastState") for each in mapping(pod.status, key).values()]
    times = [(text(each, "startedAt"), text(each, "finishedAt") or "9") for each in states if text(each, "startedAt")]
    if not pod.has_log:
        # It may have begun since its status was written, and the kubelet will give all that it prints.
        times = [(text(pod.manifest, "metadata", "creationTimestamp"), "9")]
    return [(first.translate(_COMPACT), last.translate(_COMPACT)) for first, last in times]
