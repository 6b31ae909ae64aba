"""A Run as people really save it, and what is said about a wrong one."""

import json

import pytest
import yaml

from tests.function.runs import HEADER, render_text
from torchgang.errors import FindingsError, InputError
from torchgang.render import render_path

CLEAN = f"""{HEADER}spec:
  platform: gke
  nodes: 4
  spot: true
  env: [{{name: GREETING, value: "café 🙂"}}]
  resources:
    requests: {{memory: 16Gi}}
    limits: {{memory: 16Gi}}
  params:
    lr: 0.001
"""
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "comments": CLEAN.replace("\n", "  # why\n# more\n"),
    "document marks": f"# top\n---\n{CLEAN}---\n",
    "anchor": CLEAN.replace("requests: {", "requests: &m {").replace("limits: {memory: 16Gi}", "limits: *m"),
    "merge": CLEAN.replace("requests: {", "requests: &m {").replace("limits: {memory: 16Gi}", "limits: {<<: *m}"),
    "JSON": json.dumps(yaml.safe_load(CLEAN)),
    "JSON with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "exponent": CLEAN.replace("0.001", "1e-3"),
    "quoted number": CLEAN.replace("nodes: 4", 'nodes: "4"'),
    "capitals": CLEAN.replace("gke", "GKE").replace("true", "True"),
    "yes": CLEAN.replace("true", "yes"),
    "env as a mapping": CLEAN.replace('[{name: GREETING, value: "café 🙂"}]', "{GREETING: café 🙂}"),
    "empty fields": f"{CLEAN}  gpu:\n  args:\n",
}


def findings_for(directory, content, *overrides):
    with pytest.raises(FindingsError) as raised:
        render_text(directory, content, *overrides)
    return raised.value.findings


@pytest.mark.parametrize("form", SAVED)
def test_every_way_to_save_it_renders_the_same(tmp_path, form):
    rendered = render_text(tmp_path, SAVED[form])

    assert rendered == render_text(tmp_path, CLEAN)
    assert (rendered.env["GREETING"], rendered.params["lr"], rendered.env["PET_NNODES"]) == ("café 🙂", "0.001", "4")


@pytest.mark.parametrize("word", ["no", "010", "1.10", "1e3", "true", "0x1F", "12:30", "2026-01-02"])
def test_text_fields_keep_what_was_written(tmp_path, word):
    spec = "spec:\n  env: {A: WORD}\n  args: [WORD]\n  podPatch: {metadata: {annotations: {a: WORD}}}"

    rendered = render_text(tmp_path, HEADER + spec.replace("WORD", word))

    assert rendered.env["A"] == rendered.container["args"][-1] == word
    assert rendered.job["spec"]["template"]["metadata"]["annotations"]["a"] == word


def test_pieces_of_kubernetes_are_typed_as_kubernetes_does(tmp_path):
    volume = "{name: s, secret: {secretName: 123, defaultMode: 0440, optional: yes}}"

    rendered = render_text(tmp_path, f"{HEADER}spec: {{volumes: [{volume}]}}")

    assert rendered.volumes["s"]["secret"] == {"secretName": "123", "defaultMode": 0o440, "optional": True}


def test_an_unquoted_no_in_params_is_text_and_says_so(tmp_path, capsys):
    rendered = render_text(tmp_path, f"{HEADER}spec:\n  params: {{a: no, b: 010, c: '5', d: false, e: [1, x]}}")

    assert [rendered.params[name] for name in "abcde"] == ["no", '"010"', '"5"', "false", '[1, "x"]']
    assert "run.yaml:5: warning: spec.params.a: no reaches the script as text." in capsys.readouterr().err


def test_all_faults_come_together_with_line_and_fix(tmp_path):
    content = f"""{HEADER}spec:
  platform: gke
  nodes: 0
  imagePullSecret: [a]
  spot: true
  spot: false
  gpu: {{type: a100}}
  env:
    A B: 1
  podPatch:
    spec: {{runtimeClass: nvidia}}
"""
    assert [(each.line, each.field, each.fix.split("?")[0]) for each in findings_for(tmp_path, content)] == [
        (6, "spec.nodes", "Use 1 or more."),
        (7, "spec.imagePullSecret", "Did you mean imagePullSecrets"),
        (9, "spec.spot", "Keep only one."),
        (10, "spec.gpu.type", "Did you mean a100-40gb or a100-80gb"),
        (12, "spec.env.A B", "Use letters, digits and '_'."),
        (14, "spec.podPatch.spec.runtimeClass", "Did you mean runtimeClassName"),
    ]


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("platform: gek", "Use one of: aks, eks, eks-auto, gke, local, onprem."),
        ("nodes: four", "Found 'four'. Give a whole number."),
        ("nodes: 2.5", "Give a whole number."),
        ("nodes: true", "Give a whole number."),
        ("nodes: 100001", "Use 100000 or less."),
        ("replicas: 2", "Did you mean spec.nodes?"),
        ("processes_per_node: 2", "Did you mean processesPerNode?"),
        ("entrypoint: a.py", "Did you mean spec.code.entrypoint?"),
        ("resources: {memory: 1Gi}", "Did you mean spec.resources.requests.memory?"),
        ("gpu: 8", "Give a mapping with any of: count, type, vendor."),
        ("kueue: research", "Give a mapping with any of: queue,"),
        ("command: python train.py", "Give a list"),
        ("command: []", "The list is empty."),
        ("args: [{{nodes}}]", "Quote a value that starts with {{."),
        ("args: [null]", "Found nothing."),
        ('args: ["a\\0b"]', "NUL"),
        ("env: [{name: A, vaule: b}]", "Did you mean value?"),
        ("sharedMemory: 8GB", "is not a quantity"),
        ("checkpoints: {keep: 1}", "Use 2 or more."),
        ("nativeGang: {}", "kubernetesVersion: This field is required."),
        ("nativeGang: {kubernetesVersion: 1.34}", "'1.34' is not known."),
        ("experiment: ../other", "is not a legal name"),
        ("volumes: [{emptyDir: {}}]", "volumes[0].name: This field is required."),
        ("podPatch: {spec: {containers: [{image: a}]}}", "Add name."),
        ("podPatch: {tolerations: []}", "Use one of: metadata, spec."),
        ("image: !secret x", "The tag !secret has no meaning here."),
        ("api: job-set", "Did you mean jobset?"),
        ("groups: [{name: Big}]", "'Big' is not a legal name."),
    ],
)
def test_a_wrong_field_is_named_with_its_fix(tmp_path, field, said):
    (finding,) = findings_for(tmp_path, f"{HEADER}spec:\n  {field}\n")

    assert (finding.file, finding.line) == (str(tmp_path / "run.yaml"), 5)
    assert said in str(finding)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
