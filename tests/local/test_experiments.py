"""A sweep, `--continue` and `compare` on this machine."""

import json
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from tests.function.runs import run_program, write_files, write_run
from tests.support import ROOT, SCRIPTS
from torchgang.cli import torchgang
from torchgang.errors import InputError


def local(directory, *arguments, status=0):
    done = run_program("torchgang", "local", "run.yaml", *arguments, cwd=directory, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def compare(*arguments):
    return CliRunner().invoke(torchgang, ["compare", *map(str, arguments)], catch_exceptions=False).stdout


def cells(table):
    return [line.split() for line in table.splitlines()]


def project(directory, **spec):
    write_files(directory, {"src/train.py": (SCRIPTS / "reporter.py").read_text()})
    write_run(directory, nodes=1, code={"dir": "src"}, command=["python3", "train.py"], **spec)
    return directory / "output/demo"


def test_a_sweep_goes_past_a_failed_trial_and_its_best_is_trained_on(tmp_path):
    results = project(tmp_path, params={"steps": 10}, sweep={"params.lr": [0.1, -1, 0.2]})
    assert local(tmp_path, status=1).endswith("error: 1 of 3 trials did not finish: params.lr=-1.\n")
    assert [row[1:5] for row in cells(compare(results, "--sort", "loss"))] == [
        ["STATE", "lr", "STEP", "loss"],
        ["Succeeded", "0.2", "10", "0.1"],
        ["Succeeded", "0.1", "10", "0.11"],
        ["Failed", "-1", "-", "-"],
    ]
    assert [row[2] for row in cells(compare(results, "--sort", "loss", "--descending"))] == ["lr", "0.1", "0.2", "-1"]
    assert re.search(r"Name one with .* \(params.lr=0.2\)", local(tmp_path, "--continue", "--set=sweep=null", status=1))
    # Not the trial that ran last.
    assert "lr 0.1 from step 10" in local(tmp_path, "--continue", "--set=params.lr=0.1", "--set=params.steps=20")
    rows = json.loads(compare(results, "-o", "json"))["experiments"]
    assert [(row["params"], row["step"]) for row in rows[1:]] == [
        ({"lr": 0.1, "steps": 20}, 20),
        ({"lr": 0.2, "steps": 10}, 10),
    ]
    assert compare(results).endswith(f"{rows[1]['experiment']} changed at step 10: params.steps from 10 to 20\n")


def test_the_advice_for_training_longer_works_as_printed(tmp_path):
    results = project(tmp_path, params={"lr": 0.1, "steps": 10})
    assert "Leave out --continue" in local(tmp_path, "--continue", status=1)
    assert "Leave one out" in local(tmp_path, "--continue", "--verify", status=2)
    local(tmp_path)
    (experiment,) = results.iterdir()
    longer = ["--set=params.steps=20", f"--set=experiment={experiment.name}"]
    advice = re.search(r"add (--continue .*) to the command", local(tmp_path, *longer, status=1))[1]
    assert "from step 10" in local(tmp_path, *longer, *shlex.split(advice))
    with (tmp_path / "src/train.py").open("a") as script:
        script.write("print('edited')")
    assert "from step 20" in local(tmp_path, "--continue", "--set=params.steps=20")
    history = json.loads((experiment / "experiment.json").read_text())["history"]
    assert [(each["step"], *each["changed"]) for each in history] == [(10, "params.steps"), (20, "code")]


def test_compare_reads_arguments_any_scripts_metrics_and_a_directory_of_the_first_release(tmp_path):
    def experiment(name, rate, metrics):
        about = {"params": {"net": {"depth": len(name)}}, "command": ["torchrun", "a.py", "--lr", rate, "--fast"]}
        write_files(tmp_path / name, {"experiment.json": json.dumps(about), "metrics.jsonl": metrics})

    experiment("aa", "10", '{"step": 1, "[red]\\u001b": 2, "loss": 9}\n{"step": 2, "loss": NaN}\n{"step": 3, "lo')
    experiment("bb", "9", '[]\n{"step": 4, "loss": 0.5, "note": "text"}\r\n')
    assert cells(compare(tmp_path, "--sort", "loss")) == [
        ["EXPERIMENT", "STATE", "--lr", "STEP", "loss", "[red]?", "DURATION"],
        ["bb", "Unfinished", "9", "4", "0.5", "-", "-"],
        ["aa", "Unfinished", "10", "2", "nan", "2", "-"],
    ]
    assert json.loads(compare(tmp_path, "-o", "json"))["experiments"][1]["metrics"]["loss"] is None
    experiment("old", "1", "")
    shutil.copytree(ROOT / "tests/stored/format-1/experiment", tmp_path / "old", dirs_exist_ok=True)
    header, *_, old = cells(compare(tmp_path))
    assert header[2:5] == ["net.depth", "--lr", "STEP"]
    assert old[:5] == ["old", "Unfinished", "3", "1", "15"]


def test_compare_finds_a_metric_that_was_last_written_megabytes_ago(tmp_path):
    history = '{"accuracy": 0.7}\n' + "".join(f'{{"step": {step}, "loss": 1.5}}\n' for step in range(60_000))
    write_files(tmp_path / "a", {"experiment.json": "{}", "metrics.jsonl": history})
    assert json.loads(compare(tmp_path, "-o", "json"))["experiments"][0]["metrics"] == {"accuracy": 0.7, "loss": 1.5}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["output/demo", "--sort", "los"], "Did you mean loss?"),
        (["output"], "holds runs. Name one: output/demo."),
        (["output/demo/a"], "is one experiment"),
        (["output/dmeo"], "Did you mean output/demo?"),
    ],
)
def test_compare_names_the_fix(tmp_path, monkeypatch, arguments, said):
    write_files(tmp_path / "output/demo/a", {"experiment.json": "", "metrics.jsonl": '{"loss": 1}'})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=re.escape(said)):
        compare(*arguments)
