"""What a team shares: defaults, labels, being told, and runs that follow each other."""

import json

import pytest
import yaml

from tests.function.runs import (
    HEADER,
    Rendered,
    build,
    refusal,
    render,
    render_text,
    run_program,
    with_function,
    write_files,
    write_run,
)
from torchgang import api
from torchgang.errors import FindingsError
from torchgang.function import helm
from torchgang.render import render_path
from torchgang.workloads import read_gangs

TEAM = f"""{HEADER}spec:
  platform: gke
  image: ours:1
  gpu: {{count: 8, type: h100}}
  env: {{A: team, B: team, C: team}}
  tolerations: [{{key: team, operator: Exists}}]
  kueue: {{queue: research}}
"""


@pytest.fixture
def mine(tmp_path):
    write_files(tmp_path, {"team.yaml": TEAM, "mine/train.py": "print(1)"})
    return tmp_path / "mine"


@pytest.mark.parametrize("env", [{"B": "own", "D": "own"}, [{"name": name, "value": "own"} for name in "BD"]])
def test_a_run_that_extends_another_is_the_one_that_spells_it_all_out(mine, env):
    tolerations = [{"key": "own", "operator": "Exists"}]
    spelt = yaml.safe_load(TEAM)["spec"] | {"gpu": {"count": 2, "type": "h100"}, "tolerations": tolerations}
    spelt |= {"env": {"A": "team", "C": "team", "B": "own", "D": "own"}, "kueue": None}
    own = {"gpu": {"count": 2}, "env": env, "tolerations": tolerations, "kueue": None}
    assert render(mine, extends="../team.yaml", **own) == render(mine, **spelt)


def test_the_teams_labels_merge_and_a_fault_in_them_names_their_file(mine):
    def write_team(labels):
        team = yaml.safe_load(TEAM) | {"metadata": {"name": "team", "labels": labels}}
        write_files(mine.parent, {"team.yaml": yaml.safe_dump(team)})

    write_team({"team": "vision", "tier": "low", "paid": "later"})
    (job,) = render(mine, {"labels": {"tier": "high", "paid": None}}, extends="../team.yaml").of("Job")
    for labels in (job["metadata"]["labels"], job["spec"]["template"]["metadata"]["labels"]):
        assert [labels.get(key) for key in ("team", "tier", "paid")] == ["vision", "high", None]
    write_team({"team": "not a label"})
    assert "team.yaml:5: error: metadata.labels.team" in refusal(mine, extends="../team.yaml")


def test_every_route_reads_the_defaults(mine, monkeypatch):
    expected = render(mine, extends="../team.yaml").revision
    monkeypatch.chdir(mine)
    assert build(with_function(mine, "gke")).revision == expected
    run = yaml.safe_load(HEADER) | {"spec": {"extends": "../team.yaml"}}
    assert Rendered(api.render(run)).revision == expected
    wrapped = {"apiVersion": run["apiVersion"], "kind": helm.KIND, "run": json.dumps(run), "othersClaims": []}
    assert Rendered(helm.expand(wrapped)).revision == expected
    assert render_text(mine, HEADER, "extends=../team.yaml").revision == expected
    assert api.check(write_run(mine, extends="../team.yaml", nodes=0))[0].field == "spec.nodes"


def test_set_and_a_sweep_come_after_the_defaults_and_paths_start_from_their_own_file(mine):
    middle = f"{HEADER}spec: {{extends: ../team.yaml, code: {{dir: ../mine}}, sweep: {{env.A: [x, y]}}}}"
    write_files(mine.parent, {"group/middle.yaml": middle})
    objects = render_text(mine / "deep", f"{HEADER}spec: {{extends: ../../group/middle.yaml}}", "env.B=null")
    envs = [Rendered([job]).env for job in objects.of("Job")]
    assert sorted((env["A"], env.get("B"), env["C"]) for env in envs) == [("x", None, "team"), ("y", None, "team")]
    assert objects.sent == ["train.py"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("count: 8", "count: many", "team.yaml:7: error: spec.gpu.count"),
        ("image:", "imag:", "team.yaml:6: error: spec.imag"),
        ("type: h100", "type: h101", "team.yaml:7: error: spec.gpu.type"),
        ("A: team", "RANK: team", "team.yaml:8: error: spec.env"),
        ("gke", "[gke", "team.yaml:6: error: This is not valid YAML"),
        ("kind: Run", "kind: Secret", "team.yaml is not a Run"),
        ("platform: gke", "extends: mine/run.yaml", "team.yaml:5: error: spec.extends: These files form a circle"),
        ("platform: gke", "extends: ./team.yaml", "form a circle"),
        ("platform: gke", "extends: absent.yaml", "team.yaml:5: error: spec.extends: There is no file"),
        ("platform: gke", "extends: [a]", "team.yaml:5: error: spec.extends"),
    ],
)
def test_an_error_names_the_file_that_it_is_in(mine, old, new, said):
    write_files(mine.parent, {"team.yaml": TEAM.replace(old, new)})
    assert said in refusal(mine, extends="../team.yaml", env={"Z": "own"})


