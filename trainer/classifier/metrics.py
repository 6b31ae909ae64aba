"""Loss, accuracy, learning rate and throughput, to the log, metrics.jsonl and TensorBoard."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from hardware import RANK, RANKS, total
from torchgang_loop import SettingsError
from torchgang_loop.reports import RecordFiles
from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.volume import writing_to

PLOTTED = ("loss", "accuracy", "learning_rate", "samples_per_second")


class Metrics:
    """The history is part of the checkpoint, and the files are written anew from it, so no step shows twice."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self._batch_size, self._device = batch_size, device
        self._lines: list[str] = []
        self._files: RecordFiles | None = None
        self._loss = torch.zeros((), device=device)  # summed on the device: reading it would stall a GPU
        self._reported_step, self._reported_seconds = 0, 0.0
        self._earlier_seconds = 0.0
        self._running_since: float | None = None

    @property
    def train_seconds(self) -> float:
        if self._running_since is None:
            return self._earlier_seconds
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return self._earlier_seconds + time.perf_counter() - self._running_since

    @contextlib.contextmanager
    def writing(self, directory: Path) -> Iterator[None]:
        if RANK != 0:
            yield
            return
        board, history = directory / "tensorboard", "".join(self._lines).encode()
        earlier, plotted = list(board.glob("events.out.tfevents.*")), map(_plotted, map(json.loads, self._lines))
        with (
            writing_to(directory),
            contextlib.closing(RecordFiles(directory / "metrics.jsonl", history, board, 0, plotted)) as self._files,
        ):
            for file in earlier:
                with contextlib.suppress(OSError):  # on SMB, TensorBoard may hold it open
                    file.unlink()
            yield

    def start_clock(self) -> None:
        if self._running_since is None:
            self._running_since = time.perf_counter()

    def stop_clock(self) -> None:
        self._earlier_seconds, self._running_since = self.train_seconds, None

    def add_loss(self, loss: torch.Tensor) -> None:
        self._loss += loss

    def report(self, step: int, last_step: int, epoch: float, learning_rate: float, accuracy: float | None) -> None:
        """Sum up the steps since the last report. Every rank must call this."""
        steps, seconds = step - self._reported_step, self.train_seconds
        loss = total(self._loss).item() / RANKS / steps
        if not math.isfinite(loss):
            raise SettingsError(
                f"training has diverged: the loss is {loss} at step {step}. Lower the hyperparameter lr."
            )
        speed = steps * self._batch_size / (seconds - self._reported_seconds)
        self._loss.zero_()
        self._reported_step, self._reported_seconds = step, seconds
        if self._files is None:
            return
        record = {"step": step, "epoch": round(epoch, 4), "time": round(time.time(), 3), "loss": loss}
        record |= {"learning_rate": learning_rate, "samples_per_second": speed, "train_seconds": seconds}
        record |= {} if accuracy is None else {"accuracy": accuracy}
        self._lines.append(json.dumps(record) + "\n")
        self._files.add(record, _plotted(record))
        publish_metrics({name: record[name] for name in ("loss", "accuracy") if name in record})
        tested = "" if accuracy is None else f"  accuracy {accuracy:.2%}"
        print(
            f"step {step}/{last_step}  epoch {epoch:.2f}  loss {loss:.4f}  {speed:,.0f} samples/s{tested}", flush=True
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": "".join(self._lines),
            "loss": total(self._loss) / RANKS,
            "reported": (self._reported_step, self._reported_seconds),
            "train_seconds": self.train_seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lines = state["history"].splitlines(keepends=True)
        self._loss.copy_(state["loss"])
        self._reported_step, self._reported_seconds = state["reported"]
        self._earlier_seconds = state["train_seconds"]


def _plotted(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in ("step", "time", *PLOTTED) if name in record}
