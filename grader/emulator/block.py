"""One block of a launch, and its accesses to global memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from grader.emulator import ramps
from grader.emulator.errors import KernelFault
from grader.emulator.memory import BadAddress, Located, Memory, Span
from grader.emulator.ordering import History, Ordering
from grader.emulator.races import Races
from grader.emulator.schedule import Schedule, Scheduled
from grader.emulator.sites import Site

_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_TEAR_CHANCE = 0.25  # a store that may be polled lands in two parts, with other blocks running in between
_TURN_CHANCE = 0.25  # before any other store: races are found by rule, so few orders need be tried


@dataclass
class Launch:
    body: Callable[[], object]
    grid: tuple[int, int, int]
    threads: int  # in a block
    sms: int
    memory: Memory
    schedule: Schedule
    ordering: Ordering
    races: Races


class Block(Scheduled):
    """Pointers come with every element of their tensor. A mask is None, a bool, or an array that can be spread."""

    def __init__(self, launch: Launch, number: int) -> None:
        super().__init__(launch.schedule, number)
        x, y, _ = launch.grid
        self.launch, self.index = launch, (number % x, number // x % y, number // (x * y))
        self.history = History(number)
        self._changes = 0  # that its atomics have made

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self.launch.body()

    def barrier(self) -> None:
        self.history.barriers += 1

    def fence(self, site: Site) -> None:
        self.launch.ordering.fence(self.history, site)

    def load(self, site: Site, pointers: ramps.Index, mask: Any, other: Any) -> np.ndarray:
        spans, shape, active = self._locate(site, pointers, mask)
        if not spans and not site.steers:
            return _in_place(np.empty(0, site.dtype), shape, active, other)
        may_change = site.is_strong or site.ends_loop or len(spans) != 1 or spans[0].storage.may_change
        if site.is_strong or site.ends_loop:
            self.take_turn()
        if len(spans) == 1:
            values = self._read(site, spans[0])
        else:
            values = np.empty(sum(span.indices.size for span in spans), site.dtype)
            for span in spans:
                values[span.lanes] = self._read(site, span)
        if site.in_loop:
            self.note(site, spans, values.tobytes() if may_change else b"")
        return _in_place(values, shape, active, other)

    def _read(self, site: Site, span: Span) -> np.ndarray:
        launch, history, values = self.launch, self.history, span.read()
        if site.is_strong:
            launch.ordering.receive(history, site, span)
        if site.can_race and span.storage.may_race:
            launch.races.load(history, site, span)
        if site.is_strong and site.steers:
            if (span.low, span.end) in history.polled:
                return values
            history.polled.add((span.low, span.end))
        launch.memory.bytes_loaded += values.nbytes
        return values

    def store(self, site: Site, pointers: ramps.Index, mask: Any, values: np.ndarray) -> None:
        spans, shape, active = self._locate(site, pointers, mask)
        values, rng = values.ravel() if active is None else values.reshape(shape)[active], self.schedule.rng
        for span in spans:
            mine = values[span.lanes]
            if span.storage.is_polled and mine.size > 1 and rng.random() < _TEAR_CHANCE:
                cut = rng.randrange(1, mine.size)
                for part in rng.sample([slice(cut), slice(cut, None)], 2):
                    self.take_turn()
                    self._write(site, span.part(part), mine[part])
            else:
                if span.storage.is_polled or rng.random() < _TURN_CHANCE:
                    self.take_turn()
                self._write(site, span, mine)
        self._note_write(site, spans, values)

    def _write(self, site: Site, span: Span, values: np.ndarray) -> None:
        launch = self.launch
        if span.storage.may_race:
            bits = _BITS[values.itemsize]
            launch.races.write(
                self.history, site, span, span.view[span.index].view(bits) != values.view(bits)
            )
        span.view[span.index] = values
        launch.ordering.send(self.history, site, span)
        self.schedule.wake_readers_of(span)

    def atomic(
        self,
        site: Site,
        pointers: ramps.Index,
        mask: Any,
        update: Callable[..., np.ndarray],
        *operands: np.ndarray,
    ) -> np.ndarray:
        """Replace each element by `update(old, *operands)`, and return the old ones."""
        spans, shape, active = self._locate(site, pointers, mask)
        if not spans and not site.steers:
            return np.zeros(shape, site.dtype)
        values = [each.ravel() if active is None else each.reshape(shape)[active] for each in operands]
        self.take_turn()
        changes = self._changes
        if len(spans) == 1:
            old = self._update(site, spans[0], update, values)
        else:
            old = np.empty(values[0].size, site.dtype)
            for span in spans:
                old[span.lanes] = self._update(site, span, update, [each[span.lanes] for each in values])
        self._note_write(site, spans, old, may_sleep=changes == self._changes)  # it may have taken a lock
        return _in_place(old, shape, active, None)

    def _update(
        self, site: Site, span: Span, update: Callable[..., np.ndarray], operands: list[np.ndarray]
    ) -> np.ndarray:
        self.launch.ordering.receive(self.history, site, span)
        before = old = span.read()
        if type(span.index) is slice or len(set(span.indices.tolist())) == before.size:
            span.view[span.index] = update(before, *operands)
        else:
            old, indices = np.empty_like(before), span.indices
            for lanes in self._without_collisions(indices):
                old[lanes] = span.view[indices[lanes]]
                span.view[indices[lanes]] = update(old[lanes], *(each[lanes] for each in operands))
        after, bits = span.view[span.index], _BITS[before.itemsize]
        if has_changed := before.tobytes() != after.tobytes():
            self._changes += 1
            if span.storage.may_race:
                self.launch.races.write(self.history, site, span, before.view(bits) != after.view(bits))
            self.schedule.wake_readers_of(span)
        if has_changed or site.releases:
            self.launch.ordering.send(self.history, site, span)
        return old

    def _without_collisions(self, indices: np.ndarray) -> list[np.ndarray]:
        """Groups of lanes with distinct addresses. Lanes that share one are served in no fixed order."""
        shuffled = np.frombuffer(self.schedule.rng.randbytes(4 * indices.size), np.uint32)
        lanes = np.lexsort((shuffled, indices))
        ordered = indices[lanes]
        turns = np.arange(lanes.size) - np.searchsorted(ordered, ordered)
        return [lanes[turns == turn] for turn in range(turns.max() + 1)]

    def _note_write(self, site: Site, spans: list[Span], values: np.ndarray, may_sleep: bool = True) -> None:
        if site.in_loop:
            self.note(site, spans, values.tobytes(), may_sleep)
        else:
            self.schedule.add_news()

    def _locate(self, site: Site, pointers: ramps.Index, mask: Any) -> Located:
        try:
            return self.launch.memory.locate(pointers, mask, site.dtype)
        except BadAddress as error:
            raise KernelFault(f"block {self.number}'s {site.verb} {error}, at {site.place}") from None


def _in_place(
    values: np.ndarray, shape: tuple[int, ...], active: np.ndarray | None, other: Any
) -> np.ndarray:
    if active is None:
        return values.reshape(shape)
    whole = np.zeros(shape, values.dtype)
    if other is not None:
        whole[...] = other
    if values.size:
        whole[active] = values
    return whole
