"""The plain overlays: base/, overlays/, components/spot and finalize/."""

import ast
import functools
import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from scripts.trainer_files import trainer_files
from tests.support import PLATFORMS, ROOT, TOOLS, kustomize_build, put, volume_sources, write_overlay

KEEP_AWAY = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def build(directory):
    return list(yaml.load_all(kustomize_build(directory), yaml.CSafeLoader))


@functools.cache
def shipped_text(platform):
    return kustomize_build(ROOT / "overlays" / platform)


def shipped(platform):
    return list(yaml.load_all(shipped_text(platform), yaml.CSafeLoader))


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def env_of(job):
    return {each["name"]: each.get("value") for each in job["spec"]["template"]["spec"]["containers"][0]["env"]}


def project_files():
    ignored = {"__pycache__", "data", "output", "dist"}
    directories = [
        each for each in ROOT.iterdir() if each.is_dir() and each.name[0] != "." and each.name not in ignored
    ]
    return [
        file
        for directory in directories
        for file in directory.rglob("*")
        if file.is_file() and not ignored & {*file.relative_to(ROOT).parts}
    ]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_way_of_building_gives_the_same_bytes(platform):
    directory = ROOT / "overlays" / platform
    kubectl = subprocess.run([TOOLS / "kubectl", "kustomize", directory], capture_output=True, text=True, check=True)
    assert kustomize_build(directory) == kustomize_build(directory, "--enable-exec") == kubectl.stdout
    assert "kind: Job" in kubectl.stdout


@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_stable_apis_are_used(platform):
    versions = {each["apiVersion"] for each in shipped(platform)}
    assert versions == {"v1", "batch/v1", "networking.k8s.io/v1"}


def test_every_file_that_a_kustomization_names_exists():
    named = []
    for file in (file for file in project_files() if file.name == "kustomization.yaml"):
        content = yaml.safe_load(file.read_text())
        lists = [content.get(key, []) for key in ("resources", "components", "transformers", "configurations")]
        lists += [generator.get("files", []) for generator in content.get("configMapGenerator", ())]
        lists.append([patch["path"] for patch in content.get("patches", ()) if "path" in patch])
        named += [file.parent / entry for entries in lists for entry in entries if "\n" not in entry]
    assert len(named) > 50
    assert [path for path in named if not path.exists()] == []


def test_the_files_generated_from_the_trainer_are_current():
    stale = [path.name for path, content in trainer_files().items() if path.read_text() != content]
    assert stale == [], "run `make generate`"


def test_the_trainer_exists_once_and_that_copy_is_what_runs():
    source = (ROOT / "trainer/train.py").read_text()
    telling = {line.strip() for line in source.splitlines() if len(line.strip()) > 50}
    copies = [
        file.relative_to(ROOT).as_posix()
        for file in project_files()
        if len(telling & {line.strip() for line in file.read_text(errors="replace").splitlines()}) > 5
    ]
    assert copies == ["trainer/train.py"]
    mounted = [each["data"]["train.py"] for each in shipped("gke") if "train.py" in each.get("data", {})]
    assert mounted == [source]


def imports_of(files):
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def test_the_trainer_needs_only_what_the_official_image_has():
    files = [ROOT / "trainer/train.py", *ROOT.glob("trainer/classifier/*.py")]
    assert imports_of(files) - {file.stem for file in files} == {
        "torch",
        "numpy",
        "PIL",
        "torchgang_loop",
        "torchgang_runtime",
    }


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_pod_is_restricted_and_closed_to_others(platform):
    objects = shipped(platform)
    template = only(objects, "Job")["spec"]["template"]
    pod, container = template["spec"], template["spec"]["containers"][0]
    assert pod["automountServiceAccountToken"] is False
    assert pod["securityContext"]["runAsNonRoot"] is True
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert next(each for each in pod["volumes"] if each["name"] == "shm")["emptyDir"].keys() == {"medium", "sizeLimit"}
    own = {"matchLabels": {"torchgang.dev/revision": template["metadata"]["labels"]["torchgang.dev/revision"]}}
    assert only(objects, "NetworkPolicy")["spec"] == {
        "podSelector": own,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": own}]}],
    }


@pytest.mark.parametrize(
    ("platform", "storage_class", "size"),
    [("gke", "standard-rwx", "1Ti"), ("eks", "efs-sc", "20Gi"), ("aks", "azurefile-csi-premium", "100Gi")],
)
def test_pvcs_are_shared_storage_at_its_real_minimum(platform, storage_class, size):
    pvcs = [each["spec"] for each in shipped(platform) if each["kind"] == "PersistentVolumeClaim"]
    expected = {"storageClassName": storage_class, "accessModes": ["ReadWriteMany"]}
    assert pvcs == 2 * [expected | {"resources": {"requests": {"storage": size}}}]


