"""Seeded schedules of faults against the pure coordinator and agents. For more: SCHEDULES=100000 pytest --timeout 0"""

import copy
import os
import re

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from launcher import agent_state, coordinator
from launcher.protocol import Tick
from tests.launcher.simulation import KINDS, SHAPES, Fault, Shape, World
from torchgang_runtime.events import Reason

FAULTS = st.builds(
    Fault,
    after=st.sampled_from([3, 0, 0.5, 1, 2, 5, 6.5]),
    kind=st.sampled_from(KINDS),
    pod=st.integers(0, 3),
    seconds=st.sampled_from([1, 3, 5, 8, 15]),
)


def simulate(schedules, phases=tuple(Phase), looking_for=""):
    @settings(
        max_examples=schedules,
        phases=phases,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from(SHAPES), st.lists(FAULTS, min_size=1, max_size=10), st.integers(0, 2**16))
    def schedule(shape, faults, seed):
        try:
            World(shape, seed).run(faults)
        except AssertionError as error:
            if re.search(looking_for, str(error)):
                raise

    schedule()


def test_one_writer_no_false_success_no_endless_wait_and_no_budget_misspent():
    simulate(int(os.environ.get("SCHEDULES", "300")))


@pytest.mark.parametrize(
    ("module", "name", "planted", "found"),
    [
        (coordinator, "FENCE_MARGIN_SECONDS", -4, "two writers"),
        (agent_state, "SETTLE_SECONDS", 0, "a false success"),
        (coordinator, "_DISRUPTIONS", (Reason.NODE_FAULT, Reason.SUPERSEDED), "no crash|restarts left"),
        (coordinator.budgets, "has_progressed", lambda *_: True, "waits for ever"),
    ],
    ids=[
        "a silent pod is not waited for",
        "an exit 0 is believed at once",
        "evictions count",
        "no crash counts",
    ],
)
def test_a_planted_fault_is_found(monkeypatch, module, name, planted, found):
    monkeypatch.setattr(module, name, planted)
    with pytest.raises(AssertionError, match=found):
        simulate(2000, phases=[Phase.generate], looking_for=found)


def test_a_step_leaves_the_state_that_it_was_given_alone():
    world = World(Shape(3, 3), seed=0)
    for _ in range(24):
        world.tick()
    leader = world.jobs[0].pods[0]
    assert leader.leader.stage is coordinator.Stage.RUNNING
    for step, state in ((coordinator.step, leader.leader), (agent_state.step, leader.agent)):
        before = copy.deepcopy(state)
        # So late that everyone counts as silent.
        first, second = (step(state, Tick(world.now + 60)) for _ in range(2))
        assert state == before != first[0]
        assert first == second


def test_a_pod_stops_when_another_may_have_left_the_leader_though_the_leader_still_answers():
    world = World(Shape(3, 1), seed=0)
    for _ in range(24):
        world.tick()
    state = world.pods[1].agent
    for lag, stops in ((0, False), (state.settings.silence_seconds + 1, True)):
        command = state.command._replace(acknowledged=world.now, lag=lag)
        _, effects = agent_state.step(state, agent_state.Commanded(world.now, command))
        assert (agent_state.Stop(world.now) in effects) is stops
