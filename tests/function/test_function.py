"""torchgang-fn, under kustomize and on its own."""

import json

import pytest
import yaml

from tests.function.runs import (
    HEADER,
    Rendered,
    build,
    render,
    resource_list,
    run_program,
    with_function,
    write_files,
    write_run,
)
from tests.function.test_input import BOMB
from tests.support import put, volume_sources, write_overlay
from torchgang.errors import InputError
from torchgang.function import process
from torchgang.kube import manifests
from torchgang.render import render_path

SPEC = {"nodes": 3, "gpu": {"count": 2, "type": "h100"}, "spot": True, "code": {"dir": "src"}, "params": {"lr": 1e-5}}
LISTED = HEADER.replace(
    "{name: demo}", "{name: demo, annotations: {config.kubernetes.io/function: 'exec: {path: torchgang-fn}'}}"
)


def by_name(objects):
    return sorted(objects, key=lambda manifest: (manifest["kind"], manifest["metadata"]["name"]))


def items_of(output):
    return Rendered(manifests.load(output)[0]["items"])


def test_kustomize_and_the_cli_give_the_same_objects(tmp_path, src):
    text = ["$(A) $$ ${B}", "no", "010", "1e3", "y", " a\nb\n\n", "é", ""]
    rendered = render(tmp_path, {"namespace": "a"}, platform="eks", kueue={}, args=text, env={"A": "on"}, **SPEC)

    assert by_name(build(with_function(tmp_path, "eks"))) == by_name(rendered)


def test_the_users_prefix_namespace_labels_image_and_patches_hold(tmp_path):
    write_run(tmp_path, {"namespace": "overruled"}, gpu={"count": 4}, nativeGang={"kubernetesVersion": "1.36"})
    patch = [put("/spec/parallelism", 5), put("trainer/resources/limits/memory", "99Gi")]
    fields = {"namePrefix": "training-", "nameSuffix": "-v2", "namespace": "team", "labels": [{"pairs": {"a": "b"}}]}
    images = [{"name": "pytorch/pytorch", "newTag": "mine"}]

    built = build(with_function(tmp_path, "gke", patch=patch, params={"epochs": 7}, images=images, **fields))

    assert built.revision.startswith("training-demo-v2-")
    assert {built.pod["subdomain"], *(each["metadata"]["name"] for each in built.role("gang"))} == {built.revision}
    assert {(each["metadata"]["namespace"], each["metadata"]["labels"]["a"]) for each in built} == {("team", "b")}
    assert (built.job["spec"]["completions"], built.env["PET_NNODES"], built.params["epochs"]) == (5, "5", "7")
    assert built.of("PodGroup")[0]["spec"]["schedulingPolicy"]["gang"]["minCount"] == 5
    assert built.container["resources"]["limits"]["memory"] == "99Gi"
    assert built.env["TORCHGANG_IMAGE"] == "pytorch/pytorch:mine"
    names = {each["metadata"]["name"] for each in built}
    used = [volume.get("configMap", volume.get("persistentVolumeClaim")) for volume in volume_sources(built.pod)]
    assert {"torchgang-data", "torchgang-output"} < {next(iter(each.values())) for each in used if each} < names


def test_a_prefix_added_after_the_function_still_leaves_the_pods_their_dns(tmp_path):
    write_run(tmp_path / "inner")
    with_function(tmp_path / "inner", "local")
    write_files(tmp_path, {"kustomization.yaml": "namePrefix: outer-\nresources: [inner]"})

    built = build(tmp_path)

    (service,) = built.of("Service")
    label = built.job["spec"]["template"]["metadata"]["labels"][manifests.REVISION]
    assert built.revision.startswith("outer-demo-")
    assert {
        built.pod["subdomain"],
        service["metadata"]["name"],
        service["spec"]["selector"][manifests.REVISION],
        label,
    } == {built.revision}


def test_a_generated_secret_is_part_of_the_revision(tmp_path):
    def with_secret(value):
        write_run(tmp_path, {"namespace": "a"}, envFrom=[{"secretRef": {"name": "keys"}}])
        generator = [{"name": "keys", "literals": [f"KEY={value}"]}]
        return build(with_function(tmp_path, "local", namePrefix="p-", secretGenerator=generator))

    old, new = with_secret(1), with_secret(2)

    assert new.container["envFrom"] == [{"secretRef": {"name": new.of("Secret")[0]["metadata"]["name"]}}]
    assert (old.experiment == new.experiment, old.revision == new.revision) == (True, False)


def test_code_that_the_kustomization_brings_counts_as_the_users(tmp_path):
    def with_script(text):
        write_files(tmp_path, {"train.py": text})
        write_run(tmp_path)
        generator = [{"name": "code", "behavior": "merge", "files": ["train.py"]}]
        return build(with_function(tmp_path, "local", configMapGenerator=generator))

    assert with_script("one").experiment != with_script("two").experiment


def test_under_kustomize_the_file_itself_is_read(tmp_path):
    write_files(
        tmp_path,
        {"runs/a.yaml": f"{LISTED}spec:\n  code: {{dir: src}}\n  env: {{A: 010, B: 1.10}}", "runs/src/train.py": ""},
    )
    with_function(tmp_path, "local")
    (tmp_path / "kustomization.yaml").write_text(
        (tmp_path / "kustomization.yaml").read_text().replace("run.yaml", "runs/a.yaml")
    )

    built = Rendered(render_path(tmp_path, ["nodes=7"]))

    assert (built.env["A"], built.env["B"], built.env["PET_NNODES"], built.sent) == ("010", "1.10", "7", ["train.py"])


