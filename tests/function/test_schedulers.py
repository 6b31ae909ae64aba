"""Volcano, Kueue and native gangs, as components and as fields of a Run."""

import pytest

from tests.function.runs import Rendered, build, refusal, render, with_function, write_run
from tests.support import ROOT, put, write_overlay
from torchgang.programs import kustomize
from torchgang.render import render_path

EQUAL = {
    "volcano": {"volcano": {}},
    "kueue": {"kueue": {}},
    "kueue kueue/multikueue": {"kueue": {"multiKueue": True}},
    "spot kueue kueue/flavor-placement": {"spot": True, "kueue": {"placement": "flavor"}},
    "native-gang/v1.35": {"nativeGang": {"kubernetesVersion": "1.35"}},
    "native-gang/v1.36": {"nativeGang": {"kubernetesVersion": "v1.36.2-gke.100"}},
    "kueue native-gang/v1.37": {"kueue": {}, "nativeGang": {"kubernetesVersion": 1.37}},
}
FIVE_NODES = [put("/spec/parallelism", 5)]


@pytest.mark.parametrize("components", EQUAL)
def test_the_field_and_the_component_give_the_same(tmp_path, components):
    plain = Rendered(kustomize.build(write_overlay(tmp_path, "aks", components=components.split(), patch=FIVE_NODES)))
    rendered = render(tmp_path, {"name": "train"}, platform="aks", nodes=5, **EQUAL[components])

    assert rendered.without_hashes() == plain.without_hashes()
    assert {each["metadata"]["name"] for each in plain.role("gang")} == {plain.revision}


def test_volcano_finds_each_setting_where_it_reads_it(tmp_path):
    rendered = render(tmp_path, nodes=7, volcano={"queue": "research"}, priorityClassName="high")

    assert rendered.job["metadata"]["annotations"] == {"scheduling.volcano.sh/group-min-member": "7"}
    assert rendered.job["spec"]["template"]["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] == "research"
    assert (rendered.pod["schedulerName"], rendered.pod["priorityClassName"]) == ("volcano", "high")
    # Nothing would delete a PodGroup of our own.
    assert rendered.of("PodGroup") == []


def test_a_listed_component_is_sized_to_the_run(tmp_path):
    write_run(tmp_path, nodes=9)

    built = build(with_function(tmp_path, "gke", components=["volcano"]))

    assert built.job["metadata"]["annotations"]["scheduling.volcano.sh/group-min-member"] == "9"


def test_kueue_finds_each_setting_where_it_reads_it(tmp_path):
    kueue = {"queue": "research", "priorityClass": "urgent", "topology": {"required": "example.com/rack"}}

    job = render(tmp_path, kueue=kueue).job

    labels = {key: value for key, value in job["metadata"]["labels"].items() if key.startswith("kueue")}
    assert labels == {"kueue.x-k8s.io/queue-name": "research", "kueue.x-k8s.io/priority-class": "urgent"}
    assert (
        job["spec"]["template"]["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"]
        == "example.com/rack"
    )
    assert not job["spec"].keys() & {"suspend", "managedBy"}
    assert render(tmp_path, kueue=kueue, suspend=True).job["spec"]["suspend"] is True


def test_under_kueue_no_node_selector_is_left_for_it_to_edit(tmp_path):
    rendered = render(tmp_path, kueue={}, nodeSelector={"a": "1"}, podPatch={"spec": {"nodeSelector": {"b": "2"}}})

    assert "nodeSelector" not in rendered.pod
    assert rendered.selection == [{"kubernetes.io/os": ["linux"], "a": ["1"], "b": ["2"]}]


def test_flavor_placement_leaves_nothing_but_the_spot_notice(tmp_path):
    pod = render(tmp_path, platform="gke", spot=True, gpu={"count": 8}, kueue={"placement": "flavor"}).pod

    assert not any(pod.get(field) for field in ("tolerations", "nodeSelector", "affinity"))
    assert pod["terminationGracePeriodSeconds"] == 15


def test_the_cluster_queue_covers_all_that_the_examples_request():
    (queue,) = Rendered(kustomize.build(ROOT / "components/kueue/queue")).of("ClusterQueue")
    (group,) = queue["spec"]["resourceGroups"]

    requested = {
        name
        for path in ROOT.glob("examples/platforms/*.yaml")
        for section in Rendered(render_path(path)).container["resources"].values()
        for name in section
    }

    assert {"amd.com/gpu", "memory"} < requested <= set(group["coveredResources"])
    assert [quota["name"] for quota in group["flavors"][0]["resources"]] == group["coveredResources"]
    assert queue["spec"]["namespaceSelector"] == {}


def test_the_default_queues_are_the_ones_that_we_ship(tmp_path):
    kueue, volcano = (Rendered(kustomize.build(ROOT / f"components/{name}/queue")) for name in ("kueue", "volcano"))
    template = render(tmp_path, volcano={}).job["spec"]["template"]

    queue = render(tmp_path, kueue={}).job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]
    assert queue == kueue.of("LocalQueue")[0]["metadata"]["name"]
    assert (
        template["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"]
        == volcano.of("Queue")[0]["metadata"]["name"]
    )


@pytest.mark.parametrize("version", ["1.35", "1.36", "1.37"])
def test_pods_join_the_native_gang_of_their_own_revision(tmp_path, version):
    rendered = render(tmp_path, nodes=6, nativeGang={"kubernetesVersion": version})

    if version == "1.35":
        (gang,) = rendered.of("Workload")
        assert gang["spec"]["podGroups"] == [{"name": "nodes", "policy": {"gang": {"minCount": 6}}}]
        assert rendered.pod["workloadRef"] == {"name": rendered.revision, "podGroup": "nodes"}
    else:
        (gang,) = rendered.of("PodGroup")
        assert gang["spec"] == {"schedulingPolicy": {"gang": {"minCount": 6}}}
        assert rendered.pod["schedulingGroup"] == {"podGroupName": rendered.revision}
    assert gang["metadata"]["name"] == rendered.revision


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"volcano": {}, "kueue": {}}, "would each hold quota"),
        ({"kueue": {}, "podPatch": {"spec": {"schedulerName": "volcano"}}}, "would each hold quota"),
        ({"volcano": {}, "nativeGang": {"kubernetesVersion": "1.37"}}, "Only Kubernetes' own scheduler"),
        ({"kueue": {"topology": {"required": "a", "preferred": "b"}}}, "exactly one of required and preferred"),
        ({"kueue": {"placement": "flavor"}, "gpu": {"type": "l4"}}, "the queue chooses the GPUs"),
        ({"kueue": {"placement": "flavor"}, "nodeSelector": {"a": "b"}}, "the queue chooses the nodes"),
        (
            {"kueue": {"placement": "flavor"}, "podPatch": {"spec": {"tolerations": [{}]}}},
            "the queue chooses the nodes",
        ),
    ],
)
def test_what_cannot_work_together_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, platform="gke", **spec)