NO_RUN = {
    "empty": ("", "Found nothing, not a Run."),
    "a list": ("- a", "Found a list, not a Run."),
    "another kind": ("kind: Job", "Found the kind 'Job', not a Run."),
    "another version": (HEADER.replace("v1alpha1", "v2"), "Write 'torchgang.dev/v1alpha1'."),
    "illegal name": (HEADER.replace("demo", "My_Run"), "'My_Run' is not a legal name."),
    "two documents": (f"{HEADER}---\n{HEADER}", "run.yaml:5: error: A second document starts here."),
    "a tab": (f"{HEADER}spec:\n\tnodes: 2", "run.yaml:5: error: This is not valid YAML"),
    "pasted with its fence": (f"```yaml\n{HEADER}```", "Remove the lines of ```"),
    "no-break spaces": (HEADER.replace(": ", ":\xa0", 1), "no-break spaces"),
    "endless faults": (f"{HEADER}spec:\n" + "".join(f"  f{n}: 1\n" for n in range(150)), "50 more faults"),
    "Latin-1": (f"{HEADER}# café".encode("latin-1"), "run.yaml:4: error: The text is neither UTF-8 nor UTF-16."),
    "control character": (f"{HEADER}# \x07", "run.yaml:4: error: There is a control character"),
    "alias bomb": (BOMB, "With its aliases expanded"),
    "bomb of text": (f"a: &a {'x' * 100_000}\nb: [*a, *a, *a]", "With its aliases expanded"),
    "alias of itself": ("a: &a [*a]", "refers to no finished anchor"),
    "too deep": ("- " * 100_000, "nested more than 32 levels"),
    "too deep for the parser": ("[" * 100_000, "nest"),
    "too large": ("#" * 300_000, "larger than 256 KiB"),
}


@pytest.mark.parametrize("case", NO_RUN)
def test_what_is_no_run_is_refused(tmp_path, case):
    content, said = NO_RUN[case]

    assert said in "\n".join(map(str, findings_for(tmp_path, content)))


def test_a_missing_file_a_bare_directory_or_a_script_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        render_path(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="has no kustomization"):
        render_path(tmp_path)
    with pytest.raises(InputError, match=r"is a script. `torchgang run --print \S+train.py > run.yaml`"):
        render_path(tmp_path / "train.py")
    (tmp_path / "project.py").mkdir()
    with pytest.raises(InputError, match="has no kustomization"):
        render_path(tmp_path / "project.py")


def test_an_override_past_the_depth_is_refused(tmp_path):
    with pytest.raises(InputError, match="levels deep"):
        render_text(tmp_path, CLEAN, "params" + ".a" * 3000 + "=1")


def test_overrides_equal_an_edit_of_the_file(tmp_path):
    edited = CLEAN.replace("nodes: 4", "nodes: 8").replace("0.001", "0.5").replace("café 🙂", "a: b # c=d")
    edited = edited.replace(
        "spot: true", "args: [-v, '010']\n  nodeSelector: {example.com/rack: r1}\n  gpu: {count: 2}"
    )
    overrides = ["nodes=8", "params.lr=5e-1", "env.GREETING=a: b # c=d", "spot=null", "args=[-v, x]", "args.1=010"]
    overrides += ["nodeSelector.example\\.com/rack=r1", "gpu.count=2"]

    assert render_text(tmp_path, CLEAN, *overrides) == render_text(tmp_path, edited)


@pytest.mark.parametrize("override", ["nodes=0", "node=2", "nodes.a=1", "env=[a", "env.A B=1", "=1", "image=\udcff"])
def test_a_wrong_override_is_blamed_and_not_the_file(tmp_path, override):
    assert [(each.file, each.severity) for each in findings_for(tmp_path, CLEAN, override)] == [("--set", "error")]
