"""What `loop.report` is given: to reports.jsonl, to TensorBoard, and to the launcher for `torchgang status`."""

from __future__ import annotations

import contextlib
import json
import time
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchgang_runtime.contract import SettingsError
from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.volume import GrowingObject, open_replacing, writing_to

from . import tensorboard

# Not metrics.jsonl or tensorboard/ itself, which many scripts write for themselves.
_HISTORY, _BOARD = "reports.jsonl", "tensorboard/reports"
_OWN_KEYS = ("step", "time")


class RecordFiles:
    """A file of JSON lines and one of TensorBoard's events, each begun anew and then kept open."""

    def __init__(
        self, history: Path, lines: bytes, board: Path, step: int, plotted: Iterable[Mapping[str, Any]]
    ) -> None:
        """TensorBoard forgets what the earlier files of `board` hold from `step` on."""
        exit_if_superseded()
        board.mkdir(parents=True, exist_ok=True)
        plots = b"".join([tensorboard.file_header(time.time(), step), *map(_plot, plotted)])
        stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._files = [
            stack.enter_context(open_replacing(path, content, exit_if_superseded))
            for path, content in ((history, lines), (board / tensorboard.file_name(), plots))
        ]

    def add(self, record: Mapping[str, Any], plotted: Mapping[str, Any]) -> None:
        for file, content in zip(self._files, (_line(record), _plot(plotted))):
            file.write(content)
            file.flush()

    def upload(self) -> None:
        for file in self._files:
            if isinstance(file, GrowingObject):
                file.flush_now()


class Reports:
    """For one rank. What an earlier start reported after the checkpoint is dropped, so no step shows twice."""

    def __init__(self, folder: Path, resumed: int) -> None:
        self._folder, self._resumed = folder, resumed
        self._files: RecordFiles | None = None
        # The checkpoint's own step has reports from before the save and from after it, and only the latter come again.
        self._may_come_again: set[str] = set()

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        if taken := [name for name in _OWN_KEYS if name in values]:
            raise SettingsError(f"report records the {taken[0]} itself. Leave it out, or give it another name.")
        numbers = {name: _number(name, value) for name, value in values.items()}
        record = {"step": step, "time": round(time.time(), 3), **numbers}
        replaced = set(numbers) if step == self._resumed else set()
        with writing_to(self._folder):
            if self._files is None or replaced & self._may_come_again:
                self._files = self._open(replaced)
            self._files.add(record, record)
        publish_metrics(numbers)

    def upload(self) -> None:
        """Before each save: a resume does not report the steps before its checkpoint again."""
        with writing_to(self._folder):
            if self._files:
                self._files.upload()

    def _open(self, replaced: set[str]) -> RecordFiles:
        if self._files:
            self._files.close()
        earlier, last = _split(self._folder / _HISTORY, self._resumed)
        last = [{name: value for name, value in record.items() if name not in replaced} for record in last]
        last = [record for record in last if len(record) > len(_OWN_KEYS)]
        self._may_come_again = {name for record in last for name in record}
        lines = b"".join([*earlier, *map(_line, last)])
        return RecordFiles(self._folder / _HISTORY, lines, self._folder / _BOARD, self._resumed, last)


def _number(name: str, value: Any) -> float:
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise SettingsError(f"report takes text as names, and was given {name!a:.60}. Name the metric with a string.")
    with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if not isinstance(value, (str, bytes)):
            return float(value.item() if hasattr(value, "item") else value)
    raise SettingsError(f"report takes one number for each name, and {name} is {value!r:.60}. Reduce it to one.")


def _split(history: Path, step: int) -> tuple[list[bytes], list[dict[str, Any]]]:
    """The lines before `step`, and the records at it. It is read from its end, where a kill may have cut it off."""
    lines = history.read_bytes().splitlines(keepends=True) if history.exists() else []
    records = []
    while lines:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            record = json.loads(lines[-1])
            if record["step"] < step and lines[-1].endswith(b"\n"):
                break
            if record["step"] == step:
                records.append(record)
        lines.pop()
    return lines, records[::-1]


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _plot(record: Mapping[str, Any]) -> bytes:
    values = {name: value for name, value in record.items() if name not in _OWN_KEYS}
    return tensorboard.scalars(record["time"], record["step"], values)
