"""The daily commands on the real cluster, by a user who has only the namespace's `edit` role."""

import json
import re
import signal

import pytest
import yaml

from tests.cluster.user import User, rendered, write_run
from tests.support import BIN, contents_of, kustomize_build, volume_sources, wait_until, write_overlay

# A stand-in training loop: resumes, saves on SIGTERM, and finishes or fails as a file in its run's directory says.
LOOP = """
import os, pathlib, signal, sys, time
from torchgang_runtime.progress import ProgressFile
out, pod = pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"]), os.environ["PET_NODE_RANK"]
saved = out / "checkpoints" / pod
saved.parent.mkdir(exist_ok=True)
def save(*_):
    time.sleep(1)
    saved.write_text("x" * (life + 1))
    progress.write(125, 125)
    sys.exit(143)
life = len(saved.read_text()) if saved.exists() else 0
signal.signal(signal.SIGTERM, save)
print(f"life {life} of pod {pod}")
progress = ProgressFile(0, 720)
progress.write(120, 100)
while not (out.parent / "finish").exists():
    if (out.parent / "fail").exists():
        raise OSError("told to fail")
    time.sleep(0.1)
(out / "summary.json").write_text("{}")
"""


@pytest.fixture
def user(space):
    return User.editor(space)


def prepared(space, directory, name, **spec):
    file = write_run(directory, name, LOOP, **spec)
    space.provide(rendered(file))
    return file


def at_step(user, name):
    def look():
        status = user.json("status", name)["runs"][-1]
        return status if (status["state"], status["step"]) == ("Running", 120) else None

    return wait_until(look, f"{name} to train", pause=1)


def names(space, kinds):
    return {f"{each['kind']}/{each['metadata']['name']}" for each in space.get(kinds)}


def test_a_run_from_submit_to_purge(space, user, tmp_path):
    run = prepared(space, tmp_path, "life")
    before = names(space, "jobs,services,configmaps,networkpolicies")
    user("submit", run, "--dry-run")
    assert names(space, "jobs,services,configmaps,networkpolicies,persistentvolumeclaims") == before

    revision = user.json("submit", run)["revision"]
    status = at_step(user, "life")
    assert [status[key] for key in ("revision", "pods", "total_steps", "restarts")] == [revision, 2, 720, 0]
    assert user("status").stdout.splitlines()[1].split()[:6] == ["life", "Running", revision, "2/2", "120/720", "16%"]
    user.why("life", "healthy", "all 2 pods run, and it is at step 120/720")
    assert user("submit", run).stdout == f"{revision} unchanged\n"
    lines = [json.loads(line) for line in user("logs", "life", "-o", "json").stdout.splitlines()]
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert {(line["pod"], line["text"]) for line in lines} >= {("0", "life 0 of pod 0"), ("1", "life 0 of pod 1")}

    assert "is stopped, and step 125 is saved." in user("stop", run).stderr
    assert space.pods() == {}
    assert [file.read_text() for file in space.output.glob("life/*/checkpoints/*")] == ["x", "x"]
    assert [user.json("status")["runs"][0][key] for key in ("state", "step")] == ["Stopped", 125]

    with user.start("submit", run, "--follow") as follower:
        # Until then, submit may be between deleting the stopped Job and making the new one.
        wait_until(space.pods, "the new Job's pods", pause=1)
        at_step(user, "life")
        space.evict(space.pods()[1])
        wait_until(lambda: "life 2 of pod 1" in user("logs", "life", "--pod", "1").stdout, "the new pod", pause=2)
        assert at_step(user, "life")["restarts"] == 1
        (space.output / "life/finish").touch()
        shown, said = follower.communicate(timeout=90)
    assert follower.returncode == 0, said
    assert shown.startswith(f"{revision} resumed\n")
    assert sorted(re.findall(r"^\[(\d)\] life (\d)", shown, re.MULTILINE)) == [
        ("0", "1"),
        ("0", "2"),
        ("1", "1"),
        ("1", "2"),
    ]

    (space.output / "other").mkdir()
    user("delete", "life")
    assert names(space, "jobs,services,configmaps,networkpolicies") == before
    user("results", "life", "--output-dir", tmp_path / "here")
    assert contents_of(tmp_path / "here/life") == contents_of(space.output / "life") != {}
    assert "Beside it are: life, other." in user("results", "lief", "--output-dir", tmp_path / "here", status=1).stderr
    assert "Add --yes" in user("delete", "life", "--purge", status=2).stderr
    assert (space.output / "life").exists()
    user("delete", "life", "--purge", "--yes")
    assert [path.name for path in space.output.iterdir()] == ["other"]
    assert len(space.get("persistentvolumeclaims")) == 2
    wait_until(lambda: not space.get("pods"), "the helper pods to go", pause=1)


