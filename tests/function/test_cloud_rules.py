"""Every variant of a cloud's run, against what that cloud demands of a pod: its overlay's rules.yaml."""

import pytest

from tests.function.runs import render
from tests.support import ROOT
from torchgang import package
from torchgang.kube.node_matching import terms_of
from torchgang.kube.resources import gpus_of, pod_requests
from torchgang.run.platform import read_platform

CLOUDS = sorted(path.parent.name for path in ROOT.glob("overlays/*/rules.yaml"))


def variants(platform):
    facts = read_platform(package.platform_file(platform))
    types = [name for vendor in facts.gpu_types.values() for name in vendor.values]
    shapes = [{}, {"gpu": {"count": 0}}, {"framework": "mpi", "command": ["true"]}]
    shapes += [{"gpu": {"type": name}, "image": "mine"} for name in types]
    shapes.append({"storage": {"output": {"bucket": f"{facts.bucket.scheme}://results"}}})
    for network in facts.fast_networks:
        machines = {network.machines.key: network.machines.values}
        shapes.append({"network": "fast", "gpu": {"count": network.gpus}, "nodeSelector": machines})
    capacities = [{}, {"spot": True}] + [{"flexStart": True}] * bool(facts.flex_start)
    return [shape | capacity for shape in shapes for capacity in capacities]


def breaches(pod, rules, *, wants_spot):
    containers, terms = pod["containers"] + pod.get("initContainers", []), terms_of(pod)
    has_gpus, requests = any(map(gpus_of, containers)), pod_requests(pod)
    labels = [{each["key"] for each in term} for term in terms]
    known = set(rules["knownLabels"])
    added = [name for each in containers for name in each["securityContext"]["capabilities"].get("add", ())]
    tolerated = [each["key"] for each in pod.get("tolerations", ())]
    no_spot = {"key": rules.get("spotUnlessExcluded"), "operator": "NotIn", "values": ["spot"]}
    broken = {
        "knownLabels": not any(each <= known for each in labels)
        or set().union(*labels) - known - set(rules.get("otherLabels", ())),
        "mostValues": any(len(each["values"]) > rules.get("mostValues", 0) for term in terms for each in term),
        "gpuPodsSelect": any((rules.get("gpuPodsSelect") in each) != has_gpus for each in labels),
        "onlyGpuPodsTolerate": not has_gpus and set(tolerated) & set(rules.get("onlyGpuPodsTolerate", ())),
        "mustRequest": set(rules.get("mustRequest", ())) - set(requests),
        "refusedCapabilities": set(added) & set(rules.get("refusedCapabilities", ())),
        "knownResources": set(requests) - set(rules.get("knownResources", ())),
        "spotUnlessExcluded": any((no_spot in term) == wants_spot for term in terms),
    }
    return [rule for rule in rules if rule != "otherLabels" and broken[rule]]


@pytest.mark.parametrize("platform", CLOUDS)
def test_every_variant_keeps_to_its_clouds_rules(tmp_path, platform):
    rules = package.platform_file(platform, "rules.yaml")
    for spec in variants(platform):
        for job in render(tmp_path, platform=platform, **spec).of("Job"):
            assert breaches(job["spec"]["template"]["spec"], rules, wants_spot="spot" in spec) == [], spec


@pytest.mark.parametrize(
    ("cloud", "spec", "rule"),
    [
        ("eks-auto", {"platform": "eks", "spot": True}, "knownLabels"),
        ("aks", {"platform": "aks", "nodeSelector": {"kubernetes.azure.com/accelerator": "nvidia"}}, "knownLabels"),
        ("eks", {"platform": "eks", "resources": {"limits": {"hugepages-2Mi": "5Gi"}}}, "knownResources"),
        ("eks", {"platform": "onprem"}, "spotUnlessExcluded"),
        ("gke", {"platform": "gke", "nodeSelector": {"cloud.google.com/gke-accelerator": ["a", "b"]}}, "mostValues"),
        ("gke", {"platform": "gke", "gpu": {"count": 0}, "tolerations": [{"key": "nvidia.com/gpu"}]}, "onlyGpu"),
    ],
)
def test_the_rules_catch_what_the_clouds_refuse(tmp_path, cloud, spec, rule):
    rules = package.platform_file(cloud, "rules.yaml")
    (found,) = breaches(render(tmp_path, **spec).pod, rules, wants_spot="spot" in spec)
    assert found.startswith(rule)
