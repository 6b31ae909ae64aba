"""Runs with a minimum or with spares, as they are rendered."""

import pytest

from tests.checks.support import findings_in, rules
from tests.function.runs import Rendered, build, refusal, render, with_function, write_run
from tests.function.test_apis import APIS, GROUPS, OWN, one, pods_of
from tests.support import write_overlay
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of
from torchgang.programs import kustomize
from torchgang.workloads import read_gangs

ELASTIC = {"nodes": 4, "minNodes": 2, "spares": 1}
SIZES = ("PET_NNODES", "TORCHGANG_NODES", "TORCHGANG_MIN_NODES", "TORCHGANG_SPARES")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("spec", "sizes"), [(ELASTIC, "5521"), ({"spares": 2}, "4422"), ({"nodes": 3, "minNodes": 2}, "3320")]
)
def test_every_pod_is_told_the_sizes_and_its_address(tmp_path, api, spec, sizes):
    pods = pods_of(render(tmp_path, api=api, **spec))

    assert ["".join(env[name] for name in SIZES) for _, env, _ in pods] == [sizes] * int(sizes[0])
    address = next(each for each in pods[0][2].container["env"] if each["name"] == "TORCHGANG_POD_IP")
    assert address["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"


def test_a_minimum_that_is_the_size_changes_nothing(tmp_path):
    assert render(tmp_path, nodes=3, minNodes=3, spares=0) == render(tmp_path, nodes=3)


def test_none_of_it_is_part_of_the_experiment(tmp_path):
    rendered = render(
        tmp_path,
        launcher={"warmWorkers": False, "gatherSeconds": 0, "adapters": False, "preload": ["PIL.Image", "trl"]},
        **ELASTIC,
    )

    assert rendered.experiment == render(tmp_path).experiment
    assert (rendered.env["TORCHGANG_WARM_WORKERS"], rendered.env["TORCHGANG_GATHER_SECONDS"]) == ("false", "0")
    assert (rendered.env["TORCHGANG_ADAPTERS"], rendered.env["TORCHGANG_PRELOAD"]) == ("false", "PIL.Image trl")


@pytest.mark.parametrize("api", ["job", "jobset", "trainjob"])
def test_the_job_ends_with_its_first_success_and_replaces_each_pod_alone(tmp_path, api):
    (gang,) = read_gangs(render(tmp_path, api=api, **ELASTIC), uid="UID")

    job = gang.groups[0].job["spec"]
    assert (job["successPolicy"], "backoffLimit" in job) == ({"rules": [{"succeededCount": 1}]}, False)
    assert (gang.restarts_together, gang.retries_are_per_pod, gang.retries) == (False, True, 3)
    endings = [(137, True), (143, False), (137, False), (1, False), (70, False), (78, False)]
    assert [gang.failure_policy(*ending) for ending in endings] == [*["ignore"] * 3, "count", "fail", "fail"]


def test_a_volcano_job_does_the_same(tmp_path):
    rendered = render(tmp_path, api="volcanojob", **ELASTIC)

    (gang,), job = read_gangs(rendered, uid="UID"), rendered.job["spec"]
    assert (job["minSuccess"], job["minAvailable"], job["tasks"][0]["minAvailable"]) == (1, 2, 2)
    assert not gang.restarts_together
    endings = [(143, True), (137, False), (70, False), (78, False)]
    assert [gang.failure_policy(*ending) for ending in endings] == ["ignore", "count", "fail", "fail"]


@pytest.mark.parametrize("api", ["job", "jobset", "trainjob"])
def test_a_gang_is_the_minimum(tmp_path, api):
    (gang,) = read_gangs(render(tmp_path, api=api, volcano={"queue": "a"}, **ELASTIC), uid="UID")
    native = render(tmp_path, api=api, nativeGang={"kubernetesVersion": "1.37"}, **ELASTIC)

    (group,) = gang.groups
    assert annotations_of(group.job)[manifests.VOLCANO_SIZE] == "2"
    assert (group.annotations(0)[manifests.VOLCANO_QUEUE], Rendered(gang.supplied).of("PodGroup")) == ("a", [])
    assert one(native, "PodGroup")["spec"]["schedulingPolicy"]["gang"]["minCount"] == 2


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"minNodes": 3}, "spec.minNodes: The minimum of 3 is above the run's 2 nodes."),
        ({"minNodes": 0}, "Use 1 or more."),
        ({"nodes": 100_000, "spares": 1}, "more than a Job's 100000 pods"),
        ({"groups": GROUPS, "minNodes": 1}, "spec.minNodes: Any pod must be able to take any other's rank"),
        ({"framework": "mpi", "spares": 1, **OWN}, "spec.spares: Only PyTorch runs go on without a pod"),
        ({"framework": "tensorflow", "minNodes": 1, **OWN}, "Only PyTorch runs go on without a pod"),
        ({"api": "trainjob", "trainJob": {"runtime": "a"}, "spares": 1}, "cannot change a shared runtime's Job"),
        ({"spares": 1, "podPatch": {"spec": {"volumes": [{"name": "output", "emptyDir": {}}]}}}, "one of its own"),
        (
            {"platform": "gke", "nodes": 1, "spares": 1, "storage": {"output": {"accessMode": "ReadWriteOnce"}}},
            "Only one machine can mount this PVC",
        ),
        ({"env": {"TORCHGANG_MIN_NODES": "1"}}, "Set spec.minNodes."),
    ],
)
def test_what_cannot_go_on_without_a_pod_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, **spec)


def test_a_time_to_gather_without_a_minimum_is_warned_of(tmp_path, capsys):
    render(tmp_path, launcher={"gatherSeconds": 5})

    assert "always waits for all its pods" in capsys.readouterr().err


def test_the_component_gives_what_the_function_does(tmp_path):
    plain = Rendered(kustomize.build(write_overlay(tmp_path, "gke", components=["elastic"]))).without_hashes()
    rendered = render(tmp_path, {"name": "train"}, platform="gke", minNodes=1).without_hashes()

    for objects in (plain, rendered):
        objects.container["env"].sort(key=lambda entry: entry["name"])
    assert rendered == plain


def test_a_run_takes_the_minimum_from_the_component_and_gives_it_to_the_gang(tmp_path):
    write_run(tmp_path, nodes=3, volcano={})

    built = build(with_function(tmp_path, "gke", components=["elastic"]))

    assert (built.job["spec"]["parallelism"], annotations_of(built.job)[manifests.VOLCANO_SIZE]) == (3, "1")


def quota(cpus):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "a"}, "spec": {"hard": {"cpu": cpus}}}


def test_check_holds_a_gang_and_a_quota_to_the_minimum(tmp_path):
    rendered = render(tmp_path, platform="gke", volcano={}, **ELASTIC)

    assert rules(findings_in(tmp_path, manifests.dump([*rendered, quota("4")]))) == set()
    assert rules(findings_in(tmp_path, manifests.dump([*rendered, quota("3")]))) == {"over-quota"}
    rendered.job["metadata"]["annotations"][manifests.VOLCANO_SIZE] = "1"
    assert rules(findings_in(tmp_path, manifests.dump(rendered))) == {"gang-too-small"}
