"""`why` and `stop` on objects that Kueue once wrote. tests/controllers has the real controllers."""

import pytest

from tests.cluster.recorded import Recorded, observed
from torchgang.cluster.actions.stop import stop
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.queues import KUEUE_WORKLOADS
from torchgang.cluster.model.revisions import find


def why(cluster, name):
    return diagnose(Evidence(cluster, find(cluster, name)))


@pytest.mark.parametrize(
    ("name", "reason", "cause"),
    [
        ("noqueue", "queue-missing", "The LocalQueue nope does not exist."),
        (
            "uncovered",
            "resource-not-covered",
            "The pods request memory, which the ClusterQueue behind q does not cover",
        ),
        (
            "toobig",
            "over-quota",
            "The run needs 8 CPUs, and the whole quota of flavor gpu is 1, so it is never admitted.",
        ),
        ("waiting", "queued", "The run waits in the queue q until 0.6 CPUs more of flavor gpu is free."),
    ],
)
def test_kueues_reasons_for_waiting(name, reason, cause):
    answer = why(Recorded(observed("kueue-waiting")), name)
    assert (answer.reason, answer.cause[: len(cause)]) == (reason, cause)


def test_a_preempted_run_is_told_what_it_now_waits_for():
    job = next(each for each in observed("kueue-waiting") if each["metadata"]["name"] == "low")
    job["spec"]["suspend"] = True
    answer = why(Recorded([job, *observed("kueue-preempted")]), "low")
    assert answer.reason == "preempted"
    assert "for a workload of higher priority. The run waits in the queue q until 0.8 CPUs more" in answer.cause


def test_what_may_not_be_read_is_said():
    cluster = Recorded(observed("kueue-waiting"), forbidden=[KUEUE_WORKLOADS])
    evidence = Evidence(cluster, find(cluster, "toobig"))
    assert (diagnose(evidence).reason, evidence.unread) == ("queued", ["workloads"])


def test_stopping_under_kueue_deactivates_the_workload_before_it_suspends():
    cluster = Recorded(observed("kueue-waiting"))
    stop(cluster, find(cluster, "low"))
    first, second = cluster.changes
    assert first == 'patch workload.kueue.x-k8s.io/job-low-ca998 --type=merge --patch={"spec": {"active": false}}'
    assert second.startswith("patch job.batch/low ") and '"suspend": true' in second
