"""A sweep, its cost, and going on from one of its trials, by a user who has only the `edit` role."""

import re
import shlex

from tests.cluster.user import User, rendered, write_run
from tests.function.runs import write_files
from tests.support import SCRIPTS, wait_until


def prepared(space, directory, name, **spec):
    write_files(directory, {"src/train.py": (SCRIPTS / "reporter.py").read_text()})
    file = write_run(directory, name, "", nodes=1, code={"dir": "src"}, command=["python3", "train.py"], **spec)
    space.provide(rendered(file))
    return file


def advised(text):
    """The arguments of the commands that a message gives."""
    return list(map(shlex.split, re.findall(r"again with `torchgang (.*?)`", text)))


def test_a_sweep_is_one_run_and_its_figures_outlive_its_pods(space, tmp_path):
    user = User.editor(space)
    spec = {"params": {"steps": 10, "pause": 0.1}, "gpu": {"count": 1}, "sweep": {"params.lr": [-1, 0.1]}}
    run = prepared(space, tmp_path, "rates", **spec)
    followed = user("submit", run, "--follow", status=1)
    assert "lr 0.1 from step 0" in followed.stdout
    assert "error: 1 of 2 trials did not finish: params.lr=-1." in followed.stderr

    more = "--set", "sweep.params.lr=[-1, 0.1, 0.2]"
    trials = user.json("submit", run, *more)["trials"]
    assert [each["action"] for each in trials] == ["unchanged", "unchanged", "submitted"]
    assert "lr 0.2 from step 0" in user("logs", "rates", "--follow").stdout
    assert user("why", "rates").stdout.startswith("3 trials: 1 Failed, 2 Succeeded.\n")
    answer = user.json("why", "rates")
    assert (answer["trial"], len(answer["trials"])) == ({"params.lr": -1}, 3)
    assert "the rate is negative" in answer["cause"]
    user("delete", "rates", "--old")
    before = user.json("status")["runs"]
    assert [(each["trial"]["params.lr"], each["state"]) for each in before] == [
        (-1, "Failed"),
        (0.1, "Succeeded"),
        (0.2, "Succeeded"),
    ]
    best = before[2]
    assert (best["metrics"], best["repeated_steps"]) == ({"loss": 0.1}, 0)
    assert abs(best["gpu_hours"] * 3600 - best["seconds"]) < 0.1 < best["seconds"]

    space.kubectl("delete", "pods", "--all")
    assert "`torchgang status rates` reads its figures" in user("status").stderr
    after = user.json("status", "rates")["runs"]
    for key in ("step", "metrics", "restarts", "repeated_steps"):
        assert [each[key] for each in after] == [each[key] for each in before]
    assert after[2]["goodput"] is not None
    assert abs(after[2]["seconds"] - best["seconds"]) < 1
    last = " ".join(user("status").stdout.rpartition(best["revision"])[2].split())
    assert re.fullmatch(r".* params\.lr=0\.2 .*repeated: 0 metrics: loss=0\.1 GPU-hours of these revisions: .*", last)

    # Each trial goes on in its own experiment, is stopped with the others, and resumes as `stop` says.
    user("delete", "rates")
    assert space.get("jobs,services") == []
    longer = "--set", "sweep.params.lr=[0.1, 0.2]", "--set", "params.steps=100000"
    assert "Going on in the experiments of 2 trials." in user("submit", run, *longer, "--continue").stderr
    wait_until(lambda: [bool(each["step"]) for each in user.json("status")["runs"]] == [True] * 2, "steps", pause=1)
    one = user("submit", run, *longer, "--set", "params.lr=0.2", "--continue")
    assert (one.stdout.split()[1:], "older revision" in one.stderr) == (["unchanged", "params.lr=0.2"], False)
    stopped = user("stop", "rates").stderr
    assert len(re.findall(r"\(params.lr=0.\d\) is stopped, and step \d+ is saved", stopped)) == 2
    rows = user.json("compare", "rates", "--sort", "loss")["experiments"]
    assert [(row["params"]["lr"], row["state"]) for row in rows] == [(0.2, "Stopped"), (0.1, "Stopped"), (-1, "Failed")]
    assert [change["step"] for change in rows[0]["history"]] == [10]
    for command in advised(stopped):
        user(*command)
    wait_until(lambda: [each["state"] for each in user.json("status")["runs"]] == ["Running"] * 2, "both", pause=1)


def test_a_finished_run_trains_on_and_gives_another_its_start(space, tmp_path):
    user = User.editor(space)
    run = prepared(space, tmp_path, "first", params={"lr": 0.1, "steps": 10})
    trackers_run = re.search(r"from step 0 as (\w+)", user("submit", run, "--follow").stdout)[1]
    longer = user("submit", run, "--set", "params.steps=20", "--continue", "--follow").stdout
    assert f"from step 10 as {trackers_run}" in longer
    (experiment,) = space.output.glob("first/*")
    second = prepared(space, tmp_path, "second", params={"lr": 0.1, "steps": 1}, initFrom=f"first/{experiment.name}")
    assert f"after /torchgang/output/first/{experiment.name}" in user("submit", second, "--follow").stdout
