"""torchgang-helm on its own. tests/e2e/test_helm.py has it under Helm."""

import json

from tests.function.runs import render, run_program
from torchgang.kube import manifests

OTHER = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "parent-chart"}, "stringData": {"a": "y"}}


def post_render(pvcs=(), **spec):
    run = json.dumps({"apiVersion": manifests.API_VERSION, "kind": "Run", "metadata": {"name": "demo"}, "spec": spec})
    ours = {"apiVersion": manifests.API_VERSION, "kind": "PostRendererIsMissing", "run": run}
    return run_program("torchgang-helm", input=manifests.dump([OTHER, ours | {"othersClaims": list(pvcs)}]), text=True)


def test_the_values_give_the_runs_objects_and_others_pass_through(tmp_path):
    spec = {"platform": "eks", "nodes": 4, "env": {"A": "010"}}
    assert manifests.load(post_render(**spec).stdout) == [OTHER, *render(tmp_path, **spec)]


def test_a_pvc_that_is_not_the_releases_is_used_and_left_out():
    objects = manifests.load(post_render(pvcs=["torchgang-data"]).stdout)
    assert [each["metadata"]["name"] for each in objects if each["kind"] == "PersistentVolumeClaim"] == [
        "torchgang-output"
    ]


def test_a_wrong_value_names_its_field_and_nothing_is_applied():
    done = post_render(node=4)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "values: error: spec.node: There is no such field. Did you mean nodes?\n"
