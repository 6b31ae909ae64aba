"""The schema check, and everything that we ship put through it."""

import functools
import hashlib
import http.server
import json
import shutil
import threading
from copy import deepcopy

import pytest

from tests.function.runs import render, validate, write_files
from tests.support import PLATFORMS, ROOT, write_overlay
from torchgang import package
from torchgang.errors import InputError
from torchgang.programs import kustomize
from torchgang.schemas import catalog, crds, kubeconform

RELEASES = [f"1.{minor}" for minor in range(31, 38)]
COMPONENTS = sorted(
    path.parent.relative_to(ROOT / "components").as_posix()
    for path in ROOT.glob("components/**/kustomization.yaml")
    if "kind: Component" in path.read_text()
)
# These read facts that only some platforms have.
ONLY_ON = {"flex-start": "gke", "network/gke": "gke", "network/efa": "eks", "network/aks": "aks", "network/": "onprem"}
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
WIDGET_SPEC = {"properties": {"format": {"type": "integer"}, "free": {"x-kubernetes-preserve-unknown-fields": True}}}
WIDGET_CRD = json.dumps(
    {
        "kind": "CustomResourceDefinition",
        "spec": {
            "group": "example.com",
            "names": {"kind": "Widget"},
            "versions": [
                {"name": "v1", "served": True, "schema": {"openAPIV3Schema": {"properties": {"spec": WIDGET_SPEC}}}}
            ],
        },
    }
).encode()


def components_of(platform):
    """One that does the same on all platforms is built on one of them."""

    def home(number, component):
        files = (ROOT / "components" / component).glob("*.yaml")
        reads_facts = any("kind: Platform" in file.read_text() for file in files)
        anywhere = platform if reads_facts else PLATFORMS[number % len(PLATFORMS)]
        return next((home for start, home in ONLY_ON.items() if component.startswith(start)), anywhere)

    return [each for number, each in enumerate(COMPONENTS) if home(number, each) == platform]


def built(directory, platform, component):
    return kustomize.build(
        write_overlay(directory, platform, components=[component]) if component else package.overlay(platform)
    )


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_overlay_and_every_component_passes_every_release(tmp_path, platform):
    # Most objects are the same under most components.
    distinct = {release: {} for release in RELEASES}
    for component in (None, *components_of(platform)):
        objects = {json.dumps(each): each for each in built(tmp_path, platform, component)}
        for release in [component[-4:]] if component and component.startswith("native-gang") else RELEASES:
            distinct[release] |= objects

    for release, objects in distinct.items():
        assert validate(list(objects.values()), release) == []


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
def test_the_queues_pass_their_real_crds_which_are_strict(real_crds, scheduler):
    objects = kustomize.build(ROOT / "components" / scheduler / "queue")
    assert validate(objects, "1.34") == []

    queue = next(manifest for manifest in objects if manifest["kind"] in ("Queue", "ClusterQueue"))
    queue["spec"]["wieght"] = 1
    assert [(each.severity, each.field) for each in validate(objects, "1.34")] == [("error", "spec.wieght")]


def test_the_pins_are_those_of_the_real_crds(real_crds):
    present = {hashlib.sha256(path.read_bytes()).hexdigest() for path in crds.directory().rglob("*.yaml")}

    assert {pin.sha256 for pin in crds.pins()} <= present
    assert [crds.find(pin.group, pin.kind) is not None for pin in crds.pins()[:3]] == [True] * 3


@pytest.fixture
def wrong_job(tmp_path):
    job = deepcopy(render(tmp_path).job)
    job["spec"]["completions"] = "2"
    job["spec"]["template"]["spec"]["subDomain"] = "a"
    return job


def test_a_wrong_type_and_a_misspelt_field_are_found(wrong_job):
    assert [(each.resource[:9], each.field, each.fix) for each in validate([wrong_job], "v1.34.3")] == [
        ("Job/demo-", "spec.completions", "Give a value of type integer."),
        ("Job/demo-", "spec.template.spec.subDomain", "Did you mean subdomain?"),
    ]


def test_a_kind_without_a_schema_is_reported(tmp_path):
    gang = render(tmp_path, nativeGang={"kubernetesVersion": "1.37"}).of("PodGroup")

    assert [each.rule for each in validate([WIDGET, *gang, {}], "1.36")] == ["no-schema"] * 3
    with pytest.raises(InputError, match=r"no schemas for Kubernetes 1\.99"):
        validate([WIDGET], "1.99")


def test_anyones_crd_can_be_put_in_the_directory(tmp_path, monkeypatch):
    write_files(tmp_path, {"deep/widget.yaml": WIDGET_CRD})
    monkeypatch.setenv(crds.DIRECTORY, str(tmp_path))
    good = WIDGET | {"spec": {"format": 1, "free": {"anything": 1}}}
    bad = WIDGET | {"spec": {"format": "x"}, "metadata": {"name": "w", "lables": {}}}

    found = validate([good, bad, WIDGET | {"apiVersion": "example.com/v2"}], "1.34")

    assert [each.field or each.fix for each in found] == ["metadata.lables", "spec.format", "Use v1."]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The directory that a server on loopback offers in place of the real host, with one pinned CRD."""
    write_files(tmp_path / "site", {"widget.yaml": WIDGET_CRD})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        pin = crds.Pin("example.com", "Widget", "widget.yaml", hashlib.sha256(WIDGET_CRD).hexdigest())
        monkeypatch.setattr(crds, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(crds, "pins", lambda: [pin])
        monkeypatch.setattr(crds, "cache_directory", lambda: tmp_path / "cache")
        monkeypatch.delenv(crds.DIRECTORY, raising=False)
        monkeypatch.setenv("no_proxy", "*")
        catalog._lookup.cache_clear()
        yield tmp_path / "site"
        server.shutdown()
    catalog._lookup.cache_clear()


def test_a_crd_is_downloaded_once(served):
    assert validate([WIDGET], "1.34") == []

    (served / "widget.yaml").unlink()
    assert validate([WIDGET], "1.33") == []


def test_a_download_with_another_checksum_is_neither_used_nor_kept(served):
    (served / "widget.yaml").write_bytes(WIDGET_CRD + b" ")

    (finding,) = validate([WIDGET], "1.34")

    assert "does not have its pinned checksum" in finding.message
    assert not crds.cache_directory().exists()


def test_a_program_that_gives_no_verdict_passes_nothing(tmp_path, monkeypatch, wrong_job):
    (tmp_path / "kubeconform").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match="gave no verdict"):
        validate([wrong_job], "1.34")
    assert kubeconform.complaints({"status": "statusError", "msg": "could not find schema for Queue"}) != {}
