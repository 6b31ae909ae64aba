"""What a launcher says of its agent's states."""

from dataclasses import replace
from unittest import mock

import pytest

from launcher.narrator import Narrator
from tests.launcher.simulation import Shape, World
from torchgang_runtime.events import Event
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
