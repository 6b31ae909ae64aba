"""Compares what a drilled run has saved with what an undisturbed one has."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube.manifests import EXPERIMENT
from torchgang.kube.objects import labels_of

from .run import Outcome, run_locally
from .volumes import LocalStorage

_ADVICE = (
    "Put all that changes into the Loop's state, read the data through loop.batches or loop.order, and seed the "
    "first weights."
)
_NO_RESUME = (
    "nothing was verified: the run was not seen to resume from a step after any fault. Use torchgang_loop, or name the "
    "script's checkpoints in `resume`. If it had saved nothing yet, drill with evict or with another --drill-seed."
)


def run_verified(
    storage: LocalStorage, *, drill_kinds: Sequence[str], drill_seed: int = 0, replace_after: float = 0
) -> Outcome:
    """As run_locally, and a failure unless the run has resumed after a fault, which has changed no bit."""
    if not drill_kinds:
        raise InputError("--verify compares a drilled run with an undisturbed one. Add --drill evict,kill.")
    root = storage.volume_dirs.get("output", storage.output_dir)
    with tempfile.TemporaryDirectory(prefix=".verify-", dir=root) as scratch:
        print("verify: first the undisturbed run", file=sys.stderr)
        calm = run_locally(_without_results(storage, root, Path(scratch, "undisturbed")))
        if calm.failure:
            return replace(calm, failure=f"the undisturbed run did not finish: {calm.failure}")

        def drill(where: LocalStorage) -> Outcome:
            return run_locally(
                where, drill_kinds=drill_kinds, drill_seed=drill_seed, replace_after=replace_after, length=calm.length
            )

        print("verify: now the drill", file=sys.stderr)
        outcome = drilled = drill(storage)
        if not outcome.failure and not outcome.trained:
            print("verify: the experiment had finished, so the drill runs in a directory of its own", file=sys.stderr)
            drilled = drill(_without_results(storage, root, Path(scratch, "drilled")))
        outcome = replace(outcome, failure=drilled.failure, faults=drilled.faults, has_resumed=drilled.has_resumed)
        return outcome if outcome.failure else _judge(outcome, drilled.directory, calm.directory)


def _judge(outcome: Outcome, drilled: Path | None, calm: Path | None) -> Outcome:
    if not drilled or not calm or drilled.resolve() == calm.resolve():
        return replace(outcome, failure="nothing was verified: the pods have no experiment directory of their own.")
    if all(fault.struck_at is None for fault in outcome.faults):
        return replace(outcome, failure="nothing was verified: the run ended before any fault. Let it train longer.")
    if not outcome.has_resumed:
        return replace(outcome, failure=_NO_RESUME)
    # Another process, since this one never imports torch.
    command = [sys.executable, "-P", "-m", "torchgang_loop.compare", str(drilled), str(calm)]
    done = subprocess.run(command, capture_output=True, text=True)
    answer = done.stdout.strip()
    if done.returncode == 0:
        return replace(outcome, verified=answer)
    if answer:
        return replace(outcome, failure=f"the drilled run is not the undisturbed one: {answer}. {_ADVICE}")
    return replace(outcome, failure=f"nothing was verified: {done.stderr.strip()}")


def _without_results(storage: LocalStorage, root: Path, copy: Path) -> LocalStorage:
    """An output volume that lacks this experiment, and links to the rest, such as packages and first weights."""
    own = {name for each in storage.objects if (name := labels_of(each).get(EXPERIMENT))}
    copy.mkdir()
    for directory in (each for each in root.iterdir() if each.is_dir() and not each.name.startswith(".verify-")):
        if directory.name.startswith("."):
            (copy / directory.name).symlink_to(directory)
            continue
        (copy / directory.name).mkdir()
        for entry in directory.iterdir():
            # A plain overlay's experiment is named only in the pod.
            if entry.name.startswith(".") or (own and entry.name not in own and (entry / "experiment.json").exists()):
                (copy / directory.name / entry.name).symlink_to(entry)
    volumes = {name: directory for name, directory in storage.volume_dirs.items() if name != "output"}
    return replace(storage, output_dir=copy, volume_dirs=volumes)
