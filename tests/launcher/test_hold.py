"""A run that has failed keeps its pods for a while, and says what a shell in one needs."""

import json

from tests.pods import Pods

FAILS = ["sh", "-c", "exit 9"]


def test_a_held_pod_ends_as_a_failure_when_it_is_stopped_or_its_time_is_up(tmp_path):
    with Pods(tmp_path, 2, FAILS, TORCHGANG_MAX_RESTARTS=0, TOKEN="a secret") as pods:
        pods.start(0, TORCHGANG_HOLD_SECONDS=600).start(1, TORCHGANG_HOLD_SECONDS=1)
        pods[0].wait_for("this pod is held for 600 s")

        assert (pods[1].wait(), pods[0].process.poll()) == (70, None)
        assert pods[0].evict() == 70
        assert [event.state for event in pods[0].events[-2:]] == ["holding", "ended"]
        assert pods[0].last_words.cause == pods[0].events[-2].cause
        noted = json.loads(next(pods[1].directory.glob(".torchgang-*/shell.json")).read_text())["env"]
        assert [noted[name] for name in ("NODE_RANK", "PET_NNODES", "RANK", "WORLD_SIZE")] == ["0", "1", "0", "1"]
        assert not noted.keys() & {"TOKEN", "TORCHGANG_STATUS_DIR"}


def test_a_run_that_finishes_is_not_held(tmp_path):
    with Pods(tmp_path, 1, ["true"], TORCHGANG_HOLD_SECONDS=600) as pods:
        assert pods.start().wait() == [0]
