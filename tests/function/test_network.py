"""`network: fast` and `flexStart`, in a Run and as components."""

import json
import re

import pytest

from tests.function.runs import Rendered, build, refusal, render, with_function, write_run
from tests.support import ROOT, write_overlay
from torchgang import package
from torchgang.programs import kustomize
from torchgang.render import render_path
from torchgang.run.platform import read_platform

# By component: the Run that it stands for, and what NCCL is held to.
RUNS = {
    "gke-tcpx": ({"platform": "gke", "gpu": {"count": 8, "type": "h100"}}, "GPUDirectTCPX_v7"),
    "gke-tcpxo": ({"platform": "gke", "gpu": {"count": 8, "type": "h100-mega"}}, "FasTrak"),
    "gke-rdma": ({"platform": "gke", "gpu": {"count": 8, "type": "h200"}}, "gIB"),
    "efa": ({"platform": "eks", "gpu": {"count": 8, "type": "h100"}}, "Libfabric"),
    "aks-infiniband": ({"platform": "aks", "gpu": {"count": 8, "type": "h100"}}, "IB"),
    "rdma": ({"platform": "onprem"}, "IB"),
}
EFA, TCPXO = RUNS["efa"][0], RUNS["gke-tcpxo"][0]
MACHINE = "node.kubernetes.io/instance-type"


def in_any_order(rendered):
    """Kustomize puts what a patch adds first, and a plain overlay counts the GPUs in the pod."""
    rendered = rendered.without_hashes()
    rendered.container["env"] = [each for each in rendered.container["env"] if each["name"] != "PET_NPROC_PER_NODE"]
    for items in (rendered.container["env"], rendered.container["volumeMounts"], rendered.pod["volumes"]):
        items.sort(key=lambda item: item["name"])
    return rendered


@pytest.mark.parametrize("name", RUNS)
def test_each_network_equals_its_component_and_stays_in_the_experiment(tmp_path, capsys, name):
    spec, held_to = RUNS[name]
    usual = render(tmp_path, platform=spec["platform"])
    rendered = render(tmp_path, {"name": "train"}, network="fast", spot=True, **spec)
    plain = Rendered(kustomize.build(write_overlay(tmp_path, spec["platform"], components=["spot", f"network/{name}"])))

    assert in_any_order(rendered) == in_any_order(plain)
    assert (rendered.env["NCCL_NET"], rendered.experiment) == (held_to, usual.experiment)
    assert rendered.container["securityContext"] == usual.container["securityContext"]
    assert rendered.pod["securityContext"] == usual.pod["securityContext"]
    said = capsys.readouterr().err
    assert ("Pod Security level privileged" in said) == ("hostPath" in json.dumps(rendered.pod))
    dockerfiles = re.findall(r"torchgang path (\S+)\)", said)
    assert [(ROOT / each).is_file() for each in dockerfiles] == [True] * (spec["platform"] != "gke")


def test_every_component_has_a_run_above():
    assert {*RUNS, "whole-node"} == set(package.networks())


@pytest.mark.parametrize("platform", ["gke", "eks", "aks"])
def test_each_machine_with_a_network_has_one_and_a_gpu_type(platform):
    facts = read_platform(package.platform_file(platform))
    machines = [value for network in facts.fast_networks for value in network.machines.values]
    assert len(machines) == len(set(machines))
    assert set(machines) <= {
        value for each in facts.gpu_types.values() for row in each.values.values() for value in row
    }


@pytest.mark.parametrize(
    ("spec", "machines", "devices"),
    [
        ({"gpu": {"count": 8, "type": "h100"}}, ["p5.48xlarge"], 32),
        ({"gpu": {"count": 1, "type": "h100"}}, ["p5.4xlarge"], 1),
        ({"gpu": {"count": 8, "type": "h200"}}, ["p5en.48xlarge"], 16),
        ({"gpu": {"count": 8}, "nodeSelector": {MACHINE: "p5e.48xlarge"}}, ["p5e.48xlarge"], 32),
        ({"gpu": {"count": 4, "type": "l4"}}, ["g6.12xlarge", "g6.24xlarge"], 1),
    ],
)
def test_the_machine_decides(tmp_path, capsys, spec, machines, devices):
    rendered = render(tmp_path, platform="eks", network="fast", image="mine", **spec)

    assert rendered.selection[0][MACHINE] == machines
    assert rendered.container["resources"]["limits"]["vpc.amazonaws.com/efa"] == devices
    assert capsys.readouterr().err == ""


