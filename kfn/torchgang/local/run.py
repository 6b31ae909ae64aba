"""One run of a gang on this machine, from its first pod to its last."""

import contextlib
import signal
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgang.errors import InputError, suggest
from torchgang.kube.manifests import REVISION
from torchgang.kube.objects import labels_of, mappings, text
from torchgang.kube.resources import gpus_of
from torchgang.workloads import read_gangs
from torchgang.workloads.gang import Gang

from .controller import Controller
from .display import Display
from .drill import Drill, InjectedFault, RunLength
from .machine import has_gpus
from .scratch import scratch_directory
from .volumes import LocalStorage

POLL_SECONDS = 0.1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WITHOUT_GPUS = "To run on the CPU, add --set gpu.count=0, or for a group --set groups.0.gpu.count=0."


@dataclass(frozen=True, kw_only=True)
class Outcome:
    failure: str | None
    directory: Path | None
    trained: bool  # false when the experiment had finished before
    untrained: tuple[str, ...]  # what has changed since then
    length: RunLength
    has_resumed: bool  # after a fault, and from a step or a checkpoint
    verified: str | None = None  # what the comparison with an undisturbed run has found to be the same
    faults: Sequence[InjectedFault]
    was_interrupted: bool


def run_locally(
    storage: LocalStorage,
    *,
    drill_kinds: Sequence[str] = (),
    drill_seed: int = 0,
    replace_after: float = 0,
    length: RunLength | None = None,
) -> Outcome:
    gang = _as_one(read_gangs(storage.objects, uid=str(uuid.uuid4())))
    _check_volume_names(gang, storage)
    storage = replace(storage, objects=[*storage.objects, *gang.supplied])
    interrupts: list[int] = []
    with (
        _handling(STOP_SIGNALS, lambda number, _: interrupts.append(number)),
        scratch_directory() as scratch,
        Display() as display,
    ):
        controller = Controller(
            gang, storage, scratch, display.log, is_drill=bool(drill_kinds), replace_after=replace_after
        )
        if any(gpus_of(group.container) for group in gang.groups) and not has_gpus():
            display.say(f"warning: the pods ask for GPUs, and this machine has none. {_WITHOUT_GPUS}")
        drill = Drill(drill_kinds, drill_seed, controller, display, length)
        try:
            controller.start()
            while not controller.is_over:
                time.sleep(POLL_SECONDS)
                if len(interrupts) > 1:
                    controller.kill()
                elif interrupts and controller.failure is None:
                    display.say("Saving and stopping. Press Ctrl-C again to stop without saving.")
                if interrupts:
                    controller.stop("stopped before the run had finished. The same command resumes it.")
                controller.poll()
                if controller.failure is None:
                    drill.poll()
        finally:
            controller.kill()
    return Outcome(
        failure=controller.failure,
        directory=display.directory,
        trained=display.generation > 0,
        untrained=display.untrained,
        length=RunLength(
            max((each.step for each in display.progress.values()), default=0),
            (now := time.monotonic()) - display.first_output_at.get(display.generation, now),
        ),
        has_resumed=drill.has_seen_a_resume,
        faults=drill.faults,
        was_interrupted=bool(interrupts),
    )


def _as_one(gangs: list[Gang]) -> Gang:
    """The node groups of one run may be several plain Jobs."""
    revisions = {labels_of(group.template).get(REVISION) for gang in gangs for group in gang.groups}
    if len(gangs) != 1 and (len(revisions) != 1 or None in revisions):
        raise InputError(f"the manifests hold {len(gangs)} Jobs, and exactly one can run here.")
    return replace(gangs[0], groups=tuple(group for gang in gangs for group in gang.groups))


def _check_volume_names(gang: Gang, storage: LocalStorage) -> None:
    names = dict.fromkeys(text(volume, "name") for group in gang.groups for volume in mappings(group.pod, "volumes"))
    for name in storage.volume_dirs:
        if name not in names:
            raise InputError(f"--volume names {name}, and the pods have no such volume. {suggest(name, names)}")


@contextlib.contextmanager
def _handling(numbers: Sequence[signal.Signals], handler: Callable[[int, object], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
