"""What the pods' logs say of a run, here under a JobSet."""

import pytest
import yaml

from tests.checks.support import edited
from tests.cluster.recorded import Recorded
from torchgang.cluster.actions.logs import Logs, Selection
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.revisions import find
from torchgang.cluster.model.status import status_of
from torchgang.programs.kubectl import Forbidden
from torchgang_runtime import events
from torchgang_runtime.events import Cause, Event, Straggler
from torchgang_runtime.progress import Progress

MADE = {"creationTimestamp": "2026-01-01T00:00:00Z"}
CRASH = "torchgang: restart 1 of 3, because rank 2 (pod 2) failed first: RuntimeError: CUDA out of memory\n"
TORCHRUN = """[rank5]: Traceback (most recent call last):
[rank5]: KeyError: 'label'
[rank4]: RuntimeError: Connection closed by peer [10.0.0.1]:1234
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def evidence_with(log, *, failed=False, refusal=""):
    job_set = next(yaml.safe_load_all(edited("jobset")))
    job_set["metadata"] |= MADE
    job_set["status"] = {"restarts": 2, "conditions": [{"type": "Failed", "status": str(failed)}]}
    state = {"terminated": {"exitCode": 1}} if failed else {"running": {}}
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": MADE
            | {
                "name": f"p{n}",
                "labels": {"jobset.sigs.k8s.io/jobset-name": "set", "batch.kubernetes.io/job-completion-index": str(n)},
            },
            "spec": {"nodeName": "n", "containers": [{"name": "main"}]},
            "status": {
                "phase": "Failed" if failed else "Running",
                "containerStatuses": [{"name": "main", "state": state}],
            },
        }
        for n in range(3)
    ]
    cluster = Recorded([job_set, *pods], log=log, refusal=refusal)
    return Evidence(cluster, find(cluster, "set"))


def said(state="training", reason="", message="", **fields):
    event = Event(1, "status", state, generation=2, cause=Cause(reason, message), **fields)
    # With English that would mislead, since only the event counts.
    return f"{CRASH}{events.as_line(event)}\nloss 0.3\n"


@pytest.mark.parametrize(
    ("log", "reason", "cause"),
    [
        (said(progress=Progress(0, 100, 50, 700, 1), steps_per_second=0.5), "healthy", "100/700, with about 20 min"),
        (said(progress=Progress(0, 100, 50, 0, 1), steps_per_second=0.5), "healthy", "it is at step 100/?."),
        (said(reason="stalled") + said(), "healthy", "It reports no steps"),
        (said(reason="crashed", message="restart 1 of 3"), "crashed", "have crashed: this is restart 1 of 3"),
        (said(reason="stalled", stragglers=(Straggler(5, 2),)), "stalled", "are waiting for rank 5 (pod 2)."),
        (said("finishing", "volume", "the output volume does not answer"), "volume", "volume does not answer"),
        (said("preparing", "requirements", "installing six"), "starting", "is preparing: installing six."),
        (said("waiting", "peers-missing", "waiting for pod 1"), "peers-missing", "is waiting for pod 1"),
        (said(reason="gpu-out-of-memory", message="restart 1 of 3"), "gpu-out-of-memory", "restart 1 of 3"),
        (CRASH + "loss 0.3\n", "healthy", "It reports no steps"),
        (
            "[W socket.cpp] The client socket has timed out after 60s\n",
            "peers-missing",
            "Pod 0 cannot reach the others",
        ),
    ],
)
def test_the_last_event_decides_and_trouble_that_is_past_does_not(log, reason, cause):
    answer = diagnose(evidence_with(log))
    assert (answer.reason, cause in answer.cause) == (reason, True), answer


def test_the_first_ranks_error_is_told_from_those_that_follow():
    assert (
        diagnose(evidence_with(TORCHRUN, failed=True)).cause
        == "Rank 5 (pod 0) failed first, with status 1: KeyError: 'label'."
    )


def test_restarts_count_the_controllers_and_the_launchers():
    evidence = evidence_with(said(progress=Progress(0, 100, 50, 700, 1), steps_per_second=0.5, restarts=3))
    status = status_of("default", evidence.revision, evidence.pods, evidence.event)
    assert (status.api, status.state, status.saved_step, status.seconds_left, status.restarts) == (
        "JobSet",
        "Running",
        50,
        1200,
        3,
    )


def test_a_log_that_may_not_be_read_is_not_taken_for_an_empty_one():
    refusal = 'Error from server (Forbidden): User "ann" cannot get resource "pods/log" in the namespace "lab"'
    evidence = evidence_with("", refusal=refusal)
    diagnose(evidence)
    assert evidence.unread == ["logs"]
    with pytest.raises(Forbidden, match="ann may not get pods/log"):
        Logs(evidence.kubectl, evidence.revision).past()


def test_a_node_that_does_not_answer_is_named_as_a_gap_in_the_logs():
    refusal = 'Error from server: Get "https://n:10250/containerLogs/lab/p0/main": dial tcp: i/o timeout'
    evidence = evidence_with("", refusal=refusal)
    logs = Logs(evidence.kubectl, evidence.revision, Selection(["0"]))
    assert list(logs.past()) == []
    assert logs.unread == {"0": "the cluster refused: " + refusal.partition(": ")[2]}
