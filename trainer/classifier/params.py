"""The trainer's hyperparameters: their defaults, their limits and where they come from."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torchgang_loop import SettingsError


def _param(default: Any, meaning: str, *, least: float = 0, most: float = math.inf, choices: Sequence[str] = ()) -> Any:
    return dataclasses.field(
        default=default, metadata={"meaning": meaning, "least": least, "most": most, "choices": choices}
    )


@dataclasses.dataclass(frozen=True)
class Params:
    dataset: str = _param("cifar10", "What to train on.", choices=("cifar10", "fashion-mnist", "folder"))
    mirror: str = _param("", "A URL under which the publisher's files lie, to download from in its place.")
    folder: str = _param(".", "For `dataset: folder`: where the images are, from the data directory.")
    image_size: int = _param(64, "For `dataset: folder`: images are scaled and cropped to this square.", least=16)
    validation: int = _param(0, "Hold out this many training images, and measure accuracy on them instead.")
    model: str = _param(
        "cnn",
        "A small CNN, the same on fixed cosine filters, or a nine-layer residual network.",
        choices=("cnn", "dct", "resnet"),
    )
    width: int = _param(0, "Channels of the first learned layer. 0 is the model's own: 16, 32 or 64.")
    device: str = _param("cuda", "`cuda` covers AMD GPUs too. There is no fallback.", choices=("cuda", "cpu"))
    precision: str = _param(
        "auto",
        "`auto` is bf16 on recent GPUs and on CPUs with AMX; else fp16 on a GPU, fp32 on a CPU.",
        choices=("auto", "bf16", "fp16", "fp32"),
    )
    exact: bool = _param(True, "Kernels that give the same bits every time. `false` takes the fastest.")
    compile: bool = _param(False, "Run the model through `torch.compile`.")
    epochs: int = _param(10, "Passes over the training set.", least=1)
    max_steps: int = _param(0, "End after this many steps at the most; the schedule shrinks to fit. 0 is no limit.")
    batch_size: int = _param(256, "Images per step, over all ranks.", least=1)
    micro_batches: int = _param(1, "Split a rank's share into this many passes, to save memory.", least=1)
    shards: int = _param(0, "Cut each batch into this many shards, for the same bits on any number of ranks. 0 is off.")
    optimizer: str = _param("muon", "Muon leaves the classifier, scales and biases to SGD.", choices=("muon", "sgd"))
    lr: float = _param(0.12, "Peak learning rate of the one-cycle schedule.")
    momentum: float = _param(0.9, "SGD's Nesterov momentum.", most=0.999)
    weight_decay: float = _param(5e-4, "SGD's L2 penalty.")
    label_smoothing: float = _param(0.1, "Share of each label spread over the other classes.", most=1)
    shift: int = _param(2, "Move each training image by up to this many pixels.", most=1024)
    flip: bool = _param(True, "Mirror half of the training images.")
    seed: int = _param(0, "Decides the first weights, the order of the data and the augmentation.", most=2**63 - 1)
    log_every: int = _param(50, "Steps between two lines of metrics.", least=1)

    def __repr__(self) -> str:
        """A plain script's directory is named after this, so a run without shards must read as it did in 0.1."""
        shown = (f"{name}={getattr(self, name)!r}" for name in FIELDS if name != "shards" or self.shards)
        return f"Params({', '.join(shown)})"


FIELDS = {field.name: field for field in dataclasses.fields(Params)}


def parse_params(given: Mapping[str, Any]) -> Params:
    """Report every mistake at once: each costs the user a trip through the queue."""
    values, mistakes = {}, []
    for name, value in given.items():
        if name not in FIELDS:
            close = difflib.get_close_matches(name.lower().replace("learning_rate", "lr"), FIELDS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The trainer has: {', '.join(FIELDS)}."
            mistakes.append(f"unknown hyperparameter {name!r}. {hint}")
            continue
        try:
            values[name] = _convert(FIELDS[name], value)
        except ValueError as expected:
            mistakes.append(f"hyperparameter {name} is {value!r}, and must be {expected}.")
    params = Params(**values)
    if params.shards:
        mistakes.extend(_conflicts_with_shards(params))
    if mistakes:
        raise SettingsError(" ".join(mistakes))
    return params


def _conflicts_with_shards(params: Params) -> Iterator[str]:
    if params.shards > params.batch_size:
        yield f"hyperparameter shards is {params.shards}, and must be at most the batch_size, {params.batch_size}."
    if params.micro_batches > 1:
        yield "with shards, each shard is one pass. Leave micro_batches out, and raise shards to save memory."
    if not params.exact:
        yield "shards needs kernels that give the same bits every time. Leave exact=false out."
    if params.compile:
        yield "torch.compile may choose other kernels in each process, so shards cannot be used with compile=true."


def parse_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """Read `name=value`, `--name=value` and `--name value`."""
    given, rest = {}, iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if not equals and (not name.startswith("--") or not (value := next(rest, ""))):
            raise SettingsError(f"the argument {argument!r} has no value. Write name=value, or try --help.")
        given[name.lstrip("-").replace("-", "_")] = value
    return given


def describe_params() -> str:
    """A Markdown table, for --help and for the manual."""
    rows = ["| Name | Default | Meaning |", "|---|---|---|"]
    for name, field in FIELDS.items():
        choices = " or ".join(f"`{choice}`" for choice in field.metadata["choices"])
        default = f"`{str(field.default).lower()}`" if field.default != "" else ""
        rows.append(f"| `{name}` | {default} | {choices + '. ' if choices else ''}{field.metadata['meaning']} |")
    return "\n".join(rows)


def _convert(field: dataclasses.Field[Any], value: Any) -> Any:
    text = str(value).strip()
    if field.type is bool:
        truth = {
            "true": True,
            "yes": True,
            "on": True,
            "1": True,
            "false": False,
            "no": False,
            "off": False,
            "0": False,
        }
        if text.lower() not in truth:
            raise ValueError("true or false")
        return truth[text.lower()]
    if field.type is str:
        choices = field.metadata["choices"]
        # CIFAR-10, cifar10, FashionMNIST and fashion_mnist are all how people write them.
        spellings = {choice.replace("-", ""): choice for choice in choices}
        plain = text.lower().replace("-", "").replace("_", "")
        if choices and plain not in spellings:
            raise ValueError(f"one of {', '.join(choices)}")
        return spellings[plain] if choices else str(value)
    least, most = field.metadata["least"], field.metadata["most"]
    kind = "a whole number" if field.type is int else "a number"
    expected = ValueError(f"{kind} from {least} to {most}" if most < math.inf else f"{kind} of at least {least}")
    try:
        number = int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise expected from None
    if not least <= number <= most or number == math.inf or (field.type is int and number != int(number)):
        raise expected
    return int(number) if field.type is int else float(number)
