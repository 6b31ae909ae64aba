"""An experiment's record on the volume: its cost, its changes, and the variables that come from there."""

import json
import re
import sys

import pytest

from launcher.cost import Account, GenerationView
from tests.pods import Pods
from tests.support import SCRIPTS, wait_until
from torchgang_runtime.events import Cost, Event
from torchgang_runtime.latest_metrics import Metric
from torchgang_runtime.progress import Progress
from torchgang_runtime.stored_status import StoredStatus, read_statuses

REPORTER = [sys.executable, str(SCRIPTS / "reporter.py")]


def finished(directory, name, nodes=1, *, status=0, params=None, **env):
    """One more Job in the same experiment."""
    params = {"lr": 0.2, "steps": 20} | (params or {})
    with Pods(
        directory / name, nodes, REPORTER, params=params, output=directory, TORCHGANG_JOB_UID=name, **env
    ) as pods:
        assert pods.start().wait() == [status] * nodes
    return pods


def described(pods):
    return json.loads((pods.output / "experiment.json").read_text())


def test_the_cost_counts_waits_within_a_job_and_takes_back_the_time_of_repeated_steps():
    def after(earlier, revision, job, started, resumed, step, until):
        """A generation of four pods, whose steps take 2 s and end at `until`."""
        view = GenerationView(len(earlier) + 1, 0, 4)
        view = view.noting(Progress(resumed, resumed + 1, pulse=1), until - 2 * (step - resumed - 1))
        view = view.noting(Progress(resumed, step, pulse=2), until)
        event = Account(revision, job, started, tuple(earlier)).status(Event(1, "", ""), view, until)
        return [*earlier, StoredStatus(revision, job, event)]

    first = after([], "a", "job", 1000, 0, 40, 1100)
    assert first[-1].event.cost == Cost(100, 400, 80, 0, 2)
    replaced = after(first, "a", "job", 1150, 30, 50, 1200)
    assert replaced[-1].event.cost == Cost(200, 600, 100, 10, 2)
    resumed = after(replaced, "a", "next job", 9000, 50, 60, 9030)
    assert resumed[-1].event.cost == Cost(230, 720, 120, 10, 2)
    assert after(resumed, "b", "third job", 9500, 55, 60, 9520)[-1].event.cost == Cost(20, 80, 10, 5, 2)


def test_the_steps_that_a_killed_first_pod_has_lost_are_counted_and_the_trackers_run_stays(tmp_path):
    with Pods(tmp_path, 2, REPORTER, params={"lr": 0.2, "steps": 20, "hold": 17, "pause": 0.02}) as pods:
        pods.start()[0].wait_for_step(1, 17)
        pods[0].kill()
        wait_until(lambda: read_statuses(pods.output)[0].event.progress.step == 17, "the other pod's record")
        assert pods.start(0).wait() == [0, 0]
    last = pods[0].last_words
    assert (last.cost.repeated_steps, last.metrics) == (7, (Metric("loss", "0.05"),))
    assert 0 < last.cost.useful_seconds < last.cost.seconds
    stored = read_statuses(pods.output)[-1].event
    assert (stored.state, stored.cost.repeated_steps, stored.metrics) == ("ended", 7, last.metrics)
    ids = [found for pod in pods.all for found in re.findall(r" as (\w+)", pod.log)]
    assert (len(ids), len(set(ids))) == (4, 1)
    assert ids[0] not in finished(tmp_path / "elsewhere", "job")[0].log
    assert " as mine " in finished(tmp_path / "own", "job", WANDB_RUN_ID="mine")[0].log


def test_a_finished_experiment_is_opened_again_only_on_request_and_only_for_a_change(tmp_path):
    longer = {"params": {"steps": 30}, "TORCHGANG_CODE_DIGEST": "new"}
    finished(tmp_path, "first", TORCHGANG_CODE_DIGEST="old")
    unasked = finished(tmp_path, "unasked", **longer)
    assert "another value of code, params.steps, and nothing is trained" in unasked[0].log
    assert (unasked[0].last_words.progress.step, described(unasked)["history"]) == (20, [])

    asked = finished(tmp_path, "asked", 2, **longer, TORCHGANG_REOPEN="true")
    assert "from step 20" in asked[1].log
    (change,) = described(asked)["history"]
    assert (change["step"], described(asked)["params"]["steps"]) == (20, 30)
    assert change["changed"] == {"code": {"from": "old", "to": "new"}, "params.steps": {"from": 20, "to": 30}}
    again = finished(tmp_path, "again", **longer, TORCHGANG_REOPEN="true")
    assert "nothing has changed since" in again[0].log
    assert again[0].message == "this experiment has already finished"


def test_a_continuation_that_the_earlier_job_has_overtaken_does_not_pass_for_finished(tmp_path):
    first = finished(tmp_path, "first")
    (marker := first.output / ".generations/finished").unlink()
    with Pods(tmp_path / "next", 2, REPORTER, params={"steps": 30}, output=tmp_path, TORCHGANG_REOPEN="true") as pods:
        pods.start(0)[0].wait_for("waiting for")
        marker.touch()
        assert pods[0].wait() == 143


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("base/good", 0, "after {}/base/good"),
        ("base/god", 78, "initFrom names base/god, which is not on the output volume. There are: base/good."),
        ("run/experiment", 78, "names this experiment itself"),
    ],
)
def test_a_script_gets_the_path_of_init_from_if_it_exists(tmp_path, source, status, said):
    (tmp_path / "base/good").mkdir(parents=True)
    assert said.format(tmp_path) in finished(tmp_path, "job", status=status, TORCHGANG_INIT_FROM=source)[0].log
