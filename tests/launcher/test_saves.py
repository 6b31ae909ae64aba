"""Which of a script's checkpoints is chosen, and what is kept of them, with the test in the script's place."""

import errno
import io
import itertools
import os
import pickle
import zipfile
from pathlib import Path

import pytest

from tests.launcher.simulation import SETTINGS
from torchgang_gang.protocol import Assignment
from torchgang_gang.settings import ResumeRule
from torchgang_runtime import volume
from torchgang_runtime.log import Log
from torchgang_workers.files import checkpoint_part, is_torn
from torchgang_workers.results import PodGeneration, Results

CLOCK = itertools.count(1_700_000_000)


def archive(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr("data", text * 2000)
    return content.getvalue()


def write(root, files, at=None):
    at = at or next(CLOCK)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
        os.utime(root / name, (at, at))


class Start:
    """One pod's generation. Dropping it is a sudden death."""

    def __init__(self, directory, generation, pattern, place=0, pods=1):
        self.code, self.output, self.checkpoints = directory / f"code-{generation}-{place}", directory / "out", 0
        self.code.mkdir()
        settings = SETTINGS._replace(has_own_code=True, resume=pattern and ResumeRule(pattern))
        env = {"TORCHGANG_OUTPUT_DIR": str(self.output), "TORCHGANG_CODE_DIR": str(self.code)}
        self.results = Results(settings, env, lambda: None, Log())
        self.current = PodGeneration(generation, Assignment(place, pods, place))
        self.given = Path(self.results.prepare(self.current, lambda: None)).name

    def saves(self, root, files, at=None):
        write(root, files, at)
        self.current.files._volume_at = 0  # a look that was slow puts the next one off
        self.results.tend(self.current, lambda: setattr(self, "checkpoints", self.checkpoints + 1))


def trainer_checkpoint(step, ranks):
    names = ["model.bin", "trainer_state.txt", *(f"rng_state_{rank}.pth" for rank in range(ranks))]
    return {f"checkpoint-{step}/{name}": b"%d" % step for name in names}


def test_the_checkpoints_of_fewer_ranks_count_and_one_that_lacks_a_ranks_file_does_not(tmp_path):
    first = Start(tmp_path, 1, "checkpoint-*")
    first.saves(first.output, trainer_checkpoint(100, 4))
    second = Start(tmp_path, 2, "checkpoint-*")
    for step in (200, 300):
        second.saves(second.output, trainer_checkpoint(step, 2))
    second.saves(second.output, trainer_checkpoint(400, 1))
    assert (second.given, second.checkpoints) == ("checkpoint-100", 2)
    assert Start(tmp_path, 3, "checkpoint-*").given == "checkpoint-300"


@pytest.mark.parametrize("place", ["code", "output"])
@pytest.mark.parametrize(
    ("good", "cut"),
    [
        ({"asr_log_mel.pt": archive("a")}, {"asr_log_mel.pt": archive("b")[:900]}),
        ({"asr.pt": pickle.dumps("a" * 99)}, {"asr.pt": pickle.dumps("b" * 99)[:50]}),
        ({"asr.pt": b"of no format"}, {"asr.pt": b""}),
        ({"asr.pt/model": b"1", "asr.pt/optimizer": b"1"}, {"asr.pt/model": b"2"}),
    ],
    ids=["zip", "pickle", "emptied", "directory"],
)
def test_the_only_good_checkpoint_outlives_a_save_over_it(tmp_path, place, good, cut):
    first = Start(tmp_path, 1, "asr*.pt")
    for files in (good, cut):
        first.saves(getattr(first, place), files)
    second = Start(tmp_path, 2, "asr*.pt")
    assert second.given == next(iter(good)).partition("/")[0]
    assert {name: (getattr(second, place) / name).read_bytes() for name in good} == good


def test_a_whole_checkpoint_that_no_pod_has_seen_is_used(tmp_path):
    write(Start(tmp_path, 1, "last.pkl").output, {"last.pkl": b"of no format"})
    assert Start(tmp_path, 2, "last.pkl").given == "last.pkl"


@pytest.mark.parametrize("name", ["checkpoint-{step}/rank-{rank}.pt", "checkpoint-{rank}.pt"])
def test_pods_that_save_beside_their_code_go_on_from_one_step(tmp_path, name):
    pods = [Start(tmp_path, 1, None, place, 2) for place in (0, 1)]
    for step, at in ((1, 1000), (2, 1010), (3, 1020)):
        for rank, pod in enumerate(pods[: 1 if step == 3 else 2]):
            pod.saves(pod.code, {name.format(step=step, rank=rank): b"%d" % step}, at + rank)
    for pod in [Start(tmp_path, 2, None, place, 2) for place in (0, 1)]:
        assert [(pod.code / name.format(step=2, rank=rank)).read_bytes() for rank in (0, 1)] == [b"2", b"2"]
        assert not (pod.code / "checkpoint-3").exists()


@pytest.mark.parametrize("cut_at", range(1, 3))
def test_on_a_volume_that_cannot_rename_a_copy_that_is_cut_short_leaves_a_whole_file(tmp_path, monkeypatch, cut_at):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no rename")

    def sync(_, calls=itertools.count(1)):  # noqa: B008
        if next(calls) == 2 * cut_at - 1:
            raise KeyboardInterrupt

    (tmp_path / "last.pt").write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pathlib.Path.replace", refuse), patch.setattr("os.fsync", sync)
        volume.copy_whole(io.BytesIO(b"new"), tmp_path / "last.pt", lambda: None)
    volume.finish_copies(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"last.pt": [b"old", b"new"][cut_at - 1]}


def test_a_safetensors_file_is_torn_at_all_but_its_full_length(tmp_path):
    import numpy as np
    from safetensors.numpy import save

    content, file = save({"a": np.zeros(9), "b": np.ones(3)}, {"format": "np"}), tmp_path / "model.safetensors"
    lengths = [size for size in range(1, len(content) + 1) if file.write_bytes(content[:size]) and not is_torn(file)]
    assert lengths == [len(content)]


@pytest.mark.parametrize(
    ("name", "part"),
    [
        *((name, name) for name in ("snapshot.pt", "out/ckpt.pt", "a/epoch=3.ckpt", "last.pth.tar", "model.pt")),
        ("runs/checkpoints/7/a.bin", "runs/checkpoints"),
        *((name, "") for name in ("data/train.pt", "data/last_names.txt", "models/net.py", ".ipynb_checkpoints/a")),
    ],
)
def test_the_names_that_checkpoints_commonly_have(name, part):
    assert checkpoint_part(name) == part
