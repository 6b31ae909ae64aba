"""What the ranks give up when their pod's memory has room for only two snapshots."""

import time

import pytest

from torchgang_checkpoint import saver as saving
from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.saver import Occasion, Saver, Unsaved
from torchgang_runtime.snapshots import FLUSHING, STORED

SIZE = 100_000


@pytest.fixture
def saver(tmp_path, monkeypatch):
    for name, value in {"SNAPSHOT_DIR": tmp_path / "memory", "GENERATION": 1, "OUTPUT_DIR": tmp_path}.items():
        monkeypatch.setenv(f"TORCHGANG_{name}", str(value))
    made = Saver(tmp_path / "checkpoints", ControlGroup(alone=True), lambda: None)
    made.memory.note_room(int(2.5 * SIZE))
    return made


def save(saver, step, occasion):
    contents = {"file": lambda write: write(bytes(SIZE))}
    saver.save(Unsaved(f"step-{step}", step, {}, contents, {"file": SIZE}, time.monotonic()), occasion)
    saver.wait()
    return [each.snapshot.step for each in saver.memory.shares()]


@pytest.mark.parametrize("occasion", [Occasion.ASKED, Occasion.STOP])
def test_a_snapshot_that_is_being_flushed_is_not_given_up(saver, occasion):
    assert [save(saver, step, Occasion.TIMER) for step in (1, 2, 3)] == [[1], [1, 2], [1, 2]]
    saver.memory.mark("step-1", FLUSHING)
    assert save(saver, 4, occasion) == [1, 4]


def test_the_timer_does_not_wait_for_ever_for_room_that_a_stored_snapshot_has(saver, monkeypatch):
    save(saver, 1, Occasion.TIMER)
    (saver.memory.root / "step-1.0/a-partners-too").write_bytes(bytes(SIZE))
    monkeypatch.setattr(saving, "PATIENCE_SECONDS", 0)
    assert save(saver, 2, Occasion.TIMER) == [1]
    saver.memory.mark("step-1", STORED)
    assert save(saver, 3, Occasion.TIMER) == [3]
