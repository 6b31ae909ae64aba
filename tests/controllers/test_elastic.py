"""Runs that go on while pods are away, under each controller and scheduler."""

import pytest

from tests.controllers.queues import kueue_queue, volcano_queue
from tests.controllers.runs import STEPS, Run, in_ci
from tests.support import wait_until
from torchgang.kube import manifests

APIS = ["job", "jobset", "volcanojob", "trainjob"]
PLACES = [
    *(f"{api}-{scheduler}" for api in ("job", "jobset", "trainjob") for scheduler in ("none", "volcano", "kueue")),
    "volcanojob-volcano",
]
QUICK = {"launcher": {"maxRestarts": 0, "gatherSeconds": 1}}
_APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {manifests.RUN: "demo"}}}
# Two nodes are open, so one of the three pods is always Pending.
ONE_TOO_MANY = {
    "nodes": 3,
    "podPatch": {
        "spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_APART]}}}
    },
    **QUICK,
}


def placed_by(space, place):
    api, scheduler = place.split("-")
    if scheduler == "kueue":
        kueue_queue(space)
        return {"api": api, "kueue": {}}
    return {"api": api} | ({"volcano": {"queue": volcano_queue(space)}} if scheduler == "volcano" else {})


def running(run):
    return {
        int(pod["spec"]["hostname"].rpartition("-")[2]): pod
        for pod in run.pods()
        if pod["status"]["phase"] == "Running"
    }


def uids(pods):
    return {index: pod["metadata"]["uid"] for index, pod in pods.items()}


def settles(run, **wanted):
    """Waits until `status` shows such a membership, and returns it."""

    def look():
        present = run.status()["membership"] or {}
        # A launcher joins before the kubelet reports its pod.
        is_settled = wanted.items() <= present.items() and len(running(run)) >= present["nodes"] + present["standby"]
        return present if is_settled else None

    return wait_until(look, f"{run.name} to have {wanted}", seconds=200, pause=2)


def newest_generation(run):
    return max(generation for generation, _ in run.marks())


def ends_and_frees_its_pods(run):
    run.release()
    run.reach("Succeeded")
    wait_until(lambda: not run.pods(), "the Pending pod to go", pause=1)
    ended = "jsonpath={.status.state.phase}=Completed" if run.spec["api"] == "volcanojob" else "condition=Complete"
    run.space.kubectl("wait", run.workload, f"--for={ended}{'d' * (run.spec['api'] == 'jobset')}", "--timeout=60s")
    assert [step for _, step in run.marks()] == list(range(STEPS))


@pytest.mark.parametrize("place", in_ci(PLACES, "trainjob-volcano"))
def test_a_run_trains_below_its_size_loses_rank_0_and_ends_with_a_pod_pending(space, place):
    run = Run(space, minNodes=1, **ONE_TOO_MANY, **placed_by(space, place)).submit()
    present = settles(run, nodes=2, wanted=3)
    run.trains()
    run.why("below-size", "The run trains on 2 of 3 nodes, and it is at step")
    before, generation = running(run), newest_generation(run)

    space.evict(before.pop(present["head"]))

    run.trains(after=generation)
    settles(run, nodes=2)
    assert uids(before).items() < uids(running(run)).items()
    wait_until(lambda: len(run.pods()) == 3, "the lost pod's replacement", pause=1)
    assert [group["spec"]["minMember"] for group in space.get("podgroups")] == [1] * place.endswith("volcano")
    ends_and_frees_its_pods(run)
    for workload in space.get("workloads.kueue.x-k8s.io"):
        space.kubectl("wait", f"workloads.kueue.x-k8s.io/{workload['metadata']['name']}", "--for=condition=Finished")


@pytest.mark.parametrize("api", APIS)
def test_a_spare_takes_the_rank_of_a_pod_that_is_evicted_or_killed(space, api):
    run = Run(space, api=api, nodes=2, spares=1, **QUICK).submit()
    run.trains()

    for lose in (space.evict, space.kill):
        head = settles(run, nodes=2, standby=1)["head"]
        before, generation = running(run), newest_generation(run)
        lose(before.pop(head))
        run.trains(after=generation)
        settles(run, nodes=2, standby=1)
        assert uids(before).items() < uids(running(run)).items()

    # The steps since the last checkpoint were trained again after the kill.
    run.ends_exactly(repeats=True)


@pytest.mark.parametrize("api", APIS)
def test_more_evictions_of_one_pod_than_any_budget_do_not_fail_the_run(space, api):
    budget = {"volcano": {"queue": "default", "maxRestarts": 1}} if api == "volcanojob" else {}
    run = Run(space, api=api, idle=True, nodes=2, minNodes=1, **QUICK, **budget).submit()
    settles(run, missing=[])  # a pod that comes late stands by
    kept = uids(running(run))[1]

    for _ in range(4):
        space.evict(lost := running(run)[0])
        wait_until(
            lambda: uids(running(run)).get(0) not in (None, lost["metadata"]["uid"]),
            "a new pod 0",
            seconds=150,
            pause=2,
        )
        # The script has no checkpoint, so it is not stopped to take the new pod in.
        settles(run, nodes=1, standby=1, missing=[])

    assert uids(running(run))[1] == kept
    run.release()
    run.reach("Succeeded")


@pytest.mark.parametrize("api", APIS)
def test_a_crash_fails_the_run_and_frees_the_pod_that_is_pending(space, api):
    run = Run(space, api=api, idle=True, minNodes=2, **ONE_TOO_MANY).submit()
    settles(run, nodes=2)

    run.crash()

    run.reach("Failed")
    run.why("crashed", "told to crash")
    wait_until(lambda: not run.pods(), "the pods to end", pause=1)


@pytest.mark.parametrize("api", ["job", "trainjob"])
def test_the_commands_do_without_pod_0(space, api):
    run = Run(space, api=api, minNodes=1, **ONE_TOO_MANY).submit()
    settles(run, nodes=2)
    # The Pending pod takes its place while the Job backs off.
    if first := running(run).get(0):
        space.evict(first)
    present = settles(run, nodes=2, missing=[0])
    run.trains(after=newest_generation(run) - 1)

    assert "Pod 0 is missing." in run.why("below-size")["cause"]
    assert "No rank waits for another" in run.user("why", run.name, "--stacks").stdout
    assert f"[{present['head']}] " in run.user("logs", run.name, "--rank", "0").stdout
    stopped = run.user("stop", run.name).stderr
    assert f"step {run.marks()[-1][1] + 1} is saved" in stopped

    run.release()
    assert "has finished" in run.user("submit", run.file, "--follow").stderr
    assert (run.status()["state"], [step for _, step in run.marks()]) == ("Succeeded", list(range(STEPS)))
