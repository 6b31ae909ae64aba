"""What the commands say of a run of three nodes and a spare that goes on with two."""

import json
import re

import pytest
from click.testing import CliRunner

from tests.cluster.recorded import Recorded
from tests.function.runs import render
from torchgang.cluster.actions.logs import Logs
from torchgang.cluster.actions.stop import stop
from torchgang.cluster.actions.submit import plan
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.revisions import find
from torchgang.commands import status
from torchgang.commands.shared import cluster_options
from torchgang.errors import InputError
from torchgang.workloads import read_gangs
from torchgang_runtime import events
from torchgang_runtime.events import Cause, Event, Membership
from torchgang_runtime.latest_metrics import Metric
from torchgang_runtime.progress import Progress

MADE = {"creationTimestamp": "2026-01-01T00:00:00Z"}
UP = {"phase": "Running", "containerStatuses": [{"name": "trainer", "state": {"running": {}}}]}
DOWN = UP | {"conditions": [{"type": "Ready", "status": "False"}]}
DONE = {"phase": "Succeeded", "containerStatuses": [{"name": "trainer", "state": {"terminated": {"exitCode": 0}}}]}
FULL = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
UNPLACED = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": FULL}]}
TWO = Membership(nodes=2, wanted=3, least=2, missing=(0, 3), head=2)
THREE = Membership(nodes=3, wanted=3, least=2, missing=(0,), head=2)
STEP = Progress(0, 100, 50, 700, 1)


def said(state, membership=None, **fields):
    return (
        events.as_line(Event(1, "status", state, generation=2, membership=membership or Membership(), **fields)) + "\n"
    )


@pytest.fixture
def cluster_with(tmp_path):
    def make(statuses, logs, api="job", nodes=None, hold=0, **status):
        launcher = {"holdSeconds": hold} if hold else {}
        workload = render(tmp_path, platform="onprem", api=api, nodes=3, minNodes=2, spares=1, launcher=launcher)[-1]
        workload["metadata"] |= MADE
        workload["status"] = status
        ((group,),) = (gang.groups for gang in read_gangs([workload], uid="UID"))
        pods = [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": MADE | {"name": f"p{index}", "labels": group.labels(index)},
                "spec": group.pod | ({} if each is UNPLACED else {"nodeName": "n"}),
                "status": each,
            }
            for index, each in enumerate(statuses)
            if each
        ]
        logs = {f"p{index}": log for index, log in logs.items()}
        return Recorded(
            [workload, *pods, *(nodes or ())],
            log=logs,
            forbidden=["persistentvolumeclaims", *([] if nodes else ["nodes"])],
        )

    return make


def why(cluster):
    return diagnose(Evidence(cluster, find(cluster, "demo")))


def shown(cluster, monkeypatch, *flags):
    monkeypatch.setattr(cluster_options.signal, "signal", lambda *_: None)
    monkeypatch.setattr(cluster_options, "Kubectl", lambda **_: cluster)
    return CliRunner().invoke(status.command, ["demo", *flags], catch_exceptions=False).stdout


def training(membership):
    """Only the pod with rank 0 knows the step."""
    return {
        1: said("training", membership),
        2: said("training", membership, progress=STEP),
        3: said("training", membership),
    }


def test_status_shows_the_first_three_metrics_or_the_chosen_ones(cluster_with, monkeypatch):
    metrics = tuple(Metric(name, "0.5") for name in ("loss", "grad_norm", "lr", "accuracy"))
    cluster = cluster_with([None, UP, UP], training(TWO) | {2: said("training", TWO, progress=STEP, metrics=metrics)})

    def names(*flags):
        return re.findall(r"(\w+)=0.5", shown(cluster, monkeypatch, *flags))

    assert names() == ["loss", "grad_norm", "lr"]
    assert names("--metric=accuracy", "--metric=absent", "--metric=loss") == ["accuracy", "loss"]


def test_a_run_below_its_size_trains_and_why_says_what_keeps_the_others(cluster_with):
    answer = why(cluster_with([UNPLACED, UP, UP, UNPLACED], training(TWO)))

    assert (answer.reason, answer.is_fine) == ("below-size", True)
    assert answer.cause == (
        "The run trains on 2 of 3 nodes, and it is at step 100/700. Pods 0, 3 are missing. "
        "Each pod needs 1 GPU, and none of the 2 matching nodes has that much free."
    )


@pytest.mark.parametrize(
    ("first", "log", "cause"),
    [
        (None, "", "Its controller has yet to replace it."),
        ({"phase": "Pending"}, "", "Pod 0 is starting"),
        (UP, said("preparing", cause=Cause("requirements", "installing six")), "preparing: installing six."),
        (
            DOWN,
            said("training", THREE._replace(head=0, missing=()), progress=STEP._replace(step=7)),
            "seems to be down",
        ),
    ],
)
def test_a_run_whose_spare_has_stepped_in_is_healthy(cluster_with, first, log, cause):
    answer = why(cluster_with([first, UP, UP, UP], training(THREE) | {0: log}))

    assert answer.reason == "healthy"
    assert answer.cause.startswith("The run trains on 3 of 3 nodes, and it is at step 100/700. Pod 0 is missing. ")
    assert cause in answer.cause