def test_the_clusters_own_names_and_versions_win(tmp_path):
    own = render(tmp_path, platform="onprem", network="fast", resources={"limits": {"rdma/roce": 2}})
    assert [name for name in own.container["resources"]["limits"] if "rdma" in name] == ["rdma/roce"]

    patch = {"metadata": {"annotations": {"networking.gke.io/interfaces": "[]"}}}
    patch["spec"] = {"initContainers": [{"name": "tcpxo-daemon", "image": "daemon:2"}]}
    rendered = render(tmp_path, network="fast", env={"NCCL_DEBUG": "INFO"}, podPatch=patch, **TCPXO)
    (daemon,) = rendered.pod["initContainers"]
    assert (daemon["image"], daemon["restartPolicy"], rendered.env["NCCL_DEBUG"]) == ("daemon:2", "Always", "INFO")
    assert rendered.job["spec"]["template"]["metadata"]["annotations"]["networking.gke.io/interfaces"] == "[]"


def test_a_second_pass_changes_nothing(tmp_path):
    write_run(tmp_path / "inner", network="fast", flexStart=True, minNodes=1, **TCPXO)
    once = build(with_function(tmp_path / "inner", "gke"))
    write_run(tmp_path, network="fast", flexStart=True, minNodes=1, **TCPXO)
    (tmp_path / "kustomization.yaml").write_text("{resources: [inner], transformers: [run.yaml]}")
    assert build(tmp_path).job == once.job


def test_only_pods_with_gpus_get_it(tmp_path):
    jobs = render(tmp_path, network="fast", framework="mpi", command=["true"], image="mine", **EFA).of("Job")
    assert ["NCCL_NET" in json.dumps(job) for job in jobs] == [False, True]
    on_cpus = Rendered(render_path(write_run(tmp_path, network="fast", **TCPXO), ["gpu.count=0"]))
    assert "NCCL_NET" not in on_cpus.env


def groups(*types):
    return [{"name": f"g{index}", "gpu": {"count": 8, "type": name}} for index, name in enumerate(types)]


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"platform": "local"}, "The platform local has no fast network."),
        ({"platform": "gke"}, "Set gpu.type to one of h100, h100-mega, h200, b200;"),
        ({"platform": "eks", "gpu": {"count": 8}}, "the run selects none that has one"),
        ({"platform": "aks", "gpu": {"type": "t4"}}, "No fast network is known for the t4 machines"),
        ({"platform": "gke", "gpu": {"count": 4, "type": "h200"}}, "whole machines, which have 8 GPUs"),
        ({"platform": "eks", "gpu": {"count": 2, "type": "h100"}}, "Set gpu.count to 1 or 8"),
        ({"platform": "onprem", "gpu": {"count": 0}}, "the run has none"),
        ({"platform": "gke", "groups": groups("h100", "h200")}, "different networks: gke-rdma and gke-tcpx"),
        ({"platform": "gke", "kueue": {"placement": "flavor"}}, "the queue chooses it"),
        ({**EFA, "backend": "gloo"}, "gloo may use TCP"),
        ({**EFA, "env": {"NCCL_NET": "Socket"}}, "spec.env.NCCL_NET: This lets NCCL use TCP"),
    ],
)
def test_a_network_that_cannot_be_had_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, network="fast", **spec)


def test_flex_start_equals_its_component(tmp_path, capsys):
    rendered = render(tmp_path, {"name": "train"}, platform="gke", flexStart=True)
    plain = Rendered(kustomize.build(write_overlay(tmp_path, "gke", components=["flex-start"])))

    assert rendered.without_hashes() == plain.without_hashes()
    assert rendered.selection[0]["cloud.google.com/gke-flex-start"] == ["true"]
    assert "one by one" in capsys.readouterr().err
    render(tmp_path, platform="gke", flexStart=True, kueue={})
    assert capsys.readouterr().err == ""
    assert "has no flex-start" in refusal(tmp_path, platform="eks", flexStart=True)
    assert "both spot and flex-start" in refusal(tmp_path, platform="gke", flexStart=True, spot=True)


@pytest.mark.parametrize(
    "spec", [{"gpu": {"count": 1, "type": "l4"}}, EFA | {"resources": {"limits": {"memory": "99Gi"}}}]
)
def test_a_network_changes_no_runs_memory(tmp_path, spec):
    usual, fast = (
        render(tmp_path, **{"platform": "eks", "network": each} | spec).container for each in ("pod", "fast")
    )
    assert [each["memory"] for each in fast["resources"].values()] == [
        each["memory"] for each in usual["resources"].values()
    ]
