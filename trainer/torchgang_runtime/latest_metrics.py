"""Each metric's latest value, from rank 0 to its launcher, in a small file on the pod's own disk."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from . import contract
from .codec import decode, encode

_FILE = "metrics"
# They must fit into the termination message, beside the run's last words.
MOST_METRICS, LONGEST_NAME = 16, 48


class Metric(NamedTuple):
    name: str
    value: str  # as Python writes the number, since JSON has no NaN


class _Latest(NamedTuple):
    metrics: tuple[Metric, ...]


def publish_metrics(values: Mapping[str, float]) -> None:
    """Those that are not among `values` keep their last."""
    if contract.STATUS_DIR not in os.environ:
        return
    file = Path(os.environ[contract.STATUS_DIR], _FILE)
    latest = {each.name: each.value for each in read_metrics(file.parent)}
    latest |= {name: repr(value) for name, value in values.items()}
    short = [Metric(name, value) for name, value in latest.items() if len(ascii(name)) <= LONGEST_NAME + 2]
    with contextlib.suppress(OSError):  # the script has emptied or filled /tmp
        file.with_suffix(".new").write_text(encode(_Latest(tuple(short[:MOST_METRICS]))))
        file.with_suffix(".new").replace(file)


def read_metrics(status_dir: Path) -> tuple[Metric, ...]:
    with contextlib.suppress(OSError):
        if latest := decode(_Latest, (status_dir / _FILE).read_bytes()):
            return latest.metrics
    return ()
