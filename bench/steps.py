"""Reads pauses and goodput from the record that bench/timed/work.py keeps."""

import itertools
import statistics
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT

TIMED = ROOT / "bench/timed"


class Step(NamedTuple):
    ended_at: float
    number: int
    rank: int
    ranks: int


class StepRecord:
    def __init__(self, directory: Path) -> None:
        self._file = directory / "steps"
        self._file.touch()
        self._file.chmod(0o666)

    def all(self) -> list[Step]:
        lines = (line.split() for line in self._file.read_text().splitlines(keepends=True) if line.endswith("\n"))
        return sorted(Step(float(ended_at), *map(int, rest)) for ended_at, *rest in lines)

    def counted(self) -> list[Step]:
        """The first time that each step was taken."""
        return sorted({step.number: step for step in reversed(self.all())}.values())

    def trains_on(self, ranks: int, after: float = 0) -> bool:
        """Whether ten new steps have been taken at this size."""
        return sum(step.ranks == ranks and step.ended_at > after for step in self.counted()[-10:]) == 10

    def step_seconds(self) -> float:
        return statistics.median(b.ended_at - a.ended_at for a, b in itertools.pairwise(self.counted()))

    def pauses(self, since: float, until: float) -> list[float]:
        """Each gap of over two steps' time at its size, less one's. Steps that are trained again are part of it."""
        gaps = [(b, b.ended_at - a.ended_at) for a, b in itertools.pairwise(self.counted())]
        by_size = {size: [gap for step, gap in gaps if step.ranks == size] for size in {step.ranks for step, _ in gaps}}
        # Of a size that took few steps, the median may be a pause itself.
        usual = {
            size: statistics.median_low(own) if len(own) > 4 else self.step_seconds() for size, own in by_size.items()
        }
        late = ((gap, usual[step.ranks]) for step, gap in gaps if since < step.ended_at <= until)
        return [gap - each for gap, each in late if gap > 2 * each]

    def repeated(self, since: float = 0, until: float = float("inf")) -> int:
        taken = [step.number for step in self.all() if step.rank == 0 and since < step.ended_at <= until]
        return len(taken) - len(set(taken))

    def stages(self) -> dict[str, float]:
        """The median seconds of each stage between two steps, but for the first start."""
        lines = (line.split(" ", 1) for line in self._file.with_name("stages").read_text().splitlines())
        steps = [(step.ended_at, "") for step in self.all() if step.rank == 0]
        marks = sorted([*steps, *((float(time), stage) for time, stage in lines if float(time) > steps[0][0])])
        seconds: dict[str, list[float]] = {}
        for (began, _), (ended, stage) in itertools.pairwise(marks):
            seconds.setdefault(stage, []).append(ended - began)
        return {stage: statistics.median(each) for stage, each in seconds.items() if stage}

    def goodput(self, until: float) -> float:
        steps = [step for step in self.counted() if step.ended_at <= until]
        return (len(steps) - 1) * self.step_seconds() / (until - steps[0].ended_at)
