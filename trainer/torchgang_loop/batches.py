"""The epochs of `Loop.batches`: the position in them, and their common end on all ranks."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from torchgang_runtime.contract import SettingsError

from .loaders import Place, reader_for

if TYPE_CHECKING:
    from .driver import Driver

MOST_COUNTED = 100
_UNEVEN = "Give every rank the same number of batches, as a DistributedSampler does."
_END = object()


class Position:
    """The next batch to train on, as a part of the state."""

    def __init__(self) -> None:
        self.epoch, self.place = 0, Place()
        self.size: list[int] = []  # the ranks and the batch size that the place was counted with
        self.loader_state: Callable[[], dict[str, Any]] | None = None  # while the loader is exactly at the place
        self.state_now: Callable[[], dict[str, Any]] = dict  # also with a batch in hand that was not trained on

    def begin(self, epoch: int) -> None:
        self.epoch, self.place, self.loader_state = epoch, Place(), None

    @property
    def fits_any_size(self) -> bool:
        return not self.place.loader_state

    def note_break(self) -> None:
        if state := self.loader_state() if self.loader_state else self.place.loader_state:
            self.place.loader_state, self.loader_state = {**state, "left_at": self.state_now()}, None

    def state_dict(self) -> dict[str, Any]:
        if self.loader_state:
            self.place.loader_state = self.loader_state()
        return {"epoch": self.epoch, "size": self.size, "place": vars(self.place)} if self.size else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.epoch, self.size, self.place = state["epoch"], state["size"], Place(**state["place"])


class Batches:
    def __init__(self, loader: Iterable[Any], epochs: range, driver: Driver) -> None:
        if not isinstance(loader, Iterable):
            raise SettingsError(f"batches needs a DataLoader or another iterable, and got a {type(loader).__name__}.")
        self._first, self.goal = epochs.start, epochs.stop
        self._position, self._control, self._driver = driver.position, driver.control, driver
        self._reader = reader_for(loader, driver.seed, *driver.data, driver.stream)
        self._length: int | None = None
        self._full_length: int | None = None

    def distance(self) -> int:
        return self.goal - self._position.epoch

    def steps_left(self) -> int | None:
        if self._length is None or self._full_length is None:
            return None
        return self._length - self._position.place.batch + (self.distance() - 1) * self._full_length

    def advance(self) -> None:
        self._position.place.batch += 1
        self._position.loader_state = self._reader.state

    def items(self) -> Generator[Any, None, None]:
        position = self._position
        if position.epoch < self._first:  # the call before this one was left early, or has kept its place
            self._reader.go_on_from(position.place)
            position.begin(self._first)
        if not position.size and (leak := self._reader.leak()):
            self._control.say(f"warning: a resume may not be exact: {leak}.")
        self._fit_to_size()
        self._full_length = self._common_length(Place())
        try:
            while position.epoch < self.goal:
                self._length = self._common_length(position.place)
                yield from self._rest_of_epoch()
                # Such a data set begins an epoch as the last has left it, so a resume must read that to its end.
                if position.epoch + 1 == self.goal and self._reader.carries_state_between_epochs:
                    return
                position.begin(position.epoch + 1)
        finally:
            position.loader_state, position.state_now = None, dict
            self._driver.stream.end_epoch()
            self._reader.close()

    def _rest_of_epoch(self) -> Generator[Any, None, None]:
        position, place = self._position, self._position.place
        if self._length is None or place.batch < self._length:
            batches = self._reader.read(position.epoch, dataclasses.replace(place))
            place.loader_state, position.state_now = place.loader_state or self._reader.state(), self._reader.state
        while self._length is None or place.batch < self._length:
            position.loader_state = None
            batch = next(batches, _END)
            # The epoch ends with the first rank's data, or DDP would wait for that rank for ever.
            if self._control.largest(int(batch is _END))[0] if self._length is None else batch is _END:
                self._end_early(batches, int(batch is not _END))
                break
            yield batch
        was_used_up = self._reader.carries_state_between_epochs and position.epoch  # as by a break at its last batch
        if not place.batch and not place.samples_before and not was_used_up:
            raise SettingsError(
                f"the loader has no batch in epoch {position.epoch} on at least one rank. Give every rank some data, "
                "and pass the DataLoader itself, not an iterator over it."
            )

    def _end_early(self, batches: Iterator[Any], fetched: int) -> None:
        if self._length is None:
            # An iterator may have no end, and must keep its batches for the next epoch.
            left = fetched + sum(1 for _ in itertools.islice(batches, MOST_COUNTED * self._reader.can_restart))
            if (most := self._control.largest(left)[0]) > 1:
                count = f"more than {MOST_COUNTED}" if most > MOST_COUNTED else most
                self._control.say(
                    f"warning: epoch {self._position.epoch} has ended with the shortest rank's data, and {count} "
                    f"batches of another rank were not trained on. {_UNEVEN}"
                )
        if self._reader.carries_state_between_epochs:
            collections.deque(batches, 0)  # or this rank's next epoch would be only the rest of this one

    def _common_length(self, place: Place) -> int | None:
        own = self._reader.length(place)
        is_unknown, negated, most = self._control.largest(int(own is None), -(own or 0), own or 0)
        if not is_unknown and most + negated > 1:
            raise SettingsError(
                f"one rank has {most} batches in an epoch, and another {-negated}. An epoch ends with the shortest, so "
                f"{most + negated} would never be trained on. {_UNEVEN}"
            )
        return None if is_unknown else -negated

    def _fit_to_size(self) -> None:
        position = self._position
        # Rank 0's, as the position is one for all ranks.
        size = self._control.gather([self._driver.data.size, self._reader.batch_size])[0]
        if position.size and position.size[0] != size[0] and position.place.loader_state:  # in format 2
            raise SettingsError(
                f"the StatefulDataLoader has a position for each of the {position.size[0]} ranks that saved it, so it "
                f"cannot go on with {size[0]}. Resume on {position.size[0]} ranks. The checkpoint was left as it is."
            )
        has_changed = position.size and position.size != size and (position.place.batch or position.size[0] != size[0])
        if has_changed and not position.place.loader_state:
            self._control.say(self._reader.resize(position.place, *position.size))
            if math.prod(size) != math.prod(position.size):
                self._driver.progress.note(batch=math.prod(size), batch_before=math.prod(position.size))
        position.size = size
