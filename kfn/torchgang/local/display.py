"""The pods' output: with a progress bar on a terminal, and as plain lines anywhere else."""

import contextlib
import re
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar

from torchgang_runtime import events
from torchgang_runtime.events import Event
from torchgang_runtime.progress import Progress

# Our trainer's lines of metrics. On a terminal the bar shows those that bring no accuracy.
_METRICS = re.compile(r"step \d+/\d+  (epoch [\d.]+  loss \S+  [\d,]+ samples/s)")


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))
        self._on_terminal = sys.stderr.isatty() and not self._console.is_dumb_terminal
        self._bar = ProgressBar(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("starting", total=None)
        self.directory: Path | None = None
        self.generation, self.untrained = 0, tuple[str, ...]()
        self.generation_of: dict[int, int] = {}  # the last that each pod has taken part in
        self.first_output_at: dict[int, float] = {}  # of the script, by generation
        self.progress: dict[int, Progress] = {}  # of the pod that got furthest, by generation
        self._given_a_checkpoint = 0  # the last generation in which the launcher has put back a script's own

    def has_resumed_after(self, generation: int) -> bool:
        """From a step or a checkpoint, and not from the start. A script that reports its steps is judged by those."""
        steps = [each.resumed for number, each in list(self.progress.items()) if number > generation]
        return any(steps) if steps else self._given_a_checkpoint > generation

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._on_terminal:
            self._bar.stop()

    def log(self, pod: int, line: str) -> None:
        if event := events.from_line(line):
            self.generation_of[pod] = event.generation
            self._note(event)
            return
        # The command ends by naming the directory, and the bar shows the progress.
        if line.startswith("torchgang: experiment directory: ") or (
            self._on_terminal and line.startswith("torchgang: progress: ")
        ):
            return
        if line.startswith("torchgang: resuming from "):
            self._given_a_checkpoint = self.generation_of.get(pod, 0)
        if not line.startswith("torchgang: "):
            self.first_output_at.setdefault(self.generation, time.monotonic())
        if self._on_terminal and (metrics := _METRICS.search(line)):
            self._bar.update(self._task, description=metrics[1])
            if "accuracy" not in line:
                return
        self.say(f"[pod {pod}] {line}")

    def say(self, line: str) -> None:
        if self._on_terminal:
            self._console.print(line)
        else:
            # A closed pipe must not keep the pods from being stopped.
            with contextlib.suppress(OSError):
                sys.stderr.write(f"{line}\n")

    def _note(self, event: Event) -> None:
        self.directory = Path(event.directory) if event.directory else self.directory
        self.untrained = event.untrained or self.untrained
        self.generation = max(self.generation, event.generation)
        if event.kind == "progress" and event.progress.step >= self.progress.get(event.generation, event.progress).step:
            self.progress[event.generation] = event.progress
            self._bar.update(self._task, completed=event.progress.step, total=event.progress.total or None)
