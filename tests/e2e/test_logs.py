"""What a run printed, and why it ended, after its pods have gone; and whom its ranks wait for."""

import re

from tests.cluster.user import User, rendered, write_run
from tests.support import SCRIPTS, wait_until

CRASHES_LATER = """
import os, pathlib, time
from torchgang_runtime.progress import ProgressFile
out, rank, generation = (os.environ[name] for name in ("TORCHGANG_OUTPUT_DIR", "NODE_RANK", "TORCHGANG_GENERATION"))
print(f"rank {rank} in generation {generation}")
pathlib.Path(out, f"printed-{rank}-{generation}").touch()
progress = ProgressFile(0, 20)
while not pathlib.Path(out, f"printed-1-{generation}").exists():
    time.sleep(0.05)
progress.write(5, 0)
while rank != "0" or generation == "1":
    time.sleep(1)
progress.write(12, 10)
raise KeyError("typo")
"""


def submitted(space, directory, name, script, **spec):
    file, user = write_run(directory, name, script, **spec), User.editor(space)
    space.provide(rendered(file))
    return user, user.json("submit", file)["revision"]


def figures(user, name):
    status = user.json("status", name)["runs"][-1]
    return [status[key] for key in ("state", "step", "saved_step", "restarts")]


def test_logs_and_the_cause_outlast_the_pods_and_the_run(space, tmp_path):
    user, revision = submitted(space, tmp_path, "typo", CRASHES_LATER, launcher={"maxRestarts": 0})
    wait_until(lambda: figures(user, "typo") == ["Running", 5, 0, 0], "the first steps", pause=1)
    space.evict(space.pods()[0])
    wait_until(lambda: figures(user, "typo") == ["Pending", 5, 0, 0], "pod 1 to speak for the run", pause=0.5)
    assert "[0] rank 0 in generation 1\n" in user("logs", "typo").stdout

    wait_until(lambda: figures(user, "typo")[0] == "Failed", "the crash", pause=1)
    wait_until(lambda: all(pod["status"]["phase"] == "Failed" for pod in space.get("pods")), "the pods to end", pause=1)
    assert figures(user, "typo") == ["Failed", 12, 10, 1]
    answer = user.why("typo", "crashed", "KeyError: 'typo'")
    (experiment,) = space.output.glob("typo/*")
    assert f"`torchgang logs {revision}`" in answer["fix"]
    assert answer["fix"].endswith(f"To go on from step 10, add --set experiment={experiment.name}.")

    lives = [(pod, pod, generation) for pod in "01" for generation in "12"]
    for remove in (lambda: None, lambda: space.kubectl("delete", "pods", "--all"), lambda: user("delete", "typo")):
        remove()
        shown = user("logs", "typo").stdout
        assert sorted(re.findall(r"(?m)^\[(\d)\] rank (\d) in generation (\d)", shown)) == lives
        assert "torchgang-event" not in shown
        assert user.json("why", "typo")["cause"] == answer["cause"]
    assert user("logs", "typo", "--rank", "1", "--tail", "1").stdout == "[1] rank 1 in generation 2\n"
    assert "there is no run or workload other" in user("why", "other", status=1).stderr


def test_why_names_the_rank_that_the_others_wait_for_and_its_stacks_outlast_a_stop(space, tmp_path):
    (space.data / "straggler.py").write_text((SCRIPTS / "straggler.py").read_text().replace("== 2", "== 1"))
    (space.data / "hang").touch()
    memory = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "2Gi"}}
    spec = {"nodes": 1, "processesPerNode": 2, "command": ["torchrun", "/torchgang/data/straggler.py"]}
    user, _ = submitted(space, tmp_path, "hang", "", resources=memory, **spec)
    wait_until(lambda: "rank 0 trains" in space.logs() and "rank 1 hangs" in space.logs(), "the hang", pause=1)
    assert user("logs", "hang", "--rank", "0").stdout.splitlines()[-1] == "[0] [rank0]: rank 0 trains"

    def answer():
        said = user("why", "hang", "--stacks").stdout
        return said if "No rank waits" not in said else None

    assert re.match(
        r"The other ranks are waiting for rank 1 \(pod 0\)\.\n  rank 1 is at straggler.py:\d+ in load_batch\n",
        wait_until(answer, "rank 0 to wait"),
    )
    user("stop", "hang")
    assert "in load_batch" in user("logs", "hang").stdout
