"""The pause after each lost pod on a real cluster, with a spare or a minimum: make bench BENCH=cluster (root)"""

import contextlib
import itertools
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.steps import TIMED, StepRecord
from tests.controllers.runs import SMALL
from tests.function.runs import write_run
from tests.lab.lab import outcome_of, running_lab
from tests.support import processes_with, wait_until
from torchgang.kube import manifests
from torchgang.render import render_path
from torchgang_runtime import contract, events

PODS = 3
SHAPES = {"a spare": {"nodes": 2, "spares": 1}, "a minimum": {"nodes": 3, "minNodes": 2}}
LARGE = {"env": {"BENCH_KIND": "fsdp"}, "resources": {"requests": {"cpu": "250m"}, "limits": {"memory": "4Gi"}}}
EVICTIONS = 8
SILENCE_SECONDS = float(contract.DEFAULTS[contract.SILENCE_SECONDS])
WARM_SECONDS = 15
TARGETS = {"eviction": 2, "SIGKILL": 3, "silent loss": SILENCE_SECONDS + 2}


class Training:
    def __init__(self, space: Any, scratch: Path, spec: dict[str, Any]) -> None:
        self.space, self._nodes, self.record = space, spec["nodes"], StepRecord(space.data)
        (scratch / "src").mkdir(parents=True)
        for name in ("train.py", "work.py"):
            (scratch / "src" / name).write_bytes((TIMED / name).read_bytes())
        own = {"code": {"dir": "src"}, "checkpoints": {"intervalSeconds": 5}}
        space.apply(manifests.dump(render_path(write_run(scratch, {"name": "timed"}, **SMALL | own | spec))))

    def whole(self) -> dict[int, Any]:
        """Waits until all pods are there and warm, and returns those that train."""

        def look() -> dict[int, Any] | None:
            if outcome_of(self.space.get("jobs")[0]):
                sys.exit("Missed: the Job has ended.")
            pods = {index: pod for index, pod in self.space.pods().items() if pod["status"]["phase"] == "Running"}
            states = {index: self._state(pod) for index, pod in pods.items()}
            if sorted(states.values()) != ["standby"] * (PODS - self._nodes) + ["training"] * self._nodes:
                return None
            return {index: pods[index] for index in pods if states[index] == "training"}

        training: dict[int, Any] = wait_until(look, "all pods", seconds=400, pause=3)
        time.sleep(WARM_SECONDS if self._nodes < PODS else 0)
        wait_until(lambda: self.record.trains_on(self._nodes, after=time.time() - 3), "training", pause=1)
        return training

    def _state(self, pod: Any) -> str:
        lines = self.space.kubectl("logs", pod["metadata"]["name"], check=False).splitlines()
        return next((event.state for event in map(events.from_line, reversed(lines)) if event), "")

    def pause(self, lose: Callable[[], object]) -> tuple[float, int]:
        """The longest gap between any two steps, less a step's time, and the steps that were trained again."""
        began, step = time.time(), self.record.counted()[-1].number
        lose()
        wait_until(lambda: self.record.counted()[-1].number > step + 40, "training to go on", pause=1)
        times = [each.ended_at for each in self.record.all() if each.ended_at > began - 1]
        gap = max(later - earlier for earlier, later in itertools.pairwise(times))
        return gap - self.record.step_seconds(), self.record.repeated(began - 10)


@contextlib.contextmanager
def freezer(space: Any, pod: Any) -> Iterator[Callable[[], None]]:
    """A frozen pod closes no connection, like one whose node has lost its power."""
    ours = set(processes_with(f"HOSTNAME={pod['spec']['hostname']}\0"))
    ours &= set(processes_with(f"{contract.NAMESPACE}={space.name}\0"))

    def send(number: int) -> None:
        for pid in ours:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    yield lambda: send(signal.SIGSTOP)
    send(signal.SIGKILL)


def measure(run: Training) -> dict[str, list[tuple[float, int]]]:
    losses = [0] * PODS

    def victim() -> Any:
        """Each pod in turn, since the Job's back-off doubles with every loss of one."""
        training = run.whole()
        losses[index := min(training, key=lambda index: (losses[index], index))] += 1
        return training[index]

    results: dict[str, list[tuple[float, int]]] = {"eviction": []}
    for _ in range(EVICTIONS):
        pod = victim()
        results["eviction"].append(run.pause(lambda: run.space.evict(pod)))  # noqa: B023
    pod = victim()
    results["SIGKILL"] = [run.pause(lambda: run.space.kill(pod))]
    with freezer(run.space, victim()) as freeze:
        results["silent loss"] = [run.pause(freeze)]
    return results


def evict_from_a_large_model(space: Any, scratch: Path) -> bool:
    """Whether that went by the pods' memory, within their limit, and lost no step."""
    run = Training(space, scratch, SHAPES["a minimum"] | LARGE | {"checkpoints": {}})
    wait_until(lambda: run.record.trains_on(PODS), "training", seconds=400, pause=3)
    time.sleep(WARM_SECONDS)
    began = time.time()
    space.evict(space.pods()[1])
    wait_until(lambda: run.record.trains_on(PODS, after=began + 10), "the replacement", seconds=400, pause=3)
    pauses, lost, log = run.record.pauses(began, time.time()), run.record.repeated(), space.logs()
    print(f"With 600 MB in pods of 4Gi: {' + '.join(f'{each:.1f}' for each in pauses)} s; {lost} steps lost.")
    print(*(line for line in log.splitlines() if "warning" in line or "came from" in line), sep="\n")
    return log.count("came from the pods' memory") == 2 and "warning" not in log and not lost


def main() -> None:
    has_missed = False
    with tempfile.TemporaryDirectory() as scratch, running_lab() as lab:
        lab.dress_nodes()
        for name in sys.argv[1:] or [*SHAPES, "large"]:
            with lab.namespace(quiet=True) as space:
                if name == "large":
                    has_missed |= not evict_from_a_large_model(space, Path(scratch, name))
                    continue
                results = measure(Training(space, Path(scratch, name), SHAPES[name]))
            for kind, each in results.items():
                pauses, lost = [pause for pause, _ in each], sum(steps for _, steps in each)
                print(f"With {name}, {kind}: {', '.join(f'{pause:.1f}' for pause in pauses)} s; {lost} steps lost.")
                has_missed |= max(pauses) > TARGETS[kind] or (kind == "eviction" and lost > 0)
    if has_missed:
        sys.exit(f"Missed: {TARGETS} seconds, and no step lost to an eviction.")


if __name__ == "__main__":
    main()
