"""Placeholders and `resume`: what a script that knows nothing of us is given."""

import json
import re

import pytest

from tests.checks.support import findings_of
from tests.function.runs import HEADER, refusal, render, render_text, write_run
from torchgang.errors import InputError
from torchgang.workloads.container import expand

OWN = {"image": "mine", "code": {"entrypoint": "main.py"}}
RESUME = {"checkpoint": "*.pt", "args": ["--resume", "{{checkpoint}}"]}


def test_placeholders_are_left_for_the_launcher(tmp_path):
    args = ["--out={{output_dir}}", "{{params.lr}}", "{{params.model.depth}}", "{{ other }}", "{{params}}"]

    rendered = render(tmp_path, args=args, env={"A": "{{data_dir}}"}, params={"lr": 1, "model": {"depth": 2}}, **OWN)

    assert (rendered.container["args"][2:], rendered.env["A"]) == (args, "{{data_dir}}")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"args": ["a", "--lr={{params.rate}}"]}, "args[1]"),
        ({"code": None, "command": ["run", "{{params.rate}}"]}, "command[1]"),
        ({"env": {"RATE": "{{params.rate}}"}}, "env.RATE"),
        ({"resume": RESUME | {"args": ["{{params.rate}}"]}}, "resume.args[0]"),
        (
            {
                "podPatch": {
                    "spec": {"containers": [{"name": "trainer", "env": [{"name": "A", "value": "{{params.rate}}"}]}]}
                }
            },
            "podPatch",
        ),
    ],
)
def test_an_unknown_param_is_refused_once_with_the_known_ones(tmp_path, spec, field):
    (said,) = refusal(tmp_path, params={"lr": 1, "epochs": 2}, **OWN | spec).splitlines()

    assert f"spec.{field}: {{{{params.rate}}}} names no param. There are: epochs, lr." in said


def test_params_count_as_they_are_after_every_override(tmp_path):
    run = HEADER + "spec: {image: mine, command: [run, '{{params.lr}}'], params: {lr: 1}}"

    assert (
        render_text(tmp_path, run, "env.OUT={{output_dir}}/a", "env.B={{params.b}}", "params.b=2").env["OUT"]
        == "{{output_dir}}/a"
    )
    with pytest.raises(InputError, match=r"The run has none: set params\.lr"):
        render_text(tmp_path, run, "params.lr=null")


def test_a_placeholder_that_lacks_its_quotes_is_told_so(tmp_path):
    with pytest.raises(InputError, match="Quote a value"):
        render_text(tmp_path, HEADER + "spec:\n  args:\n    - {{output_dir}}\n")


def test_resume_reaches_the_launcher_as_written_and_leaves_the_experiment_alone(tmp_path):
    resume = {"checkpoint": "$(HOME)/**/*.pt", "args": ["$$", "$(HOME)", "${X}", '"{{checkpoint}}"']}

    rendered, plain = render(tmp_path, resume=resume, **OWN), render(tmp_path, **OWN)

    assert json.loads(expand(rendered.env["TORCHGANG_RESUME"], {"HOME": "/tmp"})) == resume
    assert (rendered.experiment, rendered.revision != plain.revision) == (plain.experiment, True)
    assert "TORCHGANG_RESUME" not in plain.env


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"resume": {"checkpoint": "/out/*.pt"}, **OWN}, "not a plain relative pattern"),
        ({"resume": {"checkpoint": "a/../../*.pt"}, **OWN}, "not a plain relative pattern"),
        ({"resume": {"checkpoint": "{{output_dir}}/*.pt"}, **OWN}, "has no placeholder"),
        ({"resume": {"checkpoint": "**.pt"}, **OWN}, '"**/*.pt" for any depth'),
        ({"resume": {"checkpoint": "."}, **OWN}, "is not a pattern"),
        ({"resume": {"args": ["a"]}, **OWN}, "resume.checkpoint: This field is required."),
        ({"resume": RESUME}, "Our trainer resumes by itself."),
        (
            {"resume": RESUME, "args": ["{{checkpoint}}"], **OWN},
            "args[0]: {{checkpoint}} is filled only in resume.args",
        ),
        ({"resume": RESUME, "command": ["sh", "-c", "torchrun a.py"]}, "would not pass them on"),
        ({"resume": RESUME, "command": ["/bin/bash", "-ec"], "args": ['torchrun a.py "$@"']}, "one more word"),
        ({"env": {"TORCHGANG_RESUME": "{}"}}, "Set spec.resume."),
    ],
)
def test_a_resume_that_cannot_work_is_refused(tmp_path, spec, said):
    assert said in refusal(tmp_path, **spec)


@pytest.mark.parametrize("command", [["sh", "-c", 'exec torchrun a.py "$@"', "sh"], ["bash", "start.sh"]])
def test_a_shell_that_can_pass_arguments_on_may_resume(tmp_path, command):
    assert render(tmp_path, resume=RESUME, command=command).container["args"][-1] == command[-1]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((each, "output_dir") for each in ("output-dir", "out_dir", " output_dir ", "OUTPUT_DIR", "outputDir")),
        (" params.lr ", "params.lr"),
        *((each, None) for each in ("output_dir", "params.lr", "name", "question", " input ", ".Values.a")),
    ],
)
def test_a_misspelt_placeholder_draws_a_warning_and_the_scripts_own_does_not(tmp_path, capsys, written, meant):
    word = f"--out={{{{{written}}}}}"
    assert render(tmp_path, args=[word], params={"lr": 1}, **OWN).container["args"][-1] == word
    assert re.findall(r"Did you mean \{\{(.*)\}\}", capsys.readouterr().err) == ([meant] if meant else [])


def test_without_resume_the_checkpoint_placeholder_arrives_with_a_warning(tmp_path, capsys):
    assert render(tmp_path, args=["{{checkpoint}}"], **OWN).container["args"][-1] == "{{checkpoint}}"
    assert "warning: spec.args[0]: {{checkpoint}} is filled only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ({"args": ["--out=$TORCHGANG_OUTPUT_DIR/a"], **OWN}, "Write {{output_dir}}."),
        ({"args": ["$(TORCHGANG_DATA_DIR)"], **OWN}, "Write {{data_dir}}."),
        ({"resume": RESUME | {"args": ["${WORLD_SIZE}"]}, **OWN}, "Write {{world_size}}."),
        ({"command": ["bash", "start.sh", "$RATE"]}, "Write the value itself"),
        ({"command": ["sh", "-c", "$START"]}, None),
        ({"command": ["sh", "-c", "exec torchrun a.py $TORCHGANG_OUTPUT_DIR"]}, None),
        ({"args": ["{{output_dir}}", "price=5$", "a=${b}"], **OWN}, None),
    ],
)
def test_check_warns_of_a_variable_that_nothing_expands(tmp_path, spec, fix):
    findings = findings_of(write_run(tmp_path, **spec))

    found = [(each.rule, each.severity, each.fix[: len(fix or "")]) for each in findings]
    assert found == [("variable-not-expanded", "warning", fix)] * bool(fix)
