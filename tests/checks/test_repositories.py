"""A whole repository: what is ours to judge, what is applied together, and what is said of the rest."""

import json
import os

import pytest

from tests.checks.support import CLEAN, as_json, edited, findings_of, rules, run_check
from tests.function.runs import HEADER, write_files
from torchgang import programs
from torchgang.checks import engine, schema
from torchgang.checks.inputs import files
from torchgang.checks.rule import Rule

FAULTY = edited("job", ("--nnodes=4", "--nnodes=5"))
SERVICE, JOB, *OTHERS = edited("job").split("---\n")
TEMPLATE = edited("job", ("completions: 4", "completions: ${N}"), ("parallelism: 4", "parallelism: $N"))
PATCH = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: train, namespace: lab}\nspec: {backoffLimit: 0}\n"
NOT_OURS = {
    "values.yaml": "not: [yaml",
    "kubeconfig.yaml": "apiVersion: v1\nkind: Config\n",
    "ksonnet.yaml": "apiVersion: 0.3.0\nkind: ksonnet.io/app\n",
    "web.yaml": "apiVersion: apps/v1beta1\nkind: Deployment\nmetadata: {name: a}\nspec: {image: a}\n",
    "crd.yaml": "apiVersion: apiextensions.k8s.io/v1beta1\nkind: CustomResourceDefinition\n",
    "e2e/01-assert.yaml": FAULTY,
    "more.yaml": PATCH,
    "chart/Chart.yaml": "apiVersion: v2\nname: a\n",
    "chart/templates/job.yaml": "{{- if .Values.on }}\napiVersion: batch/v1\nkind: Job\n{{- end }}\n",
    **{f"loop{n}.yaml.j2": "{% for a in b %}\napiVersion: v1\nkind: Pod\n{% endfor %}\n" for n in range(3)},
}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda contents: write_files(tmp_path, contents)


def test_what_is_not_ours_draws_nothing_and_is_counted_in_one_line(repository, monkeypatch):
    monkeypatch.setattr(programs, "find", lambda name: None)
    repository(NOT_OURS)
    result = run_check(".")
    assert (result.exit_code, result.stdout) == (0, "")
    _, closing = result.stderr.splitlines()
    for part in ("3 templates", "2 files with a patch", "1 file with no manifest", "1 Helm chart, as helm is not"):
        assert part in closing
    assert {"file": "more.yaml", "reason": "fragment", "detail": ""} in as_json(".")["skipped"]


def test_one_warning_in_many_files_does_not_hide_an_error(repository):
    repository({f"{n}/job.yaml": edited("job", ("exec torchrun", "torchrun")) for n in range(13)} | {"z.yaml": FAULTY})
    shown = run_check(".").stdout
    assert (shown.count("[sigterm-swallowed]"), shown.count("[nodes-mismatch]")) == (10, 1)
    assert shown.endswith("more warnings of sigterm-swallowed (3).\n") and len(as_json(".")["findings"]) == 14


def test_pods_in_a_kind_with_no_rules_are_counted():
    ray = "{apiVersion: ray.io/v1, kind: RayJob, metadata: {name: a}, spec: {head: {spec: {containers: []}}}}"
    assert "1 file with pods in a kind that has no rules" in run_check("-", stdin=ray).stderr


def test_large_data_is_counted_and_not_parsed(repository):
    event = '{"metadata": {"resourceVersion": "7"}, "involvedObject": {"apiVersion": "v1", "containers": []}}\n'
    words = json.dumps({f"apiVersion {n}": n for n in range(20_000)})
    repository({"events.json": event * 4000, "vocab.json": words, "job.yaml": "# A comment.\n" * 30_000 + FAULTY})
    report = as_json(".")
    assert [(each["file"], each["reason"]) for each in report["skipped"]] == [
        ("events.json", "data"),
        ("vocab.json", "data"),
    ]
    assert [each["rule"] for each in report["findings"]] == ["nodes-mismatch"]


def test_an_object_with_no_kind_is_counted():
    assert as_json("-", stdin=edited("job", ("kind: Job\n", "")))["skipped"][0]["reason"] == "fragment"


def test_empty_input_is_said_to_be_empty(repository):
    for result in (run_check("-", stdin=" \n"), run_check(".")):
        assert result.stderr.startswith("Nothing was checked: the input is empty.")
    assert "holds no whole manifest" in run_check("-", stdin="# only this\n").stderr


def test_another_object_is_an_error_only_if_it_is_named_or_a_workload_may_use_it(repository):
    typo = SERVICE.replace("clusterIP", "clusterIp")
    repository({"a/service.yaml": typo, "b/service.yaml": typo.replace("peers", "web"), "b/job.yaml": edited("tfjob")})
    assert [(each.file, each.severity) for each in findings_of(".")] == [
        ("a/service.yaml", "warning"),
        ("b/service.yaml", "error"),
    ]
    assert rules(findings_of("a/service.yaml")) == {"schema"}


