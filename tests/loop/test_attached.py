"""Unchanged scripts on Transformers' and Lightning's Trainer, stopped and resumed."""

import contextlib
import io
import os
from collections import Counter
from functools import partial
from unittest import mock

import pytest

from tests.loop import unchanged
from tests.loop.stops import assert_exact, calm_and_rough, start_until_done
from tests.loop.unchanged import attached, lightning_script, plain, transformers_script
from tests.ranks import on_ranks

BEST = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2, "save_total_limit": 2}
BEST |= {"load_best_model_at_end": True, "patience": 2, "resumes": True}
PLATEAU = {"eval_strategy": "epoch", "lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "loss"}
PLATEAU |= {"lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9}, "num_train_epochs": 3}
# An epoch has four batches.
CASES = {
    "Transformers": (transformers_script, {}, (0, 2, 3, 7)),
    "Transformers with its best model and early stopping": (transformers_script, BEST, (1, 2, 5)),
    "Transformers with an evaluation in each epoch": (transformers_script, PLATEAU, (3, 7)),
    "Transformers with one update in an epoch": (transformers_script, {"gradient_accumulation_steps": 4}, (0,)),
    "Transformers called twice": (transformers_script, {"calls": 2, "max_steps": 2}, (1, 100)),
    "Transformers on a stream": (transformers_script, {"stream": True, "max_steps": 7}, (1, 3, 5)),
    "Lightning": (lightning_script, {}, (0, 3, 5, 11)),
    "Lightning in its own order": (lightning_script, {"own_order": True, "rows": 8, "max_epochs": 2}, (1, 3, 5)),
    "Lightning on a stream": (lightning_script, {"stream": True, "accumulate_grad_batches": 2}, (0, 1, 2)),
    "Lightning with a group added": (lightning_script, {"callbacks": lambda c: [c.BackboneFinetuning(1)]}, (5, 9)),
    "Lightning with an average": (
        lightning_script,
        {"callbacks": lambda c: [getattr(c, "EMAWeightAveraging", c.Callback)()], "max_epochs": 2},
        (2, 7),
    ),
}
# Each is stopped after its first step on three ranks, and goes on with two.
RESIZED = {
    "Transformers, dividing": (transformers_script, {"rows": 48, "gradient_accumulation_steps": 2}),
    "Transformers, not dividing": (transformers_script, {"rows": 30}),
    "Lightning, dividing": (lightning_script, {"rows": 48, "accumulate_grad_batches": 2, "max_epochs": 2}),
    "Lightning, not dividing": (lightning_script, {"rows": 30, "max_epochs": 2}),
    "a stream": (transformers_script, {"stream": True, "max_steps": 3}),
}
# tests/drills/test_fine_tuning.py runs them all, on each release.
if "EVERY_CASE" not in os.environ:
    CASES = {name: CASES[name] for name in ("Transformers with an evaluation in each epoch", "Lightning")}


def one_start(folder, script, options, *, stops):
    """What it prints, and the rows that it trains on."""
    unchanged.rows_seen.clear()
    printed = io.StringIO()

    def tick(_):
        os.kill(os.getpid(), 15) if stops else None

    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        attached(script, folder, tick, **options)
    return printed.getvalue(), list(unchanged.rows_seen)


def on_three(directory):
    cases = {name: (partial(attached, script, **options), stops) for name, (script, options, stops) in CASES.items()}
    ends = calm_and_rough(cases, directory)
    for name, (script, options, _) in CASES.items():
        ends["plain", name] = start_until_done(partial(plain, script, **options), directory / name / "plain")
    # The stop at a step that never comes only allows for another start.
    script = partial(attached, transformers_script, evaluation_stops=[4, 8], **PLATEAU)
    ends["in an evaluation"] = start_until_done(script, directory / "evaluation", (-1, -1))
    script = partial(attached, transformers_script, max_steps=1, auto_find_batch_size=True)
    ends["untested"] = start_until_done(script, directory / "untested")
    script = partial(attached, transformers_script, max_steps=2, unstorable=True)
    ends["unstorable"] = start_until_done(script, directory / "unstorable")
    script = partial(attached, transformers_script, max_steps=2)
    for name, arguments in (("initFrom unused", []), ("initFrom given", ["--model=/output/lm/a/final"])):
        with mock.patch.dict(os.environ, TORCHGANG_INIT_FROM="/output/lm/a"), mock.patch("sys.argv", ["t", *arguments]):
            ends[name] = start_until_done(script, directory / name, (0,))
    return ends | {("first", name): one_start(directory / name, *case, stops=True) for name, case in RESIZED.items()}


@mock.patch.dict(os.environ, TORCHGANG_NODES="3", TORCHGANG_MIN_NODES="2")
def on_two(directory):
    with mock.patch.object(unchanged, "as_under_torchrun", partial(as_two_pods, unchanged.as_under_torchrun)):
        return {name: one_start(directory / name, *case, stops=False) for name, case in RESIZED.items()}


def as_two_pods(as_one):
    as_one()
    os.environ["LOCAL_WORLD_SIZE"] = "1"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("attached")


@pytest.fixture(scope="module")
def ends(directory):
    return on_ranks(3, on_three, directory, server="trainers")


@pytest.fixture(scope="module")
def resized(ends, directory):
    return on_ranks(2, on_two, directory, server="trainers")


@pytest.mark.parametrize("name", CASES)
def test_a_script_computes_the_same_bits_with_and_without_and_wherever_it_is_stopped(ends, name):
    assert [each[name][0].result for each in ends] == [each["plain", name].result for each in ends]
    assert_exact(ends, name, CASES[name][2])


def test_a_stop_in_an_evaluation_does_not_wait_for_its_end_and_it_is_made_again(ends):
    calm, stopped = ends[0]["Transformers with an evaluation in each epoch"][0], ends[0]["in an evaluation"]
    assert (stopped.stops, stopped.trained, stopped.result) == (2, calm.trained, calm.result)
    assert stopped.printed.index("told to stop: step 4 is saved") < stopped.printed.index("eval_loss")


def test_a_set_up_that_is_not_tested_is_told_so_and_left_alone(ends, directory):
    assert "not tested with auto_find_batch_size, so it leaves this training alone" in ends[0]["untested"].printed
    assert [each.name for each in (directory / "untested").iterdir()] == ["own"]


def test_a_state_that_cannot_be_saved_does_not_fail_the_run(ends):
    assert ends[0]["unstorable"].trained == [0, 1]
    assert "warning: torchgang saves no more of this training" in ends[0]["unstorable"].printed


def test_first_weights_that_a_trainer_is_not_given_are_warned_of_at_its_first_start(ends):
    warning = "initFrom loads no weights into a Trainer"
    assert [ends[0][name].printed.count(warning) for name in ("initFrom unused", "initFrom given")] == [1, 0]


@pytest.mark.parametrize("trainer", ["Transformers", "Lightning"])
@pytest.mark.parametrize(("kind", "said"), [("dividing", "stays 12"), ("not dividing", "has changed from 6 to 8")])
def test_on_fewer_ranks_each_row_is_trained_on_once_in_the_epoch(ends, resized, trainer, kind, said):
    name = f"{trainer}, {kind}"
    size, before = RESIZED[name][1]["rows"], [row for each in ends for row in each["first", name][1]]
    rest = [row for each in resized for row in each[name][1][: (size - len(before)) // 2]]
    assert sorted(before + rest) == list(range(size))
    assert min(Counter(before + [row for each in resized for row in each[name][1]]).values()) == 2
    assert f"the global batch {said}" in resized[0][name][0]


def test_a_loader_that_fits_only_its_size_waits_for_it(resized):
    assert resized[0]["a stream"] == ("what is saved fits only 3 ranks, so the run waits for that many\n", [])
