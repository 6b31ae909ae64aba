"""A Run's `sweep`, `initFrom` and `reopen`, as they are rendered."""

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
    resource_list,
    with_function,
    write_files,
    write_run,
)
from torchgang import api
from torchgang.errors import FindingsError
from torchgang.function import process
from torchgang.function.helm import KIND, expand
from torchgang.kube import manifests
from torchgang.kube.trials import split_by_trial, trial_of
from torchgang.render import render_path, render_request, rendered_directory
from torchgang.render.request import Request

RATES = {"params.lr": [0.1, 0.2]}


def workloads(objects):
    return {json.dumps(trial_of(each)): each for each in objects if trial_of(each)}


def experiments(objects):
    return [each["metadata"]["labels"][manifests.EXPERIMENT] for each in workloads(objects).values()]


def test_each_combination_is_the_experiment_that_set_would_make_and_all_share_the_code(tmp_path, src):
    spec = {"code": {"dir": "src"}, "params": {"epochs": 3}}
    objects = render(tmp_path, **spec, sweep=RATES | {"params.model": ["a", "b", "c"]})
    assert [len(objects.role(role)) for role in ("code", "loop", "params", "output")] == [1, 3, 6, 1]
    assert [len(objects.of(kind)) for kind in ("Job", "Service", "NetworkPolicy")] == [6, 6, 6]
    assert api.check(objects) == []
    plain = write_run(tmp_path, **spec)
    for values, own in split_by_trial(objects):
        trial, alone = Rendered(own), Rendered(api.render(plain, values))
        assert trial.experiment == alone.experiment
        assert trial.volumes["params"] == alone.volumes["params"]


@pytest.mark.parametrize("spec", [{}, {"api": "jobset"}, {"api": "trainjob"}, {"api": "volcanojob"}, {"kueue": {}}])
def test_a_new_value_adds_objects_and_changes_none(tmp_path, spec):
    before = render(tmp_path, **spec, sweep=RATES)
    after = render(tmp_path, **spec, sweep={"params.lr": [0.05, 0.1, 0.2]})
    assert all(each in after for each in before)
    assert (len(workloads(before)), len(workloads(after))) == (2, 3)
    assert rendered_directory.files_for(before).items() < rendered_directory.files_for(after).items()


def test_trials_that_differ_only_in_size_or_variables_are_experiments_of_their_own(tmp_path):
    assert len(set(experiments(render(tmp_path, sweep={"nodes": [1, 2], "env.MODE": ["a", "b"]})))) == 4
    groups = render(tmp_path, groups=[{"name": "a"}, {"name": "b"}], sweep=RATES)
    assert [len(Rendered(own).of("Job")) for _, own in split_by_trial(groups)] == [2, 2]


def test_set_narrows_replaces_or_removes_a_sweep_and_values_stay_as_written(tmp_path):
    text = HEADER + "spec:\n  sweep:\n    params.lr: [1e-3, 2]\n    params.tag: ['1', $x]\n"

    def trials(*overrides):
        return [values for values, _ in split_by_trial(render_text(tmp_path, text, *overrides))]

    assert trials("params.lr=0.001") == [{"params.lr": 0.001, "params.tag": tag} for tag in ("$x", "1")]
    assert trials("sweep.params.lr=[3]", "sweep.params.tag=null") == [{"params.lr": 3}]
    assert trials("sweep=null") == [{}]
    whole = workloads(render_text(tmp_path, text))
    assert workloads(render_text(tmp_path, text, "params.lr=2")).items() <= whole.items()


def test_kustomize_helm_and_a_second_pass_give_the_same_trials(tmp_path):
    direct = render(tmp_path, sweep=RATES)
    assert workloads(build(with_function(tmp_path, "local"))) == workloads(direct)
    run = yaml.safe_dump(yaml.safe_load(HEADER) | {"spec": {"sweep": RATES}})
    assert expand({"apiVersion": manifests.API_VERSION, "kind": KIND, "run": run, "othersClaims": []}) == direct
    output, findings = process(resource_list(direct, sweep=RATES))
    assert (findings, manifests.load(output)[0]["items"]) == ([], direct)
    assert "from another Run" in process(resource_list(direct, sweep={"params.lr": [0.1]}))[1][0].message


