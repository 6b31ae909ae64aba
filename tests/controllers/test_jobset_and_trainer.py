"""Training under the real JobSet and Kubeflow Trainer controllers, with no queue."""

import json

import pytest

from tests.controllers.runs import APIS, GROUPS, Run, in_ci, leftovers, patch
from tests.support import put, wait_until
from torchgang.kube import manifests

OURS = ["jobset", "trainjob", "shared-runtime"]


@pytest.mark.parametrize("api", in_ci(["jobset", "trainjob"], "jobset", "trainjob"))
def test_node_groups_train_as_one(space, api):
    Run(space, **APIS[api], **GROUPS).submit().ends_exactly()


@pytest.mark.parametrize("api", OURS)
def test_an_eviction_of_either_pod_replaces_only_that_pod(space, api):
    run = Run(space, **APIS[api]).submit()
    generation = run.trains()

    for lost, kept in ((1, 0), (0, 1)):
        before = run.identities()
        space.evict(run.pods()[lost])
        generation = run.trains(after=generation)
        assert (run.identities()[kept] == before[kept], run.identities()[lost] == before[lost]) == (True, False)

    run.ends_exactly()
    assert space.get("jobsets")[0]["status"]["restarts"] == 0


@pytest.mark.parametrize("api", OURS)
def test_suspend_and_resume(space, api):
    run = Run(space, **APIS[api]).submit()
    first = run.trains()

    run.change(suspend=True)
    run.apply("--server-side", "--force-conflicts")
    run.reach("Stopped")
    assert run.pods() == []
    patch(space, run.workload, {"spec": {"suspend": False}})

    run.trains(after=first)
    run.ends_exactly()


@pytest.mark.parametrize("api", OURS)
def test_a_crash_fails_the_run_and_frees_its_pods(space, api):
    run = Run(space, **APIS[api]).submit()
    run.trains()

    run.crash()

    run.reach("Failed")
    run.why("crashed", "ValueError: told to crash")
    assert space.get("jobsets")[0]["status"]["restarts"] == 0
    wait_until(lambda: not run.pods(), "the pods to end", pause=1)


@pytest.mark.ci
def test_a_crash_fails_a_run_on_the_stock_runtime_too(space):
    run = Run(space, idle=True, **APIS["stock-runtime"]).submit()
    run.reach("Running")

    run.crash()

    run.reach("Failed")
    space.kubectl("delete", "pods", "--all")
    assert "ValueError: told to crash" in run.why("crashed")["cause"]
    # This runtime's Job replaces the pods that have given up.
    assert [path.name for path in space.output.glob("demo/*/.generations/[0-9].json")] == ["1.json"]


@pytest.mark.parametrize("api", ["trainjob", "shared-runtime"])
def test_a_train_job_that_was_deleted_after_its_runtime_is_explained_and_removed(space, api):
    run = Run(space, idle=True, **APIS[api]).submit()
    run.reach("Running")

    space.kubectl(
        "delete", "--cascade=foreground", "--wait=false", "--filename=-", stdin=manifests.dump(run.objects[-2:])
    )

    assert "torchgang delete" in run.why("runtime-missing")["fix"]
    run.user("delete", run.name)
    wait_until(lambda: not leftovers(space), "all to go", pause=1)


def test_a_change_that_the_job_set_refuses_is_named_without_its_dump(space):
    run = Run(space, idle=True, suspend=True, **APIS["stock-runtime"])
    run.apply("--server-side")
    wait_until(lambda: space.get("jobsets"), "the suspended JobSet", pause=1)
    grace = "/spec/runtimePatches/0/trainingRuntimeSpec/template/spec/replicatedJobs/0/template/spec/template/spec"
    edits = [{"op": "remove", "path": f"{grace}/terminationGracePeriodSeconds"}, put("/spec/suspend", False)]

    space.kubectl("patch", run.workload, "--type=json", "--patch", json.dumps(edits))

    answer = run.why("pods-refused", "spec.replicatedJobs cannot have this value.")
    assert ("{" in answer["cause"], "missing" in answer["fix"]) == (False, False)
