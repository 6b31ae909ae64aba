"""What keeps a sync from restarting, repeating or destroying a run. tests/controllers has the real tools."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.function.runs import render, run_program, write_files
from tests.support import PLATFORMS, ROOT, kustomize_build
from torchgang import api
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of
from torchgang.programs import kustomize

EXAMPLES = ROOT / "examples/gitops"
SUBSTITUTE = "kustomize.toolkit.fluxcd.io/substitute"
KEPT = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
    "helm.sh/resource-policy": "keep",
}


def read(path):
    return yaml.safe_load((EXAMPLES / path).read_text())


def assert_safe_to_sync(objects):
    for manifest in objects:
        notes = annotations_of(manifest)
        orders = {key: value for key, value in notes.items() if any(t in key for t in ("argo", "flux", "helm"))}
        # So no Force, no Replace and no hook, and no wave that would wait for a PVC.
        expected = {"PersistentVolumeClaim": KEPT, "TrainingRuntime": {manifests.SYNC_WAVE: "-1"}}
        assert orders.items() - {(SUBSTITUTE, "disabled")} == expected.get(manifest["kind"], {}).items()
        text = json.dumps(manifest)
        assert SUBSTITUTE in notes or ("${" not in text and "$$" not in text)
        assert '"ttlSecondsAfterFinished"' not in text
        assert not manifest.get("spec", {}).get("suspend")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_overlay_is_safe_to_sync(platform):
    assert_safe_to_sync(kustomize.build(ROOT / "overlays" / platform))


@pytest.mark.parametrize("groups", [None, [{"name": "a"}, {"name": "b"}]], ids=["nodes", "groups"])
@pytest.mark.parametrize("workload_api", ["job", "jobset", "volcanojob", "trainjob"])
def test_every_api_is_safe_to_sync_with_dollars_everywhere(tmp_path, workload_api, groups):
    write_files(tmp_path, {"src/train.py": 'print(f"${1:.2f}")'})
    dollars = {"args": ["${A}"], "env": {"B": "${B:-1}"}, "params": {"c": "$$"}, "code": {"dir": "src"}}
    queue = {"volcano": {}} if workload_api == "volcanojob" or groups else {"kueue": {}}
    assert_safe_to_sync(render(tmp_path, platform="gke", api=workload_api, groups=groups, **dollars, **queue))


def test_each_example_syncs_a_source_that_builds_into_its_namespace(tmp_path):
    shutil.copytree(EXAMPLES / "run", tmp_path / "examples/gitops/run")
    instruction = (EXAMPLES / "run/run.yaml").read_text().splitlines()[1].removeprefix("#").split()
    assert run_program(*instruction, cwd=tmp_path).returncode == 0
    plugin = yaml.safe_load((ROOT / "images/argocd-plugin.yaml").read_text())
    generate = [*plugin["spec"]["generate"]["command"], *plugin["spec"]["generate"]["args"]]

    argo_overlay, argo_run = (read(f"argocd/{name}.yaml")["spec"] for name in ("overlay", "run"))
    plain = kustomize.build(ROOT / argo_overlay["source"]["path"])
    from_sidecar = manifests.load(run_program(*generate, cwd=ROOT / argo_run["source"]["path"]).stdout)
    rendered = (tmp_path / read("flux/run.yaml")["spec"]["path"]).iterdir()
    from_directory = [each for file in rendered for each in manifests.load(file.read_bytes())]

    assert argo_run["source"]["plugin"] == plugin["metadata"]
    assert read("flux/overlay.yaml")["spec"]["path"] == argo_overlay["source"]["path"]
    assert sorted(map(json.dumps, from_directory)) == sorted(map(json.dumps, from_sidecar))
    for objects, application in ((plain, argo_overlay), (from_sidecar, argo_run)):
        assert {each["metadata"]["namespace"] for each in objects} == {application["destination"]["namespace"]}
        assert api.check(objects, gitops=True) == []


def test_the_sidecar_builds_no_kustomization(tmp_path):
    write_files(tmp_path, {"run.yaml/kustomization.yaml": "namePrefix: a"})
    generate = yaml.safe_load((ROOT / "images/argocd-plugin.yaml").read_text())["spec"]["generate"]
    done = subprocess.run([*generate["command"], *generate["args"]], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "The Application's path holds no file run.yaml.\n")


@pytest.fixture(scope="module")
def argo_install(tmp_path_factory):
    """The two objects of Argo CD's own install that setup/ patches, after it has."""
    directory = tmp_path_factory.mktemp("argocd")
    shutil.copytree(EXAMPLES / "argocd/setup", directory / "setup")
    labels = {"app": "repo-server"}
    pod = {"containers": [{"name": "argocd-repo-server"}], "volumes": [{"name": "var-files"}, {"name": "plugins"}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    install = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "argocd-repo-server"}, "spec": spec},
    ]
    kustomization = "{resources: [install.yaml], components: [setup]}"
    write_files(directory, {"install.yaml": manifests.dump(install), "kustomization.yaml": kustomization})
    return manifests.load(kustomize_build(directory))


def test_the_sidecar_joins_the_repo_server_with_every_volume_that_it_mounts(argo_install):
    pod = argo_install[1]["spec"]["template"]["spec"]
    sidecar = next(each for each in pod["containers"] if each["name"] == "torchgang")
    assert len(pod["containers"]) == 2
    assert {mount["name"] for mount in sidecar["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}
    assert api.check(argo_install) == []
