"""Train an image classifier with DistributedDataParallel. A stop loses no step, and a resume changes no bit.

    python train.py device=cpu dataset=fashion-mnist          one process
    torchrun --nproc-per-node 8 train.py model=resnet         one node

In a pod the hyperparameters come from TORCHGANG_PARAMS. Data is in TORCHGANG_DATA_DIR (./data), and results go to
TORCHGANG_OUTPUT_DIR (a directory below ./output, named after the hyperparameters).
"""

import dataclasses
import gc
import os
import sys
from pathlib import Path

import torch

# In a pod, these modules lie beside this file.
sys.path.insert(0, str(Path(__file__).with_name("classifier")))

import torchgang_loop
from data import TrainingBatches, load_data
from hardware import RANK, RANKS, choose_device, process_group
from learner import Learner
from metrics import Metrics
from params import Params, describe_params, parse_arguments, parse_params
from results import write_results
from splits import Data
from torchgang_loop import Loop, SettingsError
from torchgang_loop.exact import derive_seed
from torchgang_runtime import contract

# Of the run, by optimizer. Muon's steps have a fixed size, so it needs little.
WARM_UP_SHARE = {"muon": 0.05, "sgd": 0.2}


def train(params: Params, data: Data, device: torch.device, directory: Path) -> None:
    learner = Learner(params, data, device)
    metrics = Metrics(params.batch_size, device)
    state = {**learner.state, "metrics": metrics}
    loop = Loop(state, folder=directory, seed=params.seed, exact=params.exact, bookkeeping=["metrics"])
    batches = TrainingBatches(data.train, params, loop, device, learner.shards)
    epoch_steps = batches.steps_per_epoch
    last_step = min(params.epochs * epoch_steps, params.max_steps or sys.maxsize)
    if RANK == 0:
        print(
            f"training {params.model} on {params.dataset} ({len(data.train)} images): {last_step} steps, "
            f"{RANKS} x {device.type}, {learner.precision.name}, results in {directory}",
            flush=True,
        )

    def report(step: int, accuracy: float | None = None) -> None:
        metrics.report(step, last_step, step / epoch_steps, learning_rate(step - 1, last_step, params), accuracy)

    def evaluate() -> float:
        metrics.stop_clock()
        return learner.accuracy(data, loop)

    gc.freeze()
    gc.enable()
    with metrics.writing(directory):
        for step in loop.steps(last_step, save_every=epoch_steps):
            # Reports come first: a run that is stopped in an evaluation then repeats it, and no training step.
            if step and step % epoch_steps == 0:
                report(step, evaluate())
            elif step and step % params.log_every == 0:
                report(step)
            metrics.start_clock()
            metrics.add_loss(learner.learn(batches[step], learning_rate(step, last_step, params), step))
            if step + 1 == last_step:
                metrics.stop_clock()
        accuracy = evaluate()
        report(loop.step, accuracy)

    if RANK == 0:
        summary = {
            "step": loop.step,
            "accuracy": accuracy,
            "train_seconds": metrics.train_seconds,
            "samples_per_second": loop.step * params.batch_size / metrics.train_seconds,
            "test_images": len(data.test),
            "classes": data.classes,
            "ranks": RANKS,
            "precision": learner.precision.name,
            "params": dataclasses.asdict(params),
        }
        write_results(directory, learner.network, summary)


def learning_rate(step: int, last_step: int, params: Params) -> float:
    """One cycle: straight up to the peak, then straight down to zero."""
    done, warm_up = (step + 0.5) / last_step, WARM_UP_SHARE[params.optimizer]
    return params.lr * max(0.0, min(done / warm_up, (1 - done) / (1 - warm_up)))


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(f"{__doc__}\n{describe_params()}")
        return
    # Start-up makes a million objects that stay for good. Searching them for garbage would only take time.
    gc.disable()
    params = parse_params(torchgang_loop.params() | parse_arguments(sys.argv[1:]))
    directory = Path(os.environ.get(contract.OUTPUT_DIR) or f"output/{derive_seed(params):08x}")
    device = choose_device(params.device)
    # Before the process group, whose time-out a slow download would use up.
    data = load_data(params, Path(os.environ.get(contract.DATA_DIR) or "data"), device)
    with process_group(device):
        train(params, data, device, directory)


if __name__ == "__main__":
    try:
        main()
    except (SettingsError, contract.NodeFault) as error:
        if contract.STATUS_DIR in os.environ:
            raise  # the launcher reports it, once for all ranks
        print(f"error: {error}", file=sys.stderr)
        sys.exit(contract.EXIT_WRONG_SETTINGS)