def test_only_what_is_applied_beside_a_workload_proves_a_fault(repository):
    wrong = SERVICE.replace("job-name: train", "job-name: other")
    repository({"a/job.yaml": "---\n".join([JOB, *OTHERS]), "b/service.yaml": wrong})
    assert rules(findings_of(".")) == {"service-selects-no-pod?"}
    assert rules(findings_of("a/job.yaml", "b/service.yaml")) == {"service-selects-no-pod"}
    os.renames("b/service.yaml", "a/service.yaml")
    assert rules(findings_of(".")) == {"service-selects-no-pod"}
    repository({"a/service.yaml": f"{wrong}---\n{edited('tfjob')}"})
    assert rules(findings_of(".")) == {"service-selects-no-pod?"}


def test_a_base_has_only_warnings_and_its_overlay_the_errors(repository):
    larger = PATCH.replace("backoffLimit: 0", "completions: 5, parallelism: 5")
    base = {"k/base/all.yaml": FAULTY.replace("nominalQuota: 8", "nominalQuota: 80"), "k/a/size.yaml": larger}
    repository(base | {"k/base/kustomization.yaml": "resources: [all.yaml]"})
    repository({"k/a/kustomization.yaml": "resources: [../base]\npatches: [{path: size.yaml}]"})
    assert rules(findings_of(".")) == {"nodes-mismatch?"}
    repository({"k/b/kustomization.yaml": "resources: [../base]"})
    assert [(each.file, each.line, each.severity) for each in findings_of(".")] == [("k/base/all.yaml", 35, "error")]


def test_a_kustomization_that_does_not_build_is_an_error_only_if_it_is_named(repository):
    repository({"k/kustomization.yaml": "resources: [all.yaml, made-by-a-script.yaml]", "k/all.yaml": FAULTY})
    assert rules(findings_of(".")) == {"nodes-mismatch?"}
    assert [each["reason"] for each in as_json(".")["skipped"]] == ["unbuilt"]
    assert rules(findings_of("k")) == {"unreadable", "nodes-mismatch?"}


def test_a_template_gets_the_verdict_that_needs_no_size(repository):
    repository({"job.yaml-template": TEMPLATE.replace("head: train-0.peers", "head: train-0")})
    assert rules(findings_of(".")) == {"head-unresolvable"}
    assert rules(findings_of("job.yaml-template")) == {"head-unresolvable", "unrendered?"}


@pytest.mark.parametrize("size", ["{{ nodes }}", "{{ .Values.nodes | int }}", "{nodes}", "<nodes>"])
def test_other_placeholders_are_read_too(repository, size):
    repository({"job.yaml": TEMPLATE.replace("${N}", size).replace("$N", size).replace("per-node=2", "per-node=8")})
    assert rules(findings_of(".")) == {"processes-mismatch"}


def test_a_template_is_filled_only_when_asked(repository, monkeypatch):
    repository({"job.yaml": TEMPLATE})
    monkeypatch.setenv("N", "3")
    assert run_check(".").exit_code == 0
    assert "the Job has only 3" in run_check(".", "--env").stdout
    filled = as_json(".", "--env", "--set", "N=4")
    assert (filled["findings"], filled["skipped"]) == ([], [])
    assert "nothing in the input takes --set NODES." in run_check(".", "--set", "NODES=4").stderr


def test_set_changes_a_run(repository):
    repository({"run.yaml": HEADER})
    assert "Did you mean nodes?" in run_check("run.yaml", "--set", "node=2").stdout
    assert "[secret-in-env]" in run_check("run.yaml", "--set", "env.WANDB_API_KEY=0123abcd").stdout


@pytest.mark.parametrize("word", ["$TORCHGANG_OUTPUT_DIR", "$(TORCHGANG_OUTPUT_DIR)"])
def test_a_variable_in_a_runs_args_is_told_its_placeholder(repository, word):
    repository({"run.yaml": HEADER})
    assert "Write {{output_dir}}." in run_check("run.yaml", "--set", f"args=['--out={word}']").stdout
    assert run_check("run.yaml", "--set", "args=['--out={{output_dir}}']").stdout == ""


def test_a_terminal_escape_in_a_name_stays_text():
    shown = run_check("-", stdin=FAULTY.replace("  name: train", '  name: "a\\e]0;x\\a"')).stdout
    assert "Job/a\\x1b]0;x\\x07" in shown and shown.replace("\n", "").isprintable()


def test_a_script_that_cannot_be_followed_is_counted():
    assert as_json("-", stdin=edited("job", ("set -e", "if (")))["skipped"][0]["reason"] == "script"


@pytest.mark.parametrize("stage", ["reading", "rule", "schema"])
def test_a_failure_of_the_checker_is_told_and_spoils_no_other_file(repository, monkeypatch, stage):
    def failing(real):
        return lambda first, *rest, **more: 1 / 0 if "ring-0" in repr(first) else real(first, *rest, **more)

    if stage == "rule":
        monkeypatch.setattr(engine, "_OBJECT_RULES", [Rule("a", "", None, failing(lambda *_: ()))])
    else:
        holder, name = (files, "read_part") if stage == "reading" else (schema, "check_each")
        monkeypatch.setattr(holder, name, failing(getattr(holder, name)))
    repository({"a.yaml": (CLEAN / "statefulset.yaml").read_text(), "b.yaml": FAULTY})
    assert rules(findings_of(".")) == {"unreadable?", "nodes-mismatch"}
    assert [(each["file"], each["reason"]) for each in as_json(".")["skipped"]] == [("a.yaml", "failed")]
