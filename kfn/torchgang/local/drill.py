"""Evicts and kills pods at seeded moments, and measures what each fault cost."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchgang_runtime.progress import Progress

from .controller import Controller
from .display import Display

KINDS = {"evict": "evicted", "kill": "killed"}


class RunLength(NamedTuple):
    """Of an undisturbed run. A script may know only where its present epoch ends, or not even that."""

    steps: int = 0  # 0 if it reports none
    seconds: float = 0  # from its first output


@dataclass(kw_only=True)
class InjectedFault:
    kind: str
    pod: int
    share: float  # how far into the run it falls, where the script says how far it is
    delay: float  # where not, how many seconds after the script's first output
    struck_at: float | None = None
    was_blind: bool = False  # struck before the script had reported any progress
    generation: int = 0
    step: int | None = None
    steps_lost: int | None = None
    seconds_lost: float | None = None

    def __str__(self) -> str:
        if self.struck_at is None:
            return f"pod {self.pod} was not {KINDS[self.kind]}: the run ended first"
        where = "" if self.step is None else f" at step {self.step}"
        steps = "steps lost unknown" if self.steps_lost is None else f"{self.steps_lost} steps lost"
        seconds = "no recovery seen" if self.seconds_lost is None else f"{self.seconds_lost:.1f} s lost"
        return f"pod {self.pod} {KINDS[self.kind]}{where}: {steps}, {seconds}"


class Drill:
    def __init__(
        self, kinds: Sequence[str], seed: int, controller: Controller, display: Display, length: RunLength | None
    ) -> None:
        self._controller, self._display, self._total_steps = controller, display, length.steps if length else 0
        chance = random.Random(seed)
        self.faults = [
            InjectedFault(
                kind=kind,
                pod=chance.randrange(controller.size),
                # One in each slice of the run, and none so late that it would miss.
                share=0.8 * (position + chance.uniform(0.1, 0.9)) / len(kinds),
                delay=chance.uniform(0.5, 3) * (length.seconds / 4 / len(kinds) if length else 1),
            )
            for position, kind in enumerate(kinds)
        ]
        self._generation = 0
        self._printing_since: float | None = None

    @property
    def has_seen_a_resume(self) -> bool:
        return any(each.struck_at and self._display.has_resumed_after(each.generation) for each in self.faults)

    def poll(self) -> None:
        now, progress = time.monotonic(), self._display.progress
        self._generation = self._display.generation
        self._printing_since = self._display.first_output_at.get(self._generation)
        for early in (each for each in self.faults if each.was_blind and progress):
            if (back := self._controller.running.get(early.pod)) and not back.evicted:
                self._display.say(f"drill: pod {early.pod} was {KINDS[early.kind]} before any step, and will be again")
                early.was_blind, early.struck_at, early.seconds_lost = False, None, None
        fault = next((fault for fault in self.faults if fault.seconds_lost is None), None)
        if fault and fault.struck_at is not None:
            self._measure(fault, progress, now - fault.struck_at)
        elif fault and self._is_due(fault, progress, now) and (ranked := self._ranked_pods()):
            fault.pod = min(ranked, key=lambda pod: (pod - fault.pod) % self._controller.size)
            self._strike(fault, now)

    def _ranked_pods(self) -> list[int]:
        """Not a spare, nor one that is away: losing those costs nothing."""
        generations = self._display.generation_of
        return [pod for pod in self._controller.running if generations.get(pod) in (None, self._generation)]

    def _is_due(self, fault: InjectedFault, progress: Mapping[int, Progress], now: float) -> bool:
        if current := progress.get(self._generation):
            return current.step > current.resumed and current.step >= fault.share * (self._total_steps or current.total)
        if progress or self._total_steps or self._printing_since is None:
            return False
        return now - self._printing_since > fault.delay

    def _strike(self, fault: InjectedFault, now: float) -> None:
        fault.struck_at, fault.generation, fault.was_blind = now, self._generation, not self._display.progress
        self._display.say(f"drill: pod {fault.pod} is {KINDS[fault.kind]}")
        pod = self._controller.running[fault.pod]
        # Both stand for what a cluster marks as a disruption: a drain, and the loss of the node.
        pod.evicted = True
        if fault.kind == "evict":
            pod.terminate()
        else:
            pod.kill()

    def _measure(self, fault: InjectedFault, progress: Mapping[int, Progress], elapsed: float) -> None:
        """A fault has cost its time once the run is past the step that it had reached."""
        if self._generation == fault.generation:
            return
        before, after = progress.get(fault.generation), progress.get(self._generation)
        if before and after:
            fault.step, fault.steps_lost = before.step, max(0, before.step - after.resumed)
            if after.step > before.step or not after.is_training:
                fault.seconds_lost = elapsed
        elif not before and self._printing_since is not None:
            fault.seconds_lost = elapsed
