"""The comparison behind `local --verify`."""

import pytest
import torch

from tests.loop.test_checkpoints import train
from torchgang_checkpoint import values
from torchgang_loop import compare


def answer(capsys, directory):
    capsys.readouterr()
    status = compare.main([str(directory / "a"), str(directory / "b")])
    return status, "".join(capsys.readouterr()).strip()


def test_the_first_entry_that_differs_is_named(tmp_path, capsys):
    for name, value in (("a", 1.0), ("b", 1.5)):
        train(tmp_path / name, 2, average={"same": 1, "weight": torch.tensor([value]), "later": value})
    assert answer(capsys, tmp_path) == (1, "average.weight differs at step 2, by up to 0.5")


def test_the_scripts_own_tensors_are_compared_and_its_timings_are_not(tmp_path, capsys):
    for seconds, name in enumerate("ab"):
        train(tmp_path / name, 2)
        torch.save({"ema": torch.zeros(2), "seconds": seconds}, tmp_path / name / "model.pt")
        torch.save(tmp_path, tmp_path / name / "settings.pt")
    status, sentence = answer(capsys, tmp_path)
    assert (status, "bit for bit; not compared" in sentence, sentence.endswith("settings.pt")) == (0, True, True)
    torch.save({"ema": -torch.zeros(2)}, tmp_path / "b/model.pt")
    assert answer(capsys, tmp_path) == (1, "ema differs in model.pt, by up to 0")


def test_runs_that_saved_nothing_or_ended_apart_are_not_called_the_same(tmp_path, capsys):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    assert answer(capsys, tmp_path)[0] == 2
    train(tmp_path / "a", 2)
    assert answer(capsys, tmp_path) == (1, "only one of the runs has a checkpoint in checkpoints")
    train(tmp_path / "b", 3)
    assert answer(capsys, tmp_path) == (1, "the runs ended at steps 2 and 3")


@pytest.mark.parametrize("side", [4, 512], ids=["hashed", "summed"])
@pytest.mark.parametrize("kind", [torch.Tensor, type("Own", (torch.Tensor,), {})])
def test_a_checksum_changes_with_any_bit_and_not_with_the_layout(kind, side):
    def checksum(tensor):
        return values.checksum(tensor.as_subclass(kind))

    square = torch.arange(1.0, 1 + side * side, dtype=torch.float64).view(side, side)
    others = [square, -square, square.T, square.flip(0), square.half(), square.view(-1), square[:0], square[0, 0]]
    others += [square[:, [1, 0, *range(2, side)]], square + (square == side * side), square + (square == 7)]
    assert len(set(map(checksum, others))) == len(others)
    assert checksum(square.T) == checksum(square.T.contiguous())
    assert checksum(square.half()[1:, 1]) == checksum(square.half()[1:, 1].clone())
