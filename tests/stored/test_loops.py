"""Checkpoints of users' own loops. result.json has what the release that wrote one reached undisturbed, by rank."""

import json
import shutil
from pathlib import Path

import pytest

from tests.loop.stops import start_until_done
from tests.ranks import on_ranks
from tests.stored import loops


@pytest.mark.parametrize(("name", "script"), [("loop-format-1", loops.steps), ("loop-format-2", loops.batches)])
def test_a_stored_checkpoint_resumes_to_the_weights_that_its_release_reached(tmp_path, name, script):
    folder = shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    expected = json.loads((folder / "result.json").read_text())
    ends = on_ranks(len(expected), start_until_done, script, folder)
    assert [end.result for end in ends] == expected
    assert ends[0].trained == list(range(6, 12))
