"""A day's work without kubectl: data in, one line to train, a failed pod entered, results out, and tidying."""

import random
import re

import pytest

from tests.cluster.user import User, rendered, write_run
from tests.function.runs import write_files
from tests.support import contents_of, wait_until, write_wheel

SMALL = "--set=resources={requests: {cpu: 10m, memory: 64Mi}}"
TRAIN = """\
import os, pathlib, sys, extra
print("got", sys.argv[1:], os.path.getsize("vocabulary"), "as rank", os.environ["RANK"])
out = pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"])
(out / "checkpoint-5").mkdir(exist_ok=True)
(out / "checkpoint-5/optimizer.pt").touch()
(out / "model.pt").write_text(pathlib.Path(os.environ["TORCHGANG_DATA_DIR"], "set/text").read_text())
"""
INSIDE = (
    "import extra, os; env = os.environ\n"
    "print(os.getcwd(), env['JOB_COMPLETION_INDEX'], open(env['TORCHGANG_PARAMS']).read())"
)


@pytest.mark.timeout(900)
def test_from_data_to_results_in_one_line_each(space, tmp_path):
    user, noise = User.editor(space), random.Random(0).randbytes(4_000_000)
    space.provide(rendered(write_run(tmp_path, "any", "")))
    write_wheel(tmp_path / "wheels", "extra")
    write_files(tmp_path / "set", {"text": "hello", "deep/noise": noise})
    pyproject = "[project]\nname = 'pack'\ndependencies = ['torch==1.0', 'extra']"
    write_files(
        code := tmp_path / "day", {"src/pack/train.py": TRAIN, "pyproject.toml": pyproject, "vocabulary": noise}
    )
    pip = "--set=env={PIP_NO_INDEX: 1, PIP_FIND_LINKS: '{{data_dir}}/wheels'}"

    def run(*words, status=0):
        return user("run", SMALL, pip, *words, status=status, cwd=code)

    assert "--platform" in user("cp", tmp_path / "set", "data:", status=1).stderr
    user("cp", tmp_path / "set", tmp_path / "wheels", "data:", "--platform", "local")
    assert contents_of(space.data / "set") == contents_of(tmp_path / "set")

    first = run("--nodes", "2", "-m", "pack.train", "--lr", "3")
    assert "[1] got ['--lr', '3'] 4000000 as rank 1" in first.stdout
    assert first.stdout.count("installing pyproject.toml") == 1
    assert not list(space.output.glob(".packages/*/*/torch*"))
    user("results", "day", "--no-checkpoints", "--output-dir", tmp_path / "back")
    assert [path.read_text() for path in tmp_path.glob("back/day/**/*.pt")] == ["hello"]

    # Under another name, with the first run's packages. It fails, and its pods are held.
    held = ["--name=held", "--nodes=2", "--hold=600", "--detach", "--set=params.lr=2", "--set=launcher.maxRestarts=0"]
    held += ["--set=code={dir: ., exclude: [vocabulary]}", "--set=command=[python3, src/pack/train.py]"]
    run(*held, "src/pack/train.py")
    answer = user.why("held", "crashed", "FileNotFoundError")
    first = re.search(r"pod (\d)\)? failed first", answer["cause"])[1]
    assert f"`torchgang shell --pod {first} held-" in answer["fix"]
    assert user.json("status", "held")["runs"][0]["state"] == "Holding"
    assert "installing" not in user("logs", "held").stdout
    assert user("shell", "held", "--pod=1", "--", "python3", "-c", INSIDE).stdout == '/torchgang/code 1 {"lr": 2}\n'
    user("shell", "held", "--", "sh", "-c", "touch $TORCHGANG_OUTPUT_DIR/tried && exit 7", status=7)
    user("shell", "held", "--live", "--", "sh", "-c", "touch $TORCHGANG_OUTPUT_DIR/meant")
    assert [path.name for name in ("tried", "meant") for path in space.output.glob(f"held/*/{name}")] == ["meant"]
    assert "is in use by held-" in user("rm", "--yes", "output:held", status=1).stderr
    assert user("ls", "output:").stdout.split()[3::4] == [".packages/", "day/", "held/"]

    write_files(code, {"notes.md": ""})
    said = run(*held, "--hold=1", "--set=nodes=1", "src/pack/train.py").stderr
    assert "These files make it a new experiment: notes.md (new)." in said
    wait_until(lambda: user.json("status", "held")["runs"][1]["state"] == "Failed", "the hold to end", pause=1)

    user("delete", "--finished", "--purge", "--yes")
    assert {each["run"] for each in user.json("status")["runs"]} == {"held"}
    user("delete", "--all")
    user("rm", "--yes", "output:held", "output:.packages")
    assert list(space.output.iterdir()) == []
    assert [each["metadata"]["name"] for each in space.get("jobs,services,configmaps")] == ["kube-root-ca.crt"]


def test_pods_that_come_before_their_large_code_wait_for_a_push(space, tmp_path):
    write_files(tmp_path / "src", {"zeros": bytes(33 * 2**20)})
    run = write_run(tmp_path, "early", "assert len(open('zeros').read()) == 33 * 2**20", code={"dir": "src"}, nodes=1)
    user = User(space)

    space.apply(rendered(run))
    user.why("early", "starting", "Send it with `torchgang push`")
    user("push", run)
    space.wait_for_jobs()

    write_files(tmp_path / "src", {"notes.md": ""})
    swept = user("submit", run, "--set=sweep={params.lr: [1, 2]}", "--follow").stderr
    assert (swept.count("of code."), swept.count("Every trial has finished")) == (1, 1)

    warned = user("submit", run, "--set=nodes=3", "--set=gpu.count=1", "--dry-run").stderr
    assert "needs 3 pods with 1 GPU each, and the 2 matching nodes can hold 2" in warned
