"""`check` on a Helm chart, under the real Helm."""

import os

import pytest

from tests.checks.support import as_json, edited, findings_of, rules, run_check
from tests.function.runs import write_files
from tests.support import ROOT

JOB = edited(
    "job",
    ("completions: 4", "completions: {{ .Values.nodes }}"),
    ("parallelism: 4", "parallelism: {{ .Values.nodes }}"),
    ("image: pytorch/pytorch", "image: {{ .Values.image }}"),
)
CHART = {"chart/Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0\n", "chart/templates/job.yaml": JOB}


@pytest.mark.parametrize("version", [3, 4])
def test_a_chart_is_rendered_with_its_own_values(tmp_path, monkeypatch, version):
    monkeypatch.setenv("PATH", f"{ROOT / f'.tools/helm{version}/bin'}{os.pathsep}{os.environ['PATH']}")
    write_files(tmp_path, CHART | {"chart/values.yaml": "nodes: 3\nimage: a\n"})
    (finding,) = findings_of(tmp_path)
    assert (finding.rule, finding.severity) == ("nodes-mismatch", "error")
    assert finding.file == str(tmp_path / "chart/templates/job.yaml")
    assert "--nnodes=4" in JOB.splitlines()[finding.line - 1]
    assert run_check(tmp_path, "--set", "nodes=4").exit_code == 0

    write_files(tmp_path, {"chart/values.yaml": "nodes: 4\nimage:\n"})
    assert rules(findings_of(tmp_path)) == {"api-server-refuses?"}

    write_files(tmp_path, {"chart/templates/more.yaml": '{{ required "name a team" .Values.team }}'})
    (skipped,) = as_json(tmp_path)["skipped"]
    assert skipped["reason"] == "unrendered" and "name a team" in skipped["detail"]
    assert rules(findings_of(tmp_path / "chart")) == {"unreadable?"}