def test_a_kustomizations_prefix_and_generated_secret_reach_every_trial(tmp_path):
    write_run(tmp_path, sweep=RATES, envFrom=[{"secretRef": {"name": "tokens"}}])
    generator = [{"name": "tokens", "literals": ["A=b"]}]
    objects = build(with_function(tmp_path, "local", namePrefix="ann-", namespace="team", secretGenerator=generator))
    (secret,) = objects.of("Secret")
    assert api.check(objects) == []
    for _, own in split_by_trial(objects):
        assert Rendered(own).revision.startswith("ann-demo-")
        assert Rendered(own).container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
    assert len(objects.of("Job")) == 2


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"sweep": {"lr": [1]}}, "If it is a hyperparameter, write params.lr."),
        ({"sweep": {"params.lr": 0.1}}, "Give a path and a list of its values"),
        ({"sweep": {"params": {"lr": [1]}}}, "Give a path and a list of its values"),
        ({"sweep": {"params.lr": []}}, "The list is empty."),
        ({"sweep": {"params.lr": [0.1, 0.2, 0.1]}}, "The list has '0.1' twice."),
        ({"sweep": {"params.lr": [1], "params": [{}]}}, "The sweep also sets params.lr."),
        ({"sweep": {"sweep.a": [1]}}, "not a field that a trial can set"),
        ({"sweep": {f"params.p{n}": list(range(100)) for n in range(9)}}, "The limit is 256."),
        ({"sweep": RATES, "experiment": "one"}, "choose one trial with --set params.lr=VALUE."),
        ({"sweep": {"params.device": ["cpu", "cuda"]}}, "params.device=cpu and params.device=cuda train the same."),
        ({"sweep": {"storage.data.size": ["1Gi", "2Gi"]}}, "share the PersistentVolumeClaim torchgang-data"),
        ({"initFrom": "pretrain"}, "Write RUN/EXPERIMENT."),
        ({"initFrom": "../other"}, "Write RUN or RUN/EXPERIMENT."),
    ],
)
def test_what_cannot_work_is_refused_once_with_its_fix(tmp_path, spec, said):
    assert refusal(tmp_path, **spec).count(said) == 1


def test_a_wrong_value_is_reported_at_its_own_line(tmp_path):
    write_files(tmp_path, {"run.yaml": HEADER + "spec:\n  sweep:\n    nodes:\n      - 1\n      - many\n"})
    with pytest.raises(FindingsError, match=r"run.yaml:8: error: spec.nodes: Found 'many'"):
        render_path(tmp_path / "run.yaml")


def test_init_from_is_part_of_the_experiment_and_reopen_is_not(tmp_path):
    plain, started, reopened = (render(tmp_path, **spec) for spec in ({}, {"initFrom": "a/b"}, {"reopen": True}))
    assert started.experiment != plain.experiment == reopened.experiment
    assert reopened.revision != plain.revision


def test_continuing_reaches_the_function_through_kustomize_and_yields_to_a_pinned_experiment(tmp_path):
    write_run(tmp_path, sweep=RATES)
    first, second = experiments(render_path(tmp_path / "run.yaml"))
    continued = render_request(with_function(tmp_path, "local"), Request(continued={'{"params.lr":0.1}': "old"}))
    assert set(experiments(continued)) == {"old", second} != {first, second}
    pinned = Rendered(render_request(write_run(tmp_path), Request(["experiment=mine"], {"{}": "old"})))
    assert (pinned.experiment, pinned.env["TORCHGANG_REOPEN"]) == ("mine", "true")
