"""The trainer on one GPU, with examples/cifar10's settings on Fashion-MNIST: make gpu"""

import os

import torch

from bench.figures import spread
from bench.overhead import bare_step, whole_loop
from bench.torchrun import DATA, params_of
from data import load_data
from hardware import choose_device, process_group
from params import parse_params

SEEDS = (0, 1, 2)
# Exact kernels last: once switched on, they stay on for the process.
VARIANTS: dict[str, dict[str, object]] = {
    "`exact: false`": {"exact": False},
    "`exact: false`, `compile: true`": {"exact": False, "compile": True},
    "the preset (bf16, exact)": {},
    "`precision: fp32`": {"precision": "fp32"},
}
BARE_STEPS = 200


def main() -> None:
    if "RANK" not in os.environ:
        raise SystemExit("start this under torchrun, as `make gpu` does")
    device = choose_device("cuda")
    settings = params_of("cifar10/run.yaml") | {"dataset": "fashion-mnist"}
    data = load_data(parse_params(settings), DATA, device)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median and range of {len(SEEDS)} seeds\n")
    print("| Settings | Test accuracy | Training seconds | Whole loop against the bare step |\n|---|---|---|---|")
    with process_group(device):
        for name, changes in VARIANTS.items():
            # Choosing and compiling kernels is paid once by a process, and is left out.
            whole_loop(parse_params(settings | changes | {"max_steps": 20}), data, device)
            each = [parse_params(settings | changes | {"seed": seed}) for seed in SEEDS]
            runs = [(whole_loop(params, data, device), bare_step(params, data, device, BARE_STEPS)) for params in each]
            cells = (
                spread([summary["accuracy"] for summary, _ in runs], ".2%"),
                spread([summary["train_seconds"] for summary, _ in runs], ".2f"),
                spread([summary["samples_per_second"] / bare for summary, bare in runs], ".0%"),
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
