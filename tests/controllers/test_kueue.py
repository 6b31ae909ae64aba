"""Training under the real Kueue."""

import pytest

from tests.cluster.user import User
from tests.controllers.queues import KUEUE, kueue_queue, manifest, multikueue
from tests.controllers.runs import APIS, GROUPS, RESERVED, TOLERANT, UNDER_KUEUE, Run, in_ci
from tests.function.runs import run_program
from tests.support import ROOT, wait_until
from torchgang.kube import manifests

ONE_RUN = {"cpu": "20m"}
PLACED = ["job", "jobset", "trainjob", "shared-runtime"]


@pytest.mark.parametrize("api", in_ci(UNDER_KUEUE, "job", "stock-runtime"))
def test_a_run_waits_for_quota_is_preempted_and_loses_no_step(lab, space, api):
    kueue_queue(space, quota=ONE_RUN)
    lab.apply([manifest(KUEUE, "WorkloadPriorityClass", "urgent", value=1000)])
    earlier = Run(space, "earlier", idle=True, kueue={}).submit()
    wait_until(earlier.pods, "the earlier run to be admitted", pause=1)

    run = Run(space, kueue={}, **APIS[api]).submit()
    run.why("queued", "until 0.02 CPUs more")
    assert (run.status()["state"], run.pods()) == ("Queued", [])

    earlier.release()
    first = run.trains()
    before = run.identities()
    run.apply("--server-side")
    assert run.user("submit", run.file).stdout.endswith(" unchanged\n")
    assert (run.identities(), run.trains()) == (before, first)

    urgent = Run(space, "urgent", idle=True, kueue={"priorityClass": "urgent"}).submit()
    run.why("preempted", "for a workload of higher priority")
    urgent.release()
    run.trains(after=first)
    run.ends_exactly()


def test_the_queues_work_as_we_ship_them_also_for_node_groups(space):
    space.kubectl("apply", "--kustomize", ROOT / "components/kueue/queue")

    Run(space, kueue={}, api="trainjob", **GROUPS).submit().ends_exactly()

    (workload,) = space.get("workloads.kueue.x-k8s.io")
    assert workload["status"]["admission"]["clusterQueue"] == "torchgang"


@pytest.mark.parametrize("api", UNDER_KUEUE)
def test_a_second_plain_apply_works_or_render_has_warned_of_it(space, api):
    kueue_queue(space)
    run = Run(space, idle=True, kueue={}, **APIS[api])
    run.apply()
    run.reach("Running")
    before = run.identities()

    refused = run.apply(check=False).returncode != 0

    assert refused == (api not in ("job", "trainjob"))
    for command in ("render", "check"):
        said = run_program("torchgang", command, run.file, text=True)
        assert ("kubectl apply --server-side" in said.stderr + said.stdout) == refused
    run.apply("--server-side")
    assert run.identities() == before


@pytest.mark.parametrize(("api", "seconds"), [("trainjob", 120), ("shared-runtime", 120), ("stock-runtime", 30)])
def test_the_launcher_counts_on_the_grace_period_that_a_train_jobs_pods_really_have(space, api, seconds):
    kueue_queue(space)
    run = Run(space, idle=True, kueue={}, **APIS[api]).submit()

    # The launcher keeps two seconds for itself.
    told = f"idling with {seconds - 2} seconds"
    wait_until(lambda: told in space.logs(), "the pods to start", pause=1)
    assert {pod["spec"]["terminationGracePeriodSeconds"] for pod in run.pods()} == {seconds}


@pytest.mark.parametrize("api", PLACED)
def test_a_flavor_with_labels_and_tolerations_places_the_pods(space, api):
    kueue_queue(space, flavor={"nodeLabels": {"pool": "reserved"}, "tolerations": [RESERVED]})
    run = Run(space, kueue={"placement": "flavor"}, **APIS[api]).submit()
    run.trains()
    before = run.identities()

    run.apply("--server-side", "--force-conflicts")

    assert ([pod["spec"]["nodeName"] for pod in run.pods()], run.identities()) == (["node3"] * 2, before)
    run.ends_exactly()


@pytest.mark.parametrize("flags", [[], ["--server-side", "--force-conflicts"]], ids=["client-side", "server-side"])
@pytest.mark.parametrize("tolerations", [[], [RESERVED]], ids=["labels", "tolerations"])
def test_only_a_flavors_tolerations_need_flavor_placement(space, tolerations, flags):
    kueue_queue(space, flavor={"nodeLabels": {"rack": "b"}, "tolerations": tolerations})
    run = Run(space, idle=True, kueue={}, **TOLERANT)
    run.apply(*flags)
    run.reach("Running")

    again = run.apply(*flags, check=False)

    assert (again.returncode != 0, "field is immutable" in again.stderr) == (bool(tolerations),) * 2
    assert [pod["spec"]["nodeName"] for pod in run.pods()] == ["node2"] * 2


@pytest.mark.parametrize("api", PLACED)
def test_a_required_topology_keeps_the_pods_in_one_rack(lab, space, api):
    levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
    lab.apply([manifest(KUEUE, "Topology", "racks", spec={"levels": levels})])
    kueue_queue(space, flavor={"nodeLabels": {"pool": "open"}, "topologyName": "racks"})
    run = Run(space, kueue={"topology": {"required": "rack"}}, **APIS[api]).submit()
    run.trains()
    before = run.identities()

    run.apply("--server-side")

    assert space.get("workloads")[0]["spec"]["podSets"][0]["topologyRequest"]["required"] == "rack"
    (node,) = {pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] for pod in run.pods()}
    assert ([pod["spec"]["nodeName"] for pod in run.pods()], run.identities()) == ([node] * 2, before)
    run.ends_exactly()


@pytest.mark.parametrize("api", ["job", "jobset", "trainjob"])
def test_a_run_submitted_to_a_multikueue_manager_trains_on_the_worker(lab, space, api):
    with multikueue(space) as front:
        run = Run(space, kueue={"multiKueue": True}, **APIS[api])
        rest = manifests.load(run_program("torchgang", "render", run.file, "--worker-cluster").stdout)
        pvcs = [each for each in rest if each["kind"] == "PersistentVolumeClaim"]
        lab.apply(each for each in rest if each not in pvcs)
        run.user = User(front)

        run.submit().why("elsewhere", "the cluster worker")
        User(space).why(run.name, "claim-missing")
        lab.apply(pvcs)
        run.trains()

        run.reach("Running")
        assert (len(run.pods()), front.get("pods"), front.lab.kubectl("get", "nodes")) == (2, [], "")
        for command in ("logs", "results", "compare", "tensorboard") if api == "job" else ():
            assert "Name that cluster with --context" in run.user(command, run.name, status=1).stderr
        assert "torchgang: " in User(space)("logs", run.name).stdout
        run.ends_exactly()