def test_a_fault_fails_the_build_and_is_shown_with_its_line(tmp_path):
    write_files(tmp_path, {"run.yaml": f"{LISTED}spec:\n  platform: eks\n  nodse: 2\n"})

    done = run_program("kustomize", "build", "--enable-alpha-plugins", "--enable-exec", with_function(tmp_path, "gke"))

    assert (done.returncode, done.stdout) == (1, b"")
    assert b"run.yaml:5: error: spec.platform: The kustomization lists the overlay gke." in done.stderr
    assert b"run.yaml:6: error: spec.nodse: There is no such field. Did you mean nodes?" in done.stderr


def test_two_runs_in_one_kustomization_are_refused(tmp_path):
    first, _ = process(resource_list([]))

    _, (finding,) = process(first.replace('"demo"', '"other"', 1).encode())

    assert "already belong to the Run demo" in finding.message


def test_its_own_output_comes_back_unchanged(tmp_path, src, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, _ = process(resource_list([], platform="aks", volcano={}, **SPEC))
    applied = [item for item in items_of(first) if not manifests.is_local(item)]

    assert process(first.encode()) == (first, [])
    assert items_of(process(resource_list(applied, platform="aks", volcano={}, **SPEC))[0]) == applied


def test_comments_notes_and_other_objects_are_kept(tmp_path):
    other = """\
# Not ours.
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {name: 'train'}  # the same kind and name
  spec:
    mode: 0644
    switch: no
    list: &shared [a, "b"]
    again: *shared
"""
    ours = Rendered(items_of(process(resource_list([]))[0]))
    notes = {"internal.config.kubernetes.io/path": "job.yaml", "internal.config.kubernetes.io/index": "0"}
    ours.job["metadata"]["annotations"] = notes
    text = manifests.dump([list(ours)]).replace("parallelism: 2\n", "parallelism: 2 # the size\n")
    text = text.replace("restartPolicy: Never\n", "restartPolicy: Never # ours\n")
    config = f"functionConfig: {json.dumps(yaml.safe_load(HEADER) | {'spec': {'nodes': 3}})}\n"

    output, findings = process(f"kind: ResourceList\nitems:\n{other}{text}{config}".encode())

    assert findings == []
    for kept in (other, "parallelism: 3 # the size\n", "restartPolicy: Never # ours\n"):
        assert kept in output
    assert next(filter(manifests.is_workload, items_of(output)))["metadata"]["annotations"] == notes


LONG = "def f():\n\n    return 1  \n \n\t# no comment: é\n" * 20 + "0" * 64 + "\nend"


@pytest.mark.parametrize("header", ["|", "|-", "|+", "&shared |", "|2", "| # a comment", "\n          |"])
@pytest.mark.parametrize("text", [LONG, f"{LONG}\n\n", f"a\n{'b' * 600}", "b" * 600, f"\n{LONG}"], ids=len)
@pytest.mark.parametrize(("before", "line_end"), [("", "\n"), ("", "\r\n"), ("# a\u2028# b\n", "\n")])
def test_a_long_block_of_text_comes_back_the_same(header, text, before, line_end):
    block = "".join(f"          {line}\n" if line else "\n" for line in text.split("\n"))
    item = f"  - kind: ConfigMap\n    metadata: {{name: a}}\n    data:\n        a: {header}\n{block}        b: c\n"
    content = f"kind: ResourceList\n{before}items:\n{item}".replace("\n", line_end).encode()
    assert items_of(process(content)[0]) == items_of(content)


def test_an_error_is_a_result_and_leaves_the_items_alone():
    items = [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}]

    done = run_program("torchgang-fn", input=resource_list(items, nodes=0))

    (output,) = manifests.load(done.stdout)
    assert (done.returncode, output["kind"], output["items"]) == (1, "ResourceList", items)
    assert output["results"] == [
        {
            "message": "0 is too small. Use 1 or more.",
            "severity": "error",
            "resourceRef": {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "name": "demo"},
            "field": {"path": "spec.nodes"},
        }
    ]
    assert done.stderr == b"functionConfig: error: spec.nodes: 0 is too small. Use 1 or more.\n"


def test_a_warning_is_a_result_and_no_failure():
    done = run_program("torchgang-fn", input=resource_list([], kueue={}, suspend=True))

    assert (done.returncode, [each["severity"] for each in manifests.load(done.stdout)[0]["results"]]) == (
        0,
        ["warning"],
    )
    assert b"warning: spec.suspend" in done.stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "not a ResourceList"),
        (HEADER, "not a ResourceList"),
        ("kind: ResourceList\nitems: [a]", "not a ResourceList"),
        ("kind: ResourceList\nitems: []", "has no functionConfig"),
        ("a: [", "not one YAML document"),
        ("a: 1\n---\nb: 2", "not one YAML document"),
        (BOMB, "aliases expand"),
        ("a: &a [*a]", "aliases expand"),
        ("- " * 100_000, "levels deep"),
    ],
    ids=range(9),
)
def test_what_is_no_resource_list_is_refused(content, said):
    (finding,) = process(content.encode())[1]

    assert said in finding.message


def test_set_on_a_plain_overlay_makes_a_run_of_it(tmp_path):
    built = Rendered(
        render_path(write_overlay(tmp_path, "local", namePrefix="a-"), ["nodes=3", "params.lr=1", "spot=true"])
    )

    assert built.revision.startswith("a-train-")
    assert (built.env["TORCHGANG_GRACE_SECONDS"], built.of("Platform")) == ("30", [])
    assert (built.env["PET_NNODES"], built.params) == ("3", {"dataset": "cifar10", "device": "cpu", "lr": "1"})
    with pytest.raises(InputError, match="Did you mean nodes"):
        render_path(tmp_path, ["node=3"])
