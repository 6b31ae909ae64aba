"""The real kubeconform, on all that we ship and on objects with faults."""

import os
from copy import deepcopy

import pytest

from tests.function.runs import render, validate
from tests.function.test_schemas import WIDGET, built, components_of
from tests.lab import addons, upstream
from tests.support import PLATFORMS, ROOT
from torchgang.kube import manifests
from torchgang.programs import kustomize
from torchgang.render import render_path
from torchgang.schemas import crds, kubeconform

pytestmark = pytest.mark.ci
EXAMPLES = sorted(
    path.relative_to(ROOT).as_posix()
    for path in ROOT.glob("examples/**/*.yaml")
    if "kind: Run\n" in path.read_text() or "kind: Kustomization\n\n" in path.read_text()
)


@pytest.fixture
def validated(monkeypatch):
    """Puts kubeconform on the PATH, and lists the objects that it is asked about."""
    monkeypatch.setenv("PATH", f"{addons.program('kubeconform', 'kubeconform').parent}{os.pathsep}{os.environ['PATH']}")
    asked, original = [], kubeconform.validate

    def noting(program, cases):
        asked.extend(manifest for manifest, _ in cases)
        return original(program, cases)

    monkeypatch.setattr(kubeconform, "validate", noting)
    return asked


def release_for(objects):
    """Each release has its own API for native gangs."""
    releases = {
        "scheduling.k8s.io/v1alpha1": "1.35",
        "scheduling.k8s.io/v1alpha2": "1.36",
        "scheduling.k8s.io/v1beta1": "1.37",
    }
    return next((releases[each["apiVersion"]] for each in objects if each["apiVersion"] in releases), "1.34")


def assert_valid(objects, validated):
    assert validate(objects, release_for(objects)) == []
    assert validated[-len(objects) :] == objects


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_overlay_with_each_component(tmp_path, validated, platform):
    for component in (None, *components_of(platform)):
        assert_valid(built(tmp_path, platform, component), validated)


@pytest.mark.parametrize("directory", ["components/kueue/queue", "components/volcano/queue"])
def test_the_queues(validated, directory):
    assert_valid(kustomize.build(ROOT / directory), validated)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example(validated, example):
    assert_valid(render_path(ROOT / example), validated)


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/gitops/[af]*/*.yaml")), ids=lambda path: path.as_posix()[-18:]
)
def test_the_objects_of_flux_and_argo_cd(validated, tmp_path, monkeypatch, example):
    definitions = [*upstream.definitions("flux"), *upstream.definitions("argocd")]
    (tmp_path / "definitions.yaml").write_text(manifests.dump(definitions))
    monkeypatch.setenv(crds.DIRECTORY, str(tmp_path))

    assert_valid(manifests.load(example.read_bytes()), validated)


def test_its_findings_are_those_that_python_gives(tmp_path, request):
    job = deepcopy(render(tmp_path).job)
    job["spec"]["completions"] = "2"
    job["spec"]["template"]["spec"]["subDomain"] = "a"
    job_set = render(tmp_path, api="jobset")[-1]
    job_set["spec"]["replicatedJobs"][0]["replica"] = 1
    objects = [*render(tmp_path).of("Service"), job, job_set, WIDGET]
    without = validate(objects, "1.34")

    validated = request.getfixturevalue("validated")

    assert (validate(objects, "1.34"), len(without), validated) == (without, 4, objects[:-1])