def test_trouble_in_the_training_comes_before_a_missing_pod(cluster_with):
    logs = training(TWO) | {2: said("training", TWO, cause=Cause("stalled", "no progress for 600 s"))}

    assert why(cluster_with([UNPLACED, UP, UP, UNPLACED], logs)).reason == "stalled"


def test_below_its_minimum_a_run_waits_only_for_that(cluster_with, monkeypatch):
    room = {"allocatable": {"nvidia.com/gpu": "1", "cpu": "8", "memory": "32Gi"}}
    labels = {"nvidia.com/gpu.present": "true", "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": labels}, "status": room}
    cluster = cluster_with([UNPLACED, UP, UNPLACED, UNPLACED], {1: said("waiting")}, nodes=[node])

    assert why(cluster).cause == "The run needs 2 pods with 1 GPU each, and the 1 matching node can hold 1."
    assert " Pending " in shown(cluster, monkeypatch)


def test_status_shows_the_present_size_and_who_is_missing(cluster_with, monkeypatch):
    cluster = cluster_with([UNPLACED, UP, UP, None], training(TWO))

    row = dict(zip(*(line.split() for line in shown(cluster, monkeypatch).splitlines()), strict=False))
    (as_json,) = json.loads(shown(cluster, monkeypatch, "-o", "json"))["runs"]

    assert [row[key] for key in ("STATE", "PODS", "NODES", "MISSING", "STEP")] == [
        "Running",
        "2/4",
        "2/3",
        "0,3",
        "100/700",
    ]
    assert as_json["membership"] == TWO._asdict() | {"missing": [0, 3]}


def test_a_spare_at_index_0_does_not_speak_for_the_run(cluster_with, monkeypatch):
    everyone = THREE._replace(standby=1, missing=())
    logs = training(everyone) | {
        0: said("standby", everyone),
        2: said("training", everyone, progress=STEP._replace(total=0), steps_per_second=2),
    }
    cluster = cluster_with([UP] * 4, logs)

    (as_json,) = json.loads(shown(cluster, monkeypatch, "-o", "json"))["runs"]

    assert why(cluster).cause == "The run trains on 3 of 3 nodes with 1 on standby, and it is at step 100/?."
    assert (as_json["step"], as_json["total_steps"], as_json["seconds_left"]) == (100, None, None)
    assert " 3/3 +1 " in shown(cluster, monkeypatch)


def test_a_pod_that_had_rank_0_when_a_spare_last_spoke_is_not_taken_for_it(cluster_with):
    logs = training(THREE) | {0: said("standby", THREE._replace(head=1))}

    assert "at step 100/700" in why(cluster_with([UP] * 4, logs)).cause


def test_stop_learns_what_was_saved_from_the_pod_with_rank_0(cluster_with):
    cluster = cluster_with([None, UP, UP, None], training(TWO))
    revision = find(cluster, "demo")
    cluster.patch = lambda *_: cluster.objects.clear()

    assert (stop(cluster, revision).saved, cluster.asked[-1]) == (50, ("logs", "p2"))


@pytest.mark.parametrize("api", ["job", "jobset", "volcanojob"])
def test_a_run_has_finished_though_its_controller_still_waits_for_a_lost_node(cluster_with, api):
    cluster = cluster_with([DOWN, DONE, DONE, None], {}, api)
    cluster.objects[1]["metadata"]["deletionTimestamp"] = MADE["creationTimestamp"]

    assert why(cluster).reason == "finished"
    assert list(Logs(cluster, find(cluster, "demo")).follow()) == []


def test_a_job_has_finished_once_it_has_met_its_success_policy(cluster_with):
    met = [{"type": "SuccessCriteriaMet", "status": "True"}]

    assert find(cluster_with([], {}, conditions=met), "demo").has_succeeded


@pytest.mark.parametrize(("step", "shown_as"), [(350, "350/700 50%"), (700, "700/700 -")])
def test_a_run_that_has_failed_is_never_shown_as_complete(cluster_with, monkeypatch, step, shown_as):
    log = said("holding", THREE, progress=STEP._replace(step=step), cause=Cause("crashed", "rank 2 failed first"))
    cluster = cluster_with([UP, UP, UP], dict.fromkeys(range(3), log))

    assert shown_as in " ".join(shown(cluster, monkeypatch).split())


def test_the_held_pod_that_is_offered_is_the_one_that_failed(cluster_with):
    cause = Cause("crashed", "rank 2 (pod 2) failed first: KeyError")
    cluster = cluster_with([UP, UP, UP], dict.fromkeys(range(3), said("holding", THREE, cause=cause)), hold=600)

    assert "shell --pod 2 " in why(cluster).fix


def test_a_changed_variable_is_not_submitted_to_an_experiment_that_has_finished(tmp_path):
    before, after = (render(tmp_path, env={"LR": rate}) for rate in ("1", "2"))
    before.job["metadata"] |= MADE
    before.job["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}

    plan(Recorded([before.job]), before)
    with pytest.raises(InputError, match=r"nothing was trained.* env\.LR\."):
        plan(Recorded([before.job]), after)
