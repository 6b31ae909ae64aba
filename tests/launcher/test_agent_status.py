"""What a launcher says of its agent's states."""

from dataclasses import replace
from unittest import mock

import pytest

from launcher.narrator import Narrator
from tests.launcher.simulation import Shape, World
from torchgang_gang.protocol import Phase
from torchgang_runtime.events import Cause, Event, Reason
from torchgang_runtime.progress import Progress

LONG = 1000


@pytest.mark.parametrize(
    ("moments", "warnings"),
    [
        ([(1, 0, 5, 0), (1, 0, 6, 1), (1, 0, 7, LONG), (1, 0, 8, 2 * LONG)], 1),
        ([(1, 0, 5, 0), (1, 0, 6, 1), (2, 0, 6, LONG), (2, 0, 7, 2 * LONG)], 0),
        ([(1, 1, 5, 0), (1, 1, 6, LONG), (2, 0, 7, LONG + 1)], 0),
    ],
    ids=["a slow step", "a wait between generations", "another pod takes rank 0"],
)
def test_only_a_step_that_outlasts_the_grace_period_draws_its_warning(moments, warnings):
    world = World(Shape(3, 3), seed=0)
    for _ in range(24):
        world.tick()
    log = mock.Mock(status=Event(version=1, kind="status", state="training"))
    narrator, before = Narrator(log, mock.Mock(complete=lambda event: event)), world.pods[0].agent
    for generation, node_rank, step, now in moments:
        state = replace(
            before,
            now=now,
            report=before.report._replace(generation=generation, progress=Progress(step=step, total=100, pulse=step)),
            assignment=before.assignment._replace(node_rank=node_rank),
        )
        narrator.follow(before, state, "")
        before = state
    assert sum("a step took" in call.args[0] for call in log.say.call_args_list) == warnings


@pytest.mark.parametrize("kept", [(4, 4, 4), (0, 0, 4), (0, 4, 4)])
def test_the_step_that_a_stop_has_saved_is_said_once_however_late_it_is_counted(kept):
    world = World(Shape(2, 2, 0), seed=0)
    for _ in range(24):
        world.tick()
    log = mock.Mock(status=Event(version=1, kind="status", state="training"))
    narrator, before = Narrator(log, mock.Mock(complete=lambda event: event)), world.pods[0].agent
    for step in kept:
        report = before.report._replace(phase=Phase.IDLE, progress=Progress(step=4, saved=step, total=9, pulse=5))
        state = replace(before, report=report, stop=Cause(Reason.STOPPED, "told to stop"))
        narrator.follow(before, state, "")
        before = state
    assert [call.args[1] for call in log.emit.call_args_list if call.args[1]] == ["progress: step 4/9, saved 4"]
