"""With no cluster to talk to, each command says so in one line."""

import json
import os
import socket
import subprocess

import pytest

from tests.function.runs import write_run
from tests.support import BIN, ROOT

COMMANDS = [["status"], ["submit", ROOT / "examples/quickstart/run.yaml"], ["tensorboard"]]
COMMANDS += [[command, "run"] for command in ("logs", "why", "stop", "delete", "results")]


def refusal(directory, *arguments, kubeconfig=os.devnull):
    env = {"PATH": os.defpath, "HOME": str(directory), "KUBECONFIG": str(kubeconfig)}
    done = subprocess.run([BIN / "torchgang", *arguments], env=env, cwd=directory, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


@pytest.fixture
def closed(tmp_path):
    """A kubeconfig for a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{held.getsockname()[1]}"}}],
            "users": [{"name": "u", "user": {"token": "none"}}],
        }
        (file := tmp_path / "config").write_text(json.dumps(config))
        yield file


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_cluster_that_does_not_answer(tmp_path, closed, command):
    assert refusal(tmp_path, *command, kubeconfig=closed).startswith("error: cannot reach https://127.0.0.1:")


def test_no_cluster_or_a_wrong_context(tmp_path, closed):
    assert "no cluster is chosen" in refusal(tmp_path, "status")
    assert "prod" in refusal(tmp_path, "status", "--context", "prod", kubeconfig=closed)


@pytest.mark.parametrize("command", ["status", "logs", "why", "stop", "delete", "results", "tensorboard"])
def test_a_run_file_stands_for_its_run_and_its_namespace(tmp_path, closed, command):
    write_run(tmp_path, {"namespace": "research"})
    said = refusal(tmp_path, command, "./run.yaml", "-n", "other", kubeconfig=closed)
    assert "for the namespace research, not other" in said
    assert "cannot reach" in refusal(tmp_path, command, "./run.yaml", kubeconfig=closed)


@pytest.mark.parametrize("name", ["..", "a/../..", "a,b", "a b"])
def test_a_name_that_could_mean_other_files_or_objects_is_refused(tmp_path, name):
    assert "cannot be a run's name" in refusal(tmp_path, "results", name)
    assert "cannot be a run's name" in refusal(tmp_path, "delete", "--purge", name)
