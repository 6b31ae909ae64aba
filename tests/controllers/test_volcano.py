"""Training under the real Volcano."""

import json

import pytest

from tests.controllers.queues import manifest, volcano_queue
from tests.controllers.runs import APIS, GROUPS, Run, in_ci
from tests.e2e.test_apis import ON_CPUS, SMALL, TENSORFLOW, read_result
from tests.lab import addons
from tests.support import ROOT, wait_until
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of
from torchgang.render import render_path

ONE_GPU = {"gpu": {"count": 1}}
GANGED = ["job", "jobset", "volcanojob", "trainjob", "shared-runtime"]


@pytest.fixture
def volcano(space):
    return {"volcano": {"queue": volcano_queue(space)}}


def placed(run):
    return [pod for pod in run.pods() if pod["spec"].get("nodeName")]


@pytest.mark.parametrize("api", in_ci(GANGED, "volcanojob"))
def test_a_gang_trains_through_an_eviction(space, volcano, api):
    run = Run(space, **volcano, **APIS[api]).submit()
    first = run.trains()
    before, (group,) = run.identities(), space.get("podgroups")
    assert (group["spec"]["minMember"], group["spec"]["queue"]) == (2, space.name)
    assert {pod["spec"]["schedulerName"] for pod in run.pods()} == {"volcano"}
    run.apply("--server-side")
    assert run.identities() == before

    space.evict(run.pods()[0])

    run.trains(after=first)
    run.ends_exactly()


def test_jobs_of_several_groups_train_in_the_pod_group_that_we_write(space, volcano):
    run = Run(space, **volcano, **GROUPS).submit()
    run.trains()

    (group,) = space.get("podgroups")
    assert (group["spec"]["minMember"], "ownerReferences" in group["metadata"]) == (2, False)
    assert {annotations_of(pod)[manifests.VOLCANO_GROUP] for pod in run.pods()} == {group["metadata"]["name"]}
    run.ends_exactly()


def finish_example(space, example, *overrides):
    objects = render_path(ROOT / "examples" / example, ["api=volcanojob", *overrides, *ON_CPUS])
    space.apply(manifests.dump(objects))
    completed = "--for=jsonpath={.status.state.phase}=Completed"
    space.kubectl("wait", completed, "jobs.batch.volcano.sh", "--all", "--timeout=200s")


def test_tensorflow_trains_as_a_volcano_job(space):
    finish_example(space, "tensorflow/multi-worker.yaml", f"env.PATH={TENSORFLOW}:/usr/bin:/bin")

    assert read_result(space.output, "fit.json") == pytest.approx({"slope": 3, "intercept": 2, "replicas": 2}, abs=1e-3)


def test_mpi_runs_as_a_volcano_job(space):
    groups = [{"name": "wide", "processesPerNode": 2}, {"name": "narrow"}]

    finish_example(
        space, "mpi/run.yaml", f"groups={json.dumps(groups)}", f"mpi.launcher={json.dumps({'resources': SMALL})}"
    )

    ranks = [(rank["host"].split("-")[-2], rank["sum"]) for rank in read_result(space.output, "ranks.json")]
    assert ranks == [("wide", 6), ("wide", 6), ("narrow", 6)]


@pytest.mark.gpus
def test_a_gang_that_does_not_fit_starts_no_pod_and_why_says_what_is_missing(space, volcano):
    runs = [Run(space, api, idle=True, nodes=3, **ONE_GPU, **volcano, **APIS[api]).submit() for api in GANGED]
    groups = [{"name": "a", "nodes": 2}, {"name": "b"}]
    runs.append(Run(space, "groups", idle=True, groups=groups, **ONE_GPU, **volcano).submit())

    for run in runs:
        run.why("too-few-nodes", "The run needs 3 pods with 1 GPU each, and the 2 matching nodes can hold 2.")
        assert placed(run) == []


@pytest.mark.gpus
def test_why_looks_at_each_group_and_at_all_of_them_together(space, volcano):
    unequal = [{"name": "a", "nodes": 2}, {"name": "b", "resources": {"requests": {"cpu": "20m"}}}]
    choosy = [{"name": "a", "nodeSelector": {"rack": "c"}}, {"name": "b"}]

    for name, groups, reason, cause in (
        ("unequal", unequal, "too-few-nodes", "The run's 3 pods need 3 GPUs, and the 3 matching nodes have 2."),
        ("choosy", choosy, "node-selector", "has rack=c"),
    ):
        Run(space, name, idle=True, groups=groups, **ONE_GPU, **volcano).submit().why(reason, cause)


def test_what_only_volcano_can_tell_is_said_in_its_words(space, volcano):
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {manifests.RUN: "demo"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}

    run = Run(space, idle=True, nodes=3, podPatch={"spec": {"affinity": affinity}}, **volcano).submit()

    run.why("gang-unschedulable", "Volcano cannot place 3 pods at once")
    assert placed(run) == []


@pytest.mark.gpus
def test_a_higher_priority_goes_ahead_in_the_queue(space, volcano):
    spec = {"idle": True, **ONE_GPU, **volcano}
    first = Run(space, "first", **spec).submit()
    first.reach("Running")
    plain, high = Run(space, "plain", **spec).submit(), Run(space, "high", priorityClassName="torchgang-high", **spec)
    high.submit().why("nodes-busy")

    first.release()

    high.reach("Running")
    assert placed(plain) == []


@pytest.mark.gpus
def test_why_names_the_gpus_that_another_run_holds(space, volcano):
    Run(space, "holder", idle=True, nodes=1, **ONE_GPU, **volcano).submit().reach("Running")
    runs = [Run(space, api, idle=True, **ONE_GPU, **volcano, **APIS[api]).submit() for api in GANGED]

    for run in runs:
        run.why("nodes-busy", "The 2 waiting pods need 2 GPUs, and the matching nodes have 1 free.")
        assert placed(run) == []


