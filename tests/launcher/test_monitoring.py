"""What real launchers tell a webhook, and Prometheus."""

import json
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.launcher.test_snapshots import gang, train_on
from tests.pods import Pods
from tests.support import SCRIPTS, wait_until

TOKEN = "s3cret-token"


@pytest.fixture
def hook(tmp_path):
    command = [sys.executable, SCRIPTS / "webhook.py", tmp_path / "posts", "127.0.0.1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f"{server.stdout.readline().strip()}/{TOKEN}/"
        server.kill()


def posts(directory):
    return list(map(json.loads, (directory / "posts").read_text().splitlines()))


def pods_for(directory, script, url, nodes=3, **env):
    env |= {"TORCHGANG_NOTIFY": "true", "TORCHGANG_WEBHOOK_URL": url, "TORCHGANG_NAMESPACE": "lab"}
    return Pods(directory, nodes, [sys.executable, "-c", script], TORCHGANG_MAX_RESTARTS=0, **env)


def test_one_pod_tells_of_the_end_and_the_url_reaches_no_worker_and_no_file(tmp_path, hook):
    with pods_for(tmp_path, "import os; print(os.environ)", f"{hook}200\n") as pods:
        assert pods.start().wait() == [0, 0, 0] == pods.start().wait()
    (post,) = posts(tmp_path)
    assert post["text"] == "The run run in lab has finished."
    assert post.items() >= {"run": "run", "namespace": "lab", "state": "finished"}.items()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []


def test_a_failure_is_told_once_with_its_cause_as_plain_text_and_before_any_hold(tmp_path, hook):
    script = "raise ValueError('<!channel> & @all\\x1b[2J')"
    with pods_for(tmp_path, script, f"{hook}200", TORCHGANG_HOLD_SECONDS=600) as pods:
        pods.start()
        wait_until(lambda: posts(tmp_path) and all("is held" in pod.log for pod in pods.all), "the post")
        assert [pod.evict() for pod in pods.all] == [70, 70, 70] == pods.start(TORCHGANG_HOLD_SECONDS=0).wait()
    (post,) = posts(tmp_path)
    assert (post["state"], post["reason"]) == ("failed", "crashed")
    assert "ValueError: &lt;!channel&gt; &amp; @\u200ball" in post["text"] and "\x1b" not in post["text"]


def test_a_stall_is_told_once_and_a_stop_is_not(tmp_path, hook):
    with pods_for(tmp_path, "import time; time.sleep(600)", f"{hook}200", 2, TORCHGANG_STALL_SECONDS=1) as pods:
        pods.start()[0].wait_for("warning: no worker has made progress", 3)
        assert [pod.evict() for pod in pods.all] == [143, 143]
    (post,) = posts(tmp_path)
    assert post["text"].startswith("The run run in lab has stalled: no worker has made progress")


def test_groups_that_are_jobs_of_their_own_tell_once_and_again_when_submitted_anew(tmp_path, hook):
    with pods_for(tmp_path, "exit(78)", f"{hook}200", 2) as pods:
        for attempt in (1, 2):
            for group in (0, 1):
                pods.start(group, PET_NODE_RANK=0, TORCHGANG_FIRST_POD=group, TORCHGANG_JOB_UID=f"{attempt}-{group}")
            assert (pods.wait(), len(posts(tmp_path))) == ([78, 78], attempt)


def test_only_the_fault_of_a_node_that_fails_the_job_is_told(tmp_path, hook):
    script = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    with pods_for(tmp_path, script, f"{hook}200", 1, TORCHGANG_MOST_FAILED_TRIES=3) as pods:
        for failures, told in ((2, []), (3, ["node-fault"])):
            assert pods.start(TORCHGANG_FAILED_TRIES=failures).wait() == [1]
            assert [post["reason"] for post in posts(tmp_path)] == told


def test_a_restart_for_a_stall_is_one_stall(tmp_path, hook):
    script = "import os, time; time.sleep(600 if os.environ['TORCHGANG_GENERATION'] == '1' else 0.5)"
    stalls = {"TORCHGANG_STALL_SECONDS": 2, "TORCHGANG_STALL_ACTION": "restart"}
    with pods_for(tmp_path, script, f"{hook}200", 2, **stalls) as pods:
        assert pods.start(TORCHGANG_MAX_RESTARTS=3).wait() == [0, 0]
    assert [post["state"] for post in posts(tmp_path)] == ["stalled", "finished"]


def test_a_mistake_in_the_settings_is_told_by_the_first_pod(tmp_path, hook):
    with pods_for(tmp_path, "", f"{hook}200", TORCHGANG_STALL_ACTION="shout") as pods:
        assert pods.start().wait() == [78, 78, 78]
    assert ["must be warn or restart" in post["text"] for post in posts(tmp_path)] == [True]


@pytest.mark.parametrize(
    ("url", "tries", "said"),
    [
        ("{}503", 3, "it has answered 503"),
        ("{}302", 1, "it has answered 302"),
        ("{}never", 1, "has not answered in time"),
        (f"file:///{TOKEN}", 0, "cannot be reached"),
        (f"no url {TOKEN}", 0, "its URL is wrong"),
        ("", 0, "nobody will be notified"),
    ],
)
def test_a_hook_that_is_down_does_not_fail_the_run(tmp_path, hook, url, tries, said):
    with pods_for(tmp_path, "", url.format(hook), 1) as pods:
        assert pods.start().wait() == [0]
        assert said in pods[0].log and TOKEN not in pods[0].log
    assert len(posts(tmp_path)) == tries


def test_a_pod_serves_the_runs_figures_and_one_whose_port_is_taken_trains_too(tmp_path):
    def scrape():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/metrics"
        ) as got:
            lines = (line.split() for line in got.read().decode().splitlines() if not line.startswith("#"))
            return {name.removeprefix("torchgang_"): float(value) for name, value in lines}

    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with gang(tmp_path, 2, TORCHGANG_METRICS_PORT=port) as pods:
            pods.start(0)[0].wait_for("experiment directory")
            assert "step" not in scrape() and scrape()['state{state="training"}'] == 0
            pods.start(1)[1].wait_for("no metrics are served")
            train_on(pods, 2)
            old = wait_until(
                lambda: (now := scrape()).get("checkpoint_age_seconds", 0) > 2 and now, "an old checkpoint"
            )
            assert (old['state{state="training"}'], old["checkpoint_step"], old["restarts_total"]) == (1, 0, 0)
            (tmp_path / "no-flush").unlink()
            wait_until(lambda: (now := scrape())["checkpoint_step"] and now["checkpoint_age_seconds"] < 2, "a new one")
            pods[1].evict()
            pods.start(1)
            new = wait_until(
                lambda: (now := scrape())["restarts_total"] and "goodput_ratio" in now and now, "a restart"
            )
            assert new["step"] > old["step"] > 0 and 0 < new["goodput_ratio"] < 1 and not new["stalled"]
