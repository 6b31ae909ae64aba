"""The daily commands under each controller."""

import pytest

from tests.cluster.user import User
from tests.controllers.queues import kueue_queue, volcano_queue
from tests.controllers.runs import APIS, Run, leftovers
from tests.lab.beside import webhook
from tests.support import wait_until

CASES = [
    *(("none", api) for api in ("jobset", "trainjob", "stock-runtime")),
    *(("kueue", api) for api in ("job", "jobset", "trainjob", "stock-runtime")),
    *(("volcano", api) for api in ("job", "volcanojob", "trainjob")),
]


@pytest.mark.parametrize(("scheduler", "api"), CASES)
def test_a_run_is_shown_stopped_resumed_revised_and_deleted(space, scheduler, api):
    queued = {"volcano": {"queue": volcano_queue(space)}} if scheduler == "volcano" else {}
    if scheduler == "kueue":
        kueue_queue(space)
        queued = {"kueue": {}}
    run = Run(space, idle=True, **queued, **APIS[api]).submit()
    user = run.user

    run.why("healthy", "all 2 pods run")
    status = run.status()
    assert (status["api"].lower(), status["state"], status["pods"]) == (APIS[api]["api"], "Running", 2)
    wait_until(lambda: user("logs", run.name).stdout.count("] idling") == 2, "both pods' output", pause=1)

    user("stop", run.name)
    assert (run.status()["state"], run.pods()) == ("Stopped", [])
    run.why("stopped")
    assert user.json("submit", run.file)["action"] == "resumed"
    run.reach("Running")

    run.change(attempt=2)
    run.submit("--stop-older").reach("Running")
    assert [each["state"] for each in user.json("status", run.name)["runs"]] == ["Stopped", "Running"]

    user("delete", run.name)
    wait_until(lambda: not leftovers(space), "all to go", pause=1)
    assert len(space.get("persistentvolumeclaims")) == 2


def test_a_user_who_may_list_no_custom_kind_can_stop_a_queued_job_for_good(space):
    kueue_queue(space)
    run = Run(space, idle=True, kueue={})
    run.user = User.editor(space)
    run.submit().reach("Running")

    run.user("stop", run.name)

    wait_until(lambda: not space.get("jobs,pods,workloads"), "the quota to be free", pause=1)
    assert run.status()["state"] == "Stopped"
    run.submit().reach("Running")


@pytest.mark.parametrize(
    ("api", "spec"),
    [
        ("jobset", {}),
        ("jobset", {"minNodes": 1}),
        ("shared-runtime", {}),
        ("volcanojob", {"volcano": {"queue": "default", "maxRestarts": 1}}),
    ],
)
def test_only_the_fault_of_a_node_that_fails_the_run_is_told(space, tmp_path, api, spec):
    script = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    with webhook(space, tmp_path) as posts:
        run = Run(space, command=["python3", "-c", script], notify={"secret": "hook"}, **APIS[api], **spec).submit()
        wait_until(posts, "a post", seconds=400, pause=2)
        tries = {pod["metadata"]["uid"] for pod in space.get("pods")}
        run.reach("Failed")

    assert {pod["metadata"]["uid"] for pod in space.get("pods")} <= tries
    assert [(post["state"], post["reason"]) for post in posts()] == [("failed", "node-fault")]