@pytest.mark.gpus
def test_of_two_gangs_that_each_need_the_whole_cluster_one_runs_and_then_the_other(lab, space, volcano):
    runs = [Run(space, api, **ONE_GPU, **volcano, **APIS[api]) for api in ("job", "jobset")]
    # All four pods are there before the first GPU is.
    lab.set_gpus(0)
    try:
        for run in runs:
            run.submit()
        wait_until(lambda: len(space.get("pods")) == 4, "the pods to be made", pause=1)
    finally:
        lab.set_gpus(1)
    first, second = wait_until(
        lambda: (runs[0].marks() and runs) or (runs[1].marks() and runs[::-1]), "one run to train"
    )

    assert (len(placed(first)), placed(second)) == (2, [])
    first.ends_exactly()
    second.ends_exactly()


@pytest.mark.gpus
def test_a_higher_priority_preempts_only_once_that_is_among_the_actions(lab, space, volcano):
    low = Run(space, "low", **ONE_GPU, **volcano).submit()
    first = low.trains()
    before = low.identities()
    plain = Run(space, "plain", idle=True, **ONE_GPU, **volcano).submit()
    high = Run(space, "high", idle=True, priorityClassName="torchgang-high", **ONE_GPU, **volcano).submit()
    high.why("nodes-busy")
    assert low.identities() == before

    try:
        addons.set_volcano_actions(lab, "allocate, preempt, backfill")
        high.reach("Running")
    finally:
        addons.set_volcano_actions(lab)

    low.why("preempted")
    assert placed(plain) == []
    plain.release()
    high.release()
    low.trains(after=first)
    low.ends_exactly()


@pytest.mark.gpus
@pytest.mark.parametrize("api", ["job", "volcanojob", "trainjob"])
def test_a_queues_capability_holds_a_run_back_until_a_finished_one_frees_it(space, api):
    spec = {"idle": True, "volcano": {"queue": volcano_queue(space, cpu="30m")}, **APIS[api]}
    earlier = Run(space, "earlier", **spec).submit()
    earlier.reach("Running")
    later, large = Run(space, "later", **spec).submit(), Run(space, "large", nodes=4, **spec).submit()

    later.why("queued", f"The gang needs 0.02 CPUs, and Volcano's queue {space.name} has 0.01 of 0.03 free.")
    large.why("over-quota", f"The gang needs 0.04 CPUs, and Volcano's queue {space.name} allows 0.03.")
    assert placed(later) == placed(large) == []

    earlier.release()
    later.reach("Running")


@pytest.mark.parametrize("api", ["job", "jobset", "volcanojob", "trainjob"])
def test_a_run_that_was_stopped_holds_nothing_of_the_queue(space, api):
    spec = {"idle": True, "volcano": {"queue": volcano_queue(space, cpu="30m")}}
    stopped = Run(space, "stopped", **spec, **APIS[api]).submit()
    stopped.reach("Running")

    stopped.user("stop", stopped.name)

    wait_until(lambda: not space.get("podgroups"), "its PodGroup to go", pause=1)
    Run(space, "later", **spec).submit().reach("Running")


@pytest.mark.gpus
@pytest.mark.parametrize("api", ["job", "jobset", "volcanojob", "trainjob"])
def test_a_failed_run_whose_pods_are_gone_holds_quota_until_it_is_deleted_unless_it_is_a_volcano_job(space, api):
    spec = {"idle": True, "volcano": {"queue": volcano_queue(space, cpu="30m")}}
    failed = Run(space, "failed", **spec, **APIS[api]).submit()
    failed.reach("Running")
    failed.crash()
    failed.reach("Failed")
    # As Kubernetes does to those that still run when a Job fails.
    space.kubectl("delete", "pods", "--all")
    if api != "volcanojob":
        space.kubectl("wait", "--for=jsonpath={.status.phase}=Inqueue", "podgroups", "--all")

    later = Run(space, "later", **spec).submit()

    if api != "volcanojob":
        later.why("quota-held", f"{space.name}/{failed.objects[-1]['metadata']['name']}")
        failed.user("delete", failed.name)
    later.reach("Running")


def test_a_queue_that_is_missing_or_closed_is_named(lab, space, volcano):
    for api in ("job", "jobset", "trainjob"):
        run = Run(space, api, idle=True, volcano={"queue": "other"}, **APIS[api]).submit()
        run.why("queue-missing", "Volcano's queue other does not exist.")

    target = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "name": space.name, "uid": "any"}
    close = manifest("bus.volcano.sh/v1alpha1", "Command", "close", action="CloseQueue", target=target)
    space.apply(json.dumps(close))
    lab.kubectl("wait", "--for=jsonpath={.status.state}=Closed", f"queues.scheduling.volcano.sh/{space.name}")

    Run(space, "shut-out", idle=True, **volcano).submit().why("queue-missing", "is Closed")


def test_a_gang_that_can_never_be_whole_is_named(space):
    groups = [{"name": "a"}, {"name": "b"}]
    missing, large = (Run(space, name, idle=True, volcano={"queue": "default"}, groups=groups) for name in ("a", "b"))
    missing.objects = [each for each in missing.objects if each["kind"] != "PodGroup"]
    next(each for each in large.objects if each["kind"] == "PodGroup")["spec"]["minMember"] = 3

    missing.apply()
    large.apply()

    missing.why("pod-group-missing")
    large.why("gang-too-large", "The gang's minimum is 3, and the run has only 2 pods.")
