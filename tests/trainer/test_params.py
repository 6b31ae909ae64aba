import pytest

from params import Params, describe_params, parse_arguments, parse_params
from tests.support import ROOT
from torchgang_loop import SettingsError
from torchgang_loop.exact import derive_seed


def test_values_mean_the_same_however_they_are_written():
    written = {
        "lr": "1e-3",
        "epochs": " 4\n",
        "batch_size": 512.0,
        "flip": "No",
        "dataset": "FashionMNIST",
        "seed": "010",
    }
    assert parse_params(written) == Params(
        lr=0.001, epochs=4, batch_size=512, flip=False, dataset="fashion-mnist", seed=10
    )
    assert parse_params({"dataset": "CIFAR-10", "folder": 2024}) == Params(folder="2024")


def test_all_mistakes_are_reported_together_with_their_fix():
    with pytest.raises(SettingsError) as raised:
        parse_params({"learning_rate": 0.1, "epoch": 3, "model": "vgg", "batch_size": 0})
    for expected in (
        "Did you mean 'lr'?",
        "Did you mean 'epochs'?",
        "one of cnn, dct, resnet",
        "a whole number of at least 1",
    ):
        assert expected in str(raised.value)


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "fast", "", None, True, [1]])
def test_a_number_must_be_one(value):
    with pytest.raises(SettingsError, match="hyperparameter lr is"):
        parse_params({"lr": value})


def test_a_count_must_be_whole():
    with pytest.raises(SettingsError, match="whole number"):
        parse_params({"epochs": 2.5})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"shards": -2}, "shards is -2, and must be a whole number"),
        ({"shards": "auto"}, "shards is 'auto', and must be a whole number"),
        ({"shards": 33, "batch_size": 32}, "shards is 33, and must be at most the batch_size, 32"),
        ({"shards": 8, "micro_batches": 2}, "Leave micro_batches out"),
        ({"shards": 8, "exact": False}, "Leave exact=false out"),
        ({"shards": 8, "compile": True}, "cannot be used with compile=true"),
    ],
)
def test_shards_that_cannot_give_the_same_bits_are_refused(given, expected):
    with pytest.raises(SettingsError, match=expected):
        parse_params(given)


def test_a_plain_scripts_directory_keeps_its_released_name_unless_it_has_shards():
    assert derive_seed(Params(device="cpu")) == 0x127D8F3E != derive_seed(Params(device="cpu", shards=4))


def test_arguments_come_in_the_usual_forms():
    given = parse_arguments(["lr=0.1", "--batch-size", "8", "--mirror=http://mirror.test/?a=b"])
    assert given == {"lr": "0.1", "batch_size": "8", "mirror": "http://mirror.test/?a=b"}
    with pytest.raises(SettingsError, match="'--lr' has no value"):
        parse_arguments(["--lr"])


def test_the_manual_lists_the_hyperparameters_as_they_are():
    assert describe_params() in (ROOT / "docs/trainer.md").read_text(), "paste the table from `train.py --help`"
