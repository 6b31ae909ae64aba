import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scripts.rules_page import rules_page
from tests.checks.support import CLEAN, as_json, directory_from, edited, findings_in, findings_of, rules, run_check
from tests.support import ROOT, put, write_overlay
from torchgang.checks.engine import check_objects
from torchgang.checks.inputs.bundle import Omission
from torchgang.schemas import crds

FAULTY = edited("job", ("--nnodes=4", "--nnodes=5"))
OBJECTS = list(yaml.safe_load_all(FAULTY))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "content",
    [
        FAULTY.replace("\n", "\r\n").encode("utf-8-sig"),
        FAULTY.encode("utf-16"),
        f"%YAML 1.1\n---\n---\n# nothing\n---\n{FAULTY}...\n---\njust text\n---\n- 1\n---\nkind: Thing\napiVersion: "
        "a.b/v1\n",
        yaml.safe_dump(LIST),
        json.dumps(LIST, indent="\t"),
        json.dumps([*OBJECTS, {"note": "\N{ROCKET}"}]),
        "\n".join(map(json.dumps, OBJECTS)),
    ],
    ids=["Notepad", "PowerShell", "strangers", "List", "JSON", "array", "JSON lines"],
)
def test_the_same_objects_in_any_form_give_the_same_finding(tmp_path, content):
    assert [finding.rule for finding in findings_in(tmp_path, content)] == ["nodes-mismatch"]


@pytest.mark.parametrize(
    ("spoilt", "rule"),
    [
        ("{{- if .Values.on }}\nkind: Job\nname: {{ .Release.Name }}\n{{- end }}\n", "unrendered?"),
        ("apiVersion: v1\nkind: Service\nmetadata:\n  name: {{ name }}\n", "unrendered?"),
        ("a: [1\n", "unreadable"),
        ("a: !!python/name:os.system\n", "unreadable"),
        ("a: &a [*a]\n", "unreadable"),
        ("[" * 100_000 + "\n", "unreadable"),
        (BOMB, "unreadable"),
        (f"a: [{'1,' * 500_001}]\n", "unreadable"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]\n", "unreadable"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}\n", "unreadable"),
    ],
    ids=["Helm", "Jinja", "typo", "tag", "loop", "depth", "aliases", "bulk", "aliased text", "aliased depth"],
)
def test_one_spoilt_document_spoils_no_other(tmp_path, spoilt, rule):
    assert rules(findings_in(tmp_path, f"{spoilt}---\n{FAULTY}")) == {rule, "nodes-mismatch"}


@pytest.mark.parametrize(
    "edit",
    [
        ("          env:\n", "          env:\n            - {name: RANGE, value: 1:4}\n"),
        ("configMap: {name: settings}}", "configMap: {name: settings, defaultMode: 0o755}}"),
        ("completions: 4", "completions: 4.0"),
    ],
)
def test_numbers_are_read_as_kubectl_reads_them(tmp_path, edit):
    assert findings_in(tmp_path, edited("job", edit)) == []


@pytest.mark.parametrize(
    ("content", "fix"),
    [("```yaml\nkind: Job\n```\n", "lines of ```"), ("kind:\xa0Job\nspec: {}\n", "no-break"), ("a:\n\tb: 1\n", "tabs")],
)
def test_text_from_a_web_page_is_told_what_spoilt_it(tmp_path, content, fix):
    (finding,) = findings_in(tmp_path, content)
    assert fix in finding.fix


def test_the_command_gives_json_text_and_an_exit_status(tmp_path):
    (finding,) = as_json("-", stdin=FAULTY)["findings"]
    assert finding | {"message": "", "fix": ""} == {
        **{"rule": "nodes-mismatch", "severity": "error", "file": "<stdin>", "line": 35, "message": "", "fix": ""},
        **{"resource": "Job/train", "field": "spec.template.spec.containers[0].args[0]"},
    }
    shown = run_check("-", stdin=FAULTY)
    assert (shown.exit_code, shown.stdout[:35]) == (1, "<stdin>:35: error [nodes-mismatch] ")
    assert run_check("-", "--ignore", "nodes-mismatch", stdin=FAULTY).exit_code == 0
    assert run_check("-", stdin=edited("job", ("exec torchrun", "torchrun"))).exit_code == 0
    assert run_check("-", "--gitops", stdin=edited("job", ("backoffLimit", "ttlSecondsAfterFinished"))).exit_code == 1
    assert "Did you mean nodes-mismatch?" in run_check("-", "--ignore", "node-mismatch").stderr
    assert "No such file" in run_check(tmp_path / "absent").stdout