@pytest.mark.parametrize(
    ("platform", "grace", "spot_labels", "gpu_label"),
    [
        ("gke", 15, ["cloud.google.com/gke-spot"], "cloud.google.com/gke-accelerator"),
        ("eks", 100, ["eks.amazonaws.com/capacityType", "karpenter.sh/capacity-type"], "kubernetes.io/arch"),
        ("eks-auto", 100, ["karpenter.sh/capacity-type"], "kubernetes.io/arch"),
        ("aks", 20, ["kubernetes.azure.com/priority", "kubernetes.azure.com/scalesetpriority"], "kubernetes.io/arch"),
    ],
)
def test_spot_keeps_the_gpu_selection_and_sets_the_grace_period(tmp_path, platform, grace, spot_labels, gpu_label):
    on_demand = only(shipped(platform), "Job")["spec"]["template"]
    job = only(build(write_overlay(tmp_path, platform, components=["spot"])), "Job")
    template = job["spec"]["template"]

    assert KEEP_AWAY.items() <= on_demand["metadata"]["annotations"].items()
    assert not KEEP_AWAY.keys() & template["metadata"]["annotations"].keys()
    assert template["spec"]["terminationGracePeriodSeconds"] == int(env_of(job)["TORCHGANG_GRACE_SECONDS"]) == grace
    assert template["spec"]["tolerations"][:-1] == on_demand["spec"]["tolerations"]
    required = template["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    keys = [[each["key"] for each in term["matchExpressions"]] for term in required["nodeSelectorTerms"]]
    assert keys == [[label, gpu_label] for label in spot_labels]


def test_a_users_overlay_keeps_every_name_and_size_in_step(tmp_path):
    overlay = write_overlay(
        tmp_path,
        "gke",
        patch=[put("/spec/parallelism", 8)],
        namePrefix="my-",
        namespace="ml",
        labels=[{"pairs": {"team": "vision"}, "includeSelectors": True}],
    )
    objects = build(overlay)
    job, service = only(objects, "Job"), only(objects, "Service")
    name, template = job["metadata"]["name"], job["spec"]["template"]

    assert re.fullmatch(r"my-train-\w{10}", name)
    assert service["metadata"]["name"] == template["spec"]["subdomain"] == name
    assert service["spec"]["selector"] == {"team": "vision", "torchgang.dev/revision": name}
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert template["metadata"]["labels"]["torchgang.dev/run"] == "my-train"
    assert job["spec"]["completions"] == job["spec"]["successPolicy"]["rules"][0]["succeededCount"] == 8
    assert env_of(job)["PET_NNODES"] == template["metadata"]["annotations"]["torchgang.dev/nodes"] == "8"
    sources = [each.get("configMap") or each.get("persistentVolumeClaim") for each in volume_sources(template["spec"])]
    mounted = {source.get("name") or source["claimName"] for source in filter(None, sources)}
    stored = {each["metadata"]["name"] for each in objects if each["kind"] in ("ConfigMap", "PersistentVolumeClaim")}
    assert mounted == stored
    assert {"torchgang-data", "torchgang-output"} < stored


@pytest.mark.parametrize(
    "edited",
    [
        "trainer/train.py",
        "trainer/launcher/main.py",
        "trainer/torchgang_gang/leader.py",
        "trainer/torchgang_workers/runner.py",
        "trainer/torchgang_checkpoint/storage.py",
        "trainer/torchgang_trainers/hooks.py",
        "trainer/torchgang_runtime/lease.py",
        "trainer/torchgang_loop/loop.py",
    ],
)
def test_a_change_of_any_shipped_file_is_a_new_job_wherever_the_package_lies(tmp_path, edited):
    for directory in ("base", "overlays", "finalize", "trainer"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    if edited == "trainer/train.py":
        assert kustomize_build(tmp_path / "overlays/gke") == shipped_text("gke")
    with (tmp_path / edited).open("a") as file:
        file.write("# edited\n")
    assert only(build(tmp_path / "overlays/gke"), "Job")["metadata"] != only(shipped("gke"), "Job")["metadata"]


def test_each_change_to_the_pod_or_the_params_is_a_new_job(tmp_path):
    changes = [
        {},
        {"params": {"lr": 0.2}},
        {"params": {"lr": 0.3}},
        {"images": [{"name": "pytorch/pytorch", "newTag": "other"}]},
        {"patch": [put("/spec/parallelism", 4)]},
        {"patch": [put("trainer/resources/limits/memory", "16Gi")]},
        {"labels": [{"pairs": {"team": "vision"}, "includeTemplates": True}]},
    ]
    names = {only(build(write_overlay(tmp_path, "gke", **change)), "Job")["metadata"]["name"] for change in changes}
    assert len(names) == len(changes)


def test_every_config_map_fits_a_client_side_apply():
    # The whole object goes, as JSON, into an annotation of at most 256 KiB.
    sizes = [len(json.dumps(each)) for each in shipped("gke") if each["kind"] == "ConfigMap"]
    assert 0 < max(sizes) < 200 * 1024
