"""Checkpoints of users' own loops. result.json has what the release that wrote one reached undisturbed, by rank."""

import json
import shutil
from pathlib import Path

import pytest

from tests.loop.stops import start_until_done
from tests.ranks import as_under_torchrun, on_ranks
from tests.stored import loops


def resume(script, folder):
    as_under_torchrun()
    return start_until_done(script, folder)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("loop-format-1", loops.steps),
        ("loop-format-2", loops.batches),
        ("format-2/replicas/experiment", loops.replicas),
        ("format-2/sharded/experiment", loops.sharded),
        ("format-2/huggingface/experiment", loops.huggingface),
        ("format-2/lightning/experiment", loops.lightning),
    ],
)
def test_a_stored_checkpoint_resumes_to_the_weights_that_its_release_reached(tmp_path, name, script):
    stored = Path(__file__).parent / name
    expected = json.loads((Path(str(stored).removesuffix("/experiment")) / "result.json").read_text())
    ends = on_ranks(len(expected), resume, script, shutil.copytree(stored, tmp_path / "experiment"), server="trainers")
    assert [end.result for end in ends] == expected
    assert ends[0].trained == list(range(6, 12))
