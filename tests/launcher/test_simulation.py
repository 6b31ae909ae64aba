"""Seeded schedules of faults against the pure coordinator and agents. For more: SCHEDULES=100000 pytest --timeout 0"""

import copy
import os
import random
import re

import pytest

from tests.launcher.simulation import KINDS, SHAPES, Fault, Shape, World
from torchgang_gang import agent_state, coordinator, replicas
from torchgang_gang.protocol import Tick
from torchgang_runtime.events import Reason


def simulate(seed):
    chance = random.Random(seed)
    delays, lengths = [3, 0, 0.5, 1, 2, 5, 6.5], [1, 3, 5, 8, 15]
    faults = [
        Fault(chance.choice(delays), chance.choice(KINDS), chance.randrange(4), chance.choice(lengths))
        for _ in range(chance.randint(1, 10))
    ]
    shape = chance.choice(SHAPES)
    try:
        World(shape, seed).run(faults)
    except AssertionError as error:
        error.add_note(f"seed {seed}: {shape}, {faults}")
        raise


def test_one_writer_no_false_success_no_endless_wait_and_no_budget_misspent():
    for seed in range(int(os.environ.get("SCHEDULES", "300"))):
        simulate(seed)


def test_dropped_connections_do_not_count_as_kills_under_the_next_leader():
    kinds = [(6.5, "kill", 0), (2, "lossy network", 1), (0.5, "crash", 0), (6.5, "hang", 0), (1, "kill", 3)]
    world = World(Shape(2, 2, 1), seed=2260)
    world.run([Fault(*each, 8) for each in kinds])
    assert world.jobs[0].failure is None


# With a seed that finds each. After a change of the simulation, the test searches on from there.
@pytest.mark.parametrize(
    ("module", "name", "planted", "found", "seed"),
    [
        (coordinator, "FENCE_MARGIN_SECONDS", -4, "two writers", 0),
        (agent_state, "SETTLE_SECONDS", 0, "a false success", 0),
        (coordinator, "_DISRUPTIONS", (Reason.NODE_FAULT, Reason.SUPERSEDED), "no crash|restarts left", 0),
        (coordinator.budgets, "has_progressed", lambda *_: True, "waits for ever", 0),
        (replicas._Whereabouts, "is_among", lambda found, *_: bool(found.holders), "a mix of two snapshots", 0),
        (replicas._Planner, "_note_stored", lambda *_: None, "before the last snapshot is on the volume", 0),
    ],
    ids=[
        "a silent pod is not waited for",
        "an exit 0 is believed at once",
        "evictions count",
        "no crash counts",
        "any share makes a snapshot",
        "the last flush is not waited for",
    ],
)
def test_a_planted_fault_is_found(monkeypatch, module, name, planted, found, seed):
    monkeypatch.setattr(module, name, planted)
    for tried in range(seed, seed + 2000):
        try:
            simulate(tried)
        except AssertionError as error:
            if re.search(found, str(error)):
                print(f"found by the seed {tried}")
                return
    pytest.fail("no schedule has found it")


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


@pytest.mark.parametrize(
    ("victim", "saves", "fails"), [(1, False, True), (0, False, True), (1, True, False), (2, False, False)]
)
def test_only_kills_of_pods_with_ranks_and_with_no_progress_between_them_fail_a_run(monkeypatch, victim, saves, fails):
    monkeypatch.setattr("tests.launcher.simulation.TRAINING_SECONDS", 1000)
    world = World(Shape(2, 2, 1) if victim == 2 else Shape(2, 2), seed=0)
    (job,) = world.jobs
    job.replace = lambda pod, _: job.due.update({pod.index: world.now + 1})
    for _ in range(6):
        for _ in range(24):
            world.tick()
        if saves:
            world.inject(Fault(0, "checkpoint", world.pods.index(job.pods[0]), 0))
            for _ in range(6):
                world.tick()
        if not job.failure:
            job.pods[victim].die(137)
    assert bool(job.failure and "killed 4 times" in job.failure.message) is fails