def test_an_error_of_the_runs_own_stays_in_its_file(mine):
    with pytest.raises(FindingsError, match=r"run\.yaml:7: error: spec\.env"):
        render_text(mine, f"{HEADER}spec:\n  extends: ../team.yaml\n  env:\n    RANK: 1\n")


def test_a_one_line_run_takes_the_defaults_and_prints_that_it_does(mine, monkeypatch):
    def printed(*flags):
        done = run_program("torchgang", "run", "--print", *flags, "train.py", cwd=mine, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert yaml.safe_load(printed("--extends", "../team.yaml"))["spec"]["nodes"] == 1
    write_files(mine.parent, {"team.yaml": TEAM + "  nodes: 3\n"})
    monkeypatch.setenv("TORCHGANG_EXTENDS", "../team.yaml")
    assert "ours:1" not in (text := printed("--gpus", "2"))
    assert [render_text(mine, text).env[name] for name in ("PET_NNODES", "PET_NPROC_PER_NODE")] == ["3", "2"]
    assert "A" not in render_text(mine, printed("--set", "env.A=null")).env


def test_a_run_in_a_kustomization_says_what_it_leaves_out(tmp_path, capsys):
    file = write_run(with_function(tmp_path, "gke"), platform="gke")
    render_path(file)
    assert capsys.readouterr().err == ""
    write_run(with_function(tmp_path, "gke", namespace="team", images=[{"name": "a", "newName": "b"}]))
    render_path(file)
    said = capsys.readouterr().err
    assert all(word in said for word in ("overlays/gke", "namespace", "images", f"name the directory {tmp_path}"))


@pytest.mark.parametrize("spec", [{}, {"api": "jobset"}, {"api": "volcanojob"}, {"api": "trainjob"}])
def test_a_runs_labels_reach_its_pods_but_a_queues_does_not(tmp_path, spec):
    labels = {"team": "vision", "kueue.x-k8s.io/max-exec-time-seconds": "60"}
    (gang,) = read_gangs(render(tmp_path, {"labels": labels}, **spec), uid="")
    assert labels.items() & gang.groups[0].labels(0).items() == {("team", "vision")}


def test_notify_and_metrics_are_no_part_of_the_experiment_and_open_one_port(tmp_path):
    plain, told = render(tmp_path), render(tmp_path, notify={"secret": "hook"}, metrics={})
    assert told.experiment == plain.experiment
    assert told.env["TORCHGANG_WEBHOOK_URL"] == {"secretKeyRef": {"name": "hook", "key": "url", "optional": True}}
    (port,) = told.container["ports"]
    own, opened = told.of("NetworkPolicy")[0]["spec"]["ingress"]
    assert ("ports" not in own, opened) == (True, {"ports": [{"port": port["containerPort"], "protocol": "TCP"}]})
    assert api.check(told) == []
    assert "Set spec.notify" in refusal(tmp_path, env={"TORCHGANG_WEBHOOK_URL": "https://example.com"})


def test_a_runs_name_alone_is_for_the_commands_that_can_look_it_up(tmp_path):
    assert "Write RUN/EXPERIMENT" in refusal(tmp_path, initFrom="lm")
    assert api.check(tmp_path / "run.yaml") == []

    def local(name, **spec):
        command = ["python3", "-c", "import os; print('from', os.environ.get('TORCHGANG_INIT_FROM'))"]
        file = write_run(tmp_path, {"name": name}, **{"nodes": 1, "command": command} | spec)
        return run_program("torchgang", "local", file, cwd=tmp_path, text=True)

    assert "no files on this output volume" in local("next", initFrom="lm").stderr
    assert local("broken", command=["false"], launcher={"maxRestarts": 0}).returncode == 1
    assert "of which no experiment has finished" in local("next", initFrom="broken").stderr
    assert [local("lm", experiment=name).returncode for name in ("b", "a")] == [0, 0]
    assert local("lm", experiment="c", command=["false"], launcher={"maxRestarts": 0}).returncode == 1
    assert f"from {tmp_path}/output/lm/a" in "".join((done := local("next", initFrom="lm")).stdout + done.stderr)
    assert "had already finished" in local("next", initFrom="lm/a").stderr


@pytest.mark.parametrize(
    ("spec", "counter", "most"),
    [
        ({}, "job-index-failure-count", "3"),
        ({"api": "jobset"}, "restart-attempt", "3"),
        ({"api": "jobset", "minNodes": 1}, "job-index-failure-count", "3"),
        ({"api": "trainjob"}, "restart-attempt", "3"),
        ({"api": "trainjob", "trainJob": {"runtime": "theirs"}}, "restart-attempt", None),
        ({"api": "volcanojob", "volcano": {"maxRestarts": 7}}, "job-retry-count", "7"),
    ],
)
def test_a_pod_that_notifies_knows_which_try_is_the_last(tmp_path, spec, counter, most):
    (gang,) = read_gangs(render(tmp_path, notify={"secret": "hook"}, **spec), uid="")
    env = {each["name"]: each for each in gang.groups[0].container["env"]}
    assert counter in env["TORCHGANG_FAILED_TRIES"]["valueFrom"]["fieldRef"]["fieldPath"]
    assert env.get("TORCHGANG_MOST_FAILED_TRIES", {}).get("value") == most
