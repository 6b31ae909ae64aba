"""What data, votes, metrics and checkpoints cost the quickstart on two ranks: make bench BENCH=loop"""

import gc
import statistics
import sys

from bench.figures import spread
from bench.overhead import bare_step, whole_loop
from bench.torchrun import DATA, QUICKSTART, become_two_ranks
from data import load_data
from hardware import RANK, choose_device, process_group
from params import parse_params

PAIRS = 9
TARGET = 0.95


def main() -> None:
    become_two_ranks("bench.loop")
    params, device = parse_params(QUICKSTART), choose_device("cpu")
    data = load_data(params, DATA, device)
    ratios = []
    with process_group(device):
        for _ in range(PAIRS):
            gc.collect()
            whole = whole_loop(params, data, device)
            ratios.append(whole["samples_per_second"] / bare_step(params, data, device, int(whole["step"])))
    if RANK == 0:
        print(f"Whole loop against the bare step, {PAIRS} pairs: {spread(ratios, '.1%')}")
        if statistics.median(ratios) < TARGET:
            sys.exit(f"Missed: {TARGET:.0%}.")


if __name__ == "__main__":
    main()
