"""torchgang.api, as a notebook uses it."""

import numpy as np
import pytest

from tests.function.runs import Rendered, run_program, write_files
from tests.support import ROOT
from torchgang import api

RUN = {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "metadata": {"name": "sweep"}, "spec": {"nodes": 3}}


def test_it_renders_what_the_command_does():
    path = ROOT / "examples/project/run.yaml"
    printed = run_program("torchgang", "render", path, "--set", "nodes=5", "--set", "params.lr=1e-05", text=True).stdout
    assert api.to_yaml(api.render(path, {"nodes": np.int64(5), "params.lr": 1e-5})) == printed


def test_a_mapping_finds_its_code_from_here_and_keeps_text_as_text(tmp_path, monkeypatch):
    write_files(tmp_path, {"src/train.py": ""})
    monkeypatch.chdir(tmp_path)
    run = RUN | {"spec": {"code": {"dir": "src"}, "env": {"A": "010"}}}

    rendered = Rendered(api.render(run, {"env.B": "[no: 🙂]"}))

    assert (rendered.sent, rendered.env["A"], rendered.env["B"]) == (["train.py"], "010", "[no: 🙂]")
    assert run["spec"]["env"] == {"A": "010"}


def test_faults_are_raised_with_their_fields():
    with pytest.raises(api.FindingsError) as raised:
        api.render(RUN, {"nodes": 0, "platfrom": "gke"})
    assert {each.field for each in raised.value.findings} == {"spec.nodes", "spec.platfrom"}
    with pytest.raises(api.InputError, match="cannot hold a set"):
        api.render(RUN, {"args": {1}})
    with pytest.raises(api.InputError, match="Did you mean nodes-mismatch"):
        api.check(RUN, ignore=["node-mismatch"])


def test_it_checks_paths_runs_and_objects():
    def rules(*sources, **options):
        return {finding.rule for finding in api.check(*sources, **options) if finding.severity == "error"}

    objects = Rendered(api.render(RUN))
    assert rules(objects) == rules(RUN, ROOT / "tests/checks/clean/job.yaml") == set()
    assert rules(RUN | {"spec": {"nodes": "many"}}) == {"run"}
    assert rules("absent.yaml") == {"unreadable"}
    objects.job["spec"]["ttlSecondsAfterFinished"] = 60
    assert rules(objects, gitops=True) == {"gitops-ttl"}
    assert rules(objects, gitops=True, ignore=["gitops-ttl"]) == set()