def test_a_directory_is_one_set_of_objects_and_its_other_files_are_passed_over(tmp_path):
    for number, text in enumerate(edited("job", ("  clusterIP: None\n", "")).split("---")):
        (tmp_path / f"{number}.YML").write_text(text)
    (tmp_path / "values.yaml").write_text("not: [yaml")
    (tmp_path / "._0.yaml").write_bytes(b"\0\5\26\7apiVersion:")
    (finding,) = findings_of(tmp_path, tmp_path / "0.YML")
    assert (finding.rule, finding.file) == ("no-headless-service", str(tmp_path / "0.YML"))


def test_a_kustomization_is_built_and_findings_point_into_its_files(tmp_path):
    (tmp_path / "all.yaml").write_text(edited("job"))
    (tmp_path / "kustomization.yaml").write_text("resources: [all.yaml]\nnamePrefix: ann-\n")
    findings = findings_of(tmp_path)
    assert rules(findings) == {"head-unresolvable"}
    assert findings[0].file == str(tmp_path / "all.yaml") and findings[0].line > 1


def test_our_own_package_is_held_to_the_rules(tmp_path):
    overlay = write_overlay(
        tmp_path, "gke", patch=[put("/spec/parallelism", 3), put("/spec/completions", 3)], finalize=False
    )
    assert rules(findings_of(overlay)) == {"nodes-mismatch"}


def test_a_run_is_rendered_and_its_faults_have_their_lines(tmp_path):
    (finding,) = findings_in(
        tmp_path, "---\napiVersion: torchgang.dev/v1alpha1\nkind: Run\nmetadata: {name: a}\nspec:\n  node: 2\n"
    )
    assert (finding.rule, finding.line, finding.fix) == ("run", 6, "Did you mean nodes?")


def test_all_that_we_ship_is_clean():
    report = as_json(*(ROOT / directory for directory in ("examples", "overlays", "components")))
    assert report["findings"] == []
    assert report["workloads"] > 20


def test_nothing_is_downloaded(monkeypatch, tmp_path):
    monkeypatch.delenv(crds.DIRECTORY, raising=False)
    monkeypatch.setattr(crds, "cache_directory", lambda: tmp_path)
    monkeypatch.setattr(crds, "download", lambda pin: pytest.fail("a download"))
    assert as_json(CLEAN / "jobset.yaml")["unchecked"] == ["JobSet", "PodGroup"]


def test_the_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text() == rules_page()


WILD = {"04": "head-unresolvable", "09": "nodes-mismatch", "12": "gang-too-small", "13": "gpus-not-requested"}
WILD |= {"19": "removed-api?", "21": "checkpoint-not-on-volume elastic-range-overridden?"}
WILD |= dict.fromkeys(["01", "03", "08", "16", "17", "23"], "")


@pytest.mark.parametrize("number", sorted(WILD))
def test_public_manifests_give_the_model_labelled_errors_and_no_others(number):
    (file,) = directory_from("TORCHGANG_WILD").glob(f"{number}-*.yaml")
    found, expected = rules(findings_of(file)), set(WILD[number].split())
    assert expected <= found and all(rule.endswith("?") for rule in found - expected)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


SAMPLES = [json.dumps(list(yaml.safe_load_all(path.read_text()))) for path in sorted(CLEAN.iterdir())]
ODD = [
    None,
    True,
    -1,
    0,
    10**12,
    1.5,
    "",
    "${X}",
    "$(",
    "a b",
    "\N{SUPERSCRIPT TWO}",
    [],
    [None],
    [[1]],
    ["-c"],
    {},
    {"name": []},
]


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(SAMPLES), st.randoms(use_true_random=False))
def test_no_value_in_any_field_crashes_it(sample, chance):
    objects = json.loads(sample)
    for _ in range(chance.randint(1, 3)):
        holder, key = chance.choice([slot for manifest in objects for slot in slots(manifest)])
        holder[key] = json.loads(json.dumps(chance.choice(ODD)))
    report = check_objects(objects, "input")
    assert all(finding.message and finding.line for finding in report.findings)
    assert [each for each in report.skipped if each.reason is Omission.FAILED] == []
