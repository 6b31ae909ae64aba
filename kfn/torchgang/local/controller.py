"""Starts a gang's pods and replaces the lost ones as its controller would, but after a fixed wait."""

import collections
import itertools
import time
from collections.abc import Callable

from torchgang.errors import InputError
from torchgang.workloads.gang import Gang

from .machine import Machine
from .pod import LocalPod
from .scratch import Scratch
from .volumes import LocalStorage

MOST_PODS = 64


class Controller:
    def __init__(
        self,
        gang: Gang,
        storage: LocalStorage,
        scratch: Scratch,
        log: Callable[[int, str], None],
        *,
        is_drill: bool,
        replace_after: float,
    ) -> None:
        for group in gang.groups:
            if group.at_once != group.size:
                raise InputError(
                    f"the size of {gang.name} disagrees with itself: parallelism is {group.at_once} and completions "
                    f"{group.size}. Set spec.parallelism alone, and list finalize/ last under `transformers:`."
                )
        self.size = sum(group.size for group in gang.groups)
        if self.size > MOST_PODS:
            raise InputError(f"{self.size} pods are too many for one machine. Try it with --set nodes=2.")
        self._gang, self._scratch, self._log = gang, scratch, log
        self._machine = Machine(gang, storage, progress_seconds=0.05 if is_drill else 0.5)
        self._serial = itertools.count()
        self._failures: collections.Counter[int | None] = collections.Counter()
        self._started_at = time.monotonic()
        self._restarting = self._has_succeeded = False
        self._replace_after = replace_after
        self._due: dict[int, float] = {}
        self.running: dict[int, LocalPod] = {}
        self.failure: str | None = None

    @property
    def is_over(self) -> bool:
        return not self.running and (not self._due or self.failure is not None or self._has_succeeded)

    def start(self) -> None:
        for number in range(self.size):
            self._start(number)

    def poll(self) -> None:
        deadline = self._gang.deadline_seconds
        if deadline and time.monotonic() - self._started_at > deadline:
            self.stop(f"the run has passed its deadline of {deadline} s")
        for number, pod in list(self.running.items()):
            status = pod.poll()
            if status is None:
                continue
            del self.running[number]
            # An elastic run has finished once any pod exits 0.
            self._has_succeeded |= status == 0 and self._gang.minimum is not None
            if status and self.failure is None and not self._restarting and not self._has_succeeded:
                self._replace(pod, status)
        if self._restarting and not self.running:
            self._restarting = False
            self._due = dict.fromkeys(range(self.size), time.monotonic() + self._replace_after)
        for number, due in list(self._due.items()):
            if due <= time.monotonic() and self.failure is None and not self._has_succeeded:
                del self._due[number]
                self._start(number)

    def stop(self, reason: str) -> None:
        self.failure = self.failure or reason
        for pod in self.running.values():
            pod.terminate()

    def kill(self) -> None:
        for pod in self.running.values():
            pod.kill()

    def _replace(self, pod: LocalPod, status: int) -> None:
        action = self._gang.failure_policy(status, pod.evicted)
        account = pod.number if self._gang.retries_are_per_pod else None
        self._failures[account] += action == "count"
        if action == "fail" or self._failures[account] > self._gang.retries:
            self.stop(pod.termination_message or f"pod {pod.number} has ended with status {status}")
        elif action == "count" and self._gang.restarts_together:
            self._log(pod.number, f"ended with status {status}, and all pods are replaced")
            self._restarting, self._due = True, {}
            for other in self.running.values():
                other.terminate()
        else:
            when = f" in {self._replace_after:g} s" if self._replace_after else ""
            self._log(pod.number, f"ended with status {status}, and is replaced{when}")
            self._due[pod.number] = time.monotonic() + self._replace_after

    def _start(self, number: int) -> None:
        scratch = self._scratch._replace(path=self._scratch.path / str(next(self._serial)))
        scratch.path.mkdir()
        grace = self._machine.pods[number][0].template["spec"].get("terminationGracePeriodSeconds", 30)
        self.running[number] = LocalPod(number, self._machine.prepare(number, scratch.path), scratch, grace, self._log)