def test_a_failed_revision_starts_again_and_an_older_one_is_offered_a_stop(space, user, tmp_path):
    run = prepared(space, tmp_path, "retry", nodes=1, launcher={"maxRestarts": 0})
    (directory := space.output / "retry").mkdir()
    directory.chmod(0o777)
    (directory / "fail").touch()
    assert "OSError: told to fail" in user("submit", run, "--follow", status=1).stderr.splitlines()[-1]

    (directory / "fail").unlink()
    first = user.json("submit", run)
    assert first["action"] == "resumed"
    at_step(user, "retry")
    experiment = user.json("status")["runs"][0]["experiment"]
    said = user("submit", run, "--set", "params.lr=1").stderr
    assert f"still going: {first['revision']}" in said
    assert re.search(f"new experiment, which starts at step 0.* --set experiment={experiment}", said)
    assert len(user.json("status")["runs"]) == 2
    user("submit", run, "--set", "params.lr=1", "--stop-older")
    newest = at_step(user, "retry")["revision"]
    assert [each["state"] for each in user.json("status", "retry")["runs"]] == ["Stopped", "Running"]

    user("delete", "retry", "--old")
    assert names(space, "jobs,services") == {f"Job/{newest}", f"Service/{newest}"}
    mounted = {each["configMap"]["name"] for each in volume_sources(space.pods()[0]["spec"]) if "configMap" in each}
    assert names(space, "configmaps") == {f"ConfigMap/{name}" for name in {*mounted, "kube-root-ca.crt"}}
    listed = user("results", "retry", "--output-dir", tmp_path, "--no-checkpoints").stderr
    assert dict(re.findall(r"(?m)^  (\w+): (.*)", listed)).keys() == {path.name for path in tmp_path.glob("retry/*")}
    assert '"lr": 1' in listed
    copied = contents_of(tmp_path / "retry")
    assert copied
    assert not any("checkpoints" in path.parts for path in copied)


def test_a_queued_run_stays_stopped_and_gitops_is_told_what_to_commit(space, user, tmp_path):
    run = prepared(space, tmp_path, "queued", nodes=1, kueue={"queue": "team"})
    submitted = user("submit", run)
    assert "has no Kueue" in submitted.stderr
    revision = submitted.stdout.split()[0]
    at_step(user, "queued")
    space.kubectl("label", "job", revision, "kustomize.toolkit.fluxcd.io/name=runs")
    for command in ("stop", "delete"):
        assert re.fullmatch(
            r"error: Flux manages .* Commit the run's removal.*\n", user(command, "queued", status=1).stderr
        )
    space.kubectl("label", "job", revision, "kustomize.toolkit.fluxcd.io/name-")

    # Kueue would resume a suspended Job, and this user may not edit its Workload.
    user("stop", "queued")
    assert names(space, "jobs,pods") == set()
    assert [file.read_text() for file in space.output.glob("queued/*/checkpoints/*")] == ["x"]
    assert [user.json("status")["runs"][0][key] for key in ("state", "step")] == ["Stopped", 125]
    assert user("submit", run).stdout == f"{revision} resumed\n"
    at_step(user, "queued")
    assert not any(name.endswith("-stopped") for name in names(space, "configmaps"))


def test_a_refusal_is_one_line_and_changes_nothing(space, user, tmp_path):
    refused = user("status", "-n", "kube-system", status=1).stderr
    assert re.fullmatch(r"error: \S+:editor may not list \w+ in the namespace kube-system\. .*\n", refused)
    missing = user("submit", write_run(tmp_path, "gang", "", nativeGang={"kubernetesVersion": "1.37"}), status=1).stderr
    assert missing.endswith(
        "error: this cluster has no PodGroup in scheduling.k8s.io/v1beta1. Install its CRD and controller first.\n"
    )
    assert names(space, "jobs,services,persistentvolumeclaims") == set()


@pytest.mark.parametrize("standing", [False, True], ids=["a pod for the while", "the component"])
def test_tensorboard_is_served_through_a_port_forward_only(lab, space, user, tmp_path, standing):
    built = kustomize_build(write_overlay(tmp_path, "local", components=["tensorboard"], namePrefix="ann-"))
    objects = [each for each in yaml.safe_load_all(built) if each["kind"] in ("PersistentVolumeClaim", "Deployment")]
    lab.offer_image(
        next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"]["containers"][0][
            "image"
        ]
    )
    space.apply(yaml.safe_dump_all(each for each in objects if standing or each["kind"] != "Deployment"))
    if standing:
        space.kubectl("wait", "--for=condition=Available", "deployments", "--all", "--timeout=90s")

    def fetch(url):
        return lab.run("/bin/busybox", "wget", "-Y", "off", "-qO-", url, check=False)

    with user.start("tensorboard", "--port", "0", *[] if standing else ["vision"]) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), server.stderr.read()
            location = json.loads(fetch(f"{url}data/environment").stdout)["data_location"]
            assert location.rstrip("/") == "/torchgang/output" + ("" if standing else "/vision")
            (pod,) = space.get("pods")
            assert "refused" in fetch(f"http://{pod['status']['podIP']}:6006/").stderr
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    space.kubectl("delete", "deployments", "--all")
    wait_until(lambda: not space.get("pods"), "its pod to go", pause=1)


def test_the_commands_treat_the_jobs_of_several_groups_as_one_run(lab, space, user, tmp_path):
    groups = [{"name": "big", "nodes": 1}, {"name": "small", "nodes": 1}]
    user("submit", prepared(space, tmp_path, "mixed", nodes=None, groups=groups))

    assert at_step(user, "mixed")["size"] == 2
    assert "[small-0] life 0 of pod 1" in user("logs", "mixed").stdout
    completing = ["_TORCHGANG_COMPLETE=bash_complete", f"COMP_WORDS=torchgang why -n {space.name} mi", "COMP_CWORD=4"]
    assert lab.run("env", *completing, BIN / "torchgang").stdout == "plain,mixed\n"

    user("stop", "mixed")
    assert [each["state"] for each in user.json("status")["runs"]] == ["Stopped"]
    user("delete", "mixed")
    assert names(space, "jobs,services,networkpolicies,configmaps") == {"ConfigMap/kube-root-ca.crt"}
