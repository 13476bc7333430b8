"""Find loads that race with another block's writes, whichever of the two came first in this run.

For each element of a tensor that a kernel both writes and loads, a shadow holds its last write and last loads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grader.emulator.errors import Race
from grader.emulator.memory import Span, Storage
from grader.emulator.ordering import History, Ordering, Release
from grader.emulator.sites import Site

HasBarrier = Callable[
    [Site, Site], bool
]  # whether the compiler put one on every way from one site to another
_MOST_REMEMBERED = 1024
_HOW_TO_SIGNAL = (
    'The writer must call tl.debug_barrier() and then signal with a sem="release" atomic,'
    ' which the reader waits for with sem="acquire", on a flag that no earlier call has left set'
)
_HOW_TO_POLL = (
    'The compiler may do a plain load only once; poll with tl.atomic_add(p, 0, sem="acquire"),'
    " or poll the data itself with volatile=True"
)


class Event(NamedTuple):
    history: History
    site: Site
    time: int
    barriers: int = 0
    releases: int = 0  # how many its block had made
    same_as: int = 0  # an earlier write of the same values, which will do as well as this one


class _Cells(NamedTuple):
    """Each has a row for every element. All but `loaders` hold the numbers of events."""

    writes: np.ndarray
    loads: np.ndarray
    loaders: np.ndarray  # the block that made the last load
    earlier_loads: np.ndarray  # the last by any other block


class _Shadow:
    """A cell for each `unit` of bytes, which is the smallest element accessed so far."""

    def __init__(self, storage: Storage, unit: int) -> None:
        self._unit, self._cells = unit, np.zeros((4, -(-storage.size // 8) * 8 // unit), np.int32)
        self._views: dict[int, _Cells] = {}

    def by_element(self, size: int) -> _Cells:
        if size not in self._views:
            if size < self._unit:
                self._cells, self._unit, self._views = self._cells.repeat(self._unit // size, 1), size, {}
            rows = self._cells if size == self._unit else self._cells.reshape(4, -1, size // self._unit)
            self._views[size] = _Cells(*rows)
        return self._views[size]


class Races:
    def __init__(self, ordering: Ordering, has_barrier: HasBarrier) -> None:
        self._ordering, self._has_barrier = ordering, has_barrier
        self._shadows: dict[Storage, _Shadow] = {}
        self._enough: dict[int, int] = {}  # releases that cover some writes, by the hash of those
        self._events: list[Event] = [None]  # type: ignore[list-item]  # 0 is for none

    def load(self, history: History, site: Site, span: Span) -> None:
        cells, index = self._shadow(span), span.index
        writes = cells.writes[index]
        # Many blocks load the same writes, so the releases that were enough for one are tried first.
        if (
            enough := self._enough.get(key := hash(writes.tobytes()))
        ) is None or enough & history.acquired != enough:
            releases = [
                self._release_of(history, site, span, self._events[n]) for n in _distinct(writes) if n
            ]
            if None not in releases:
                if len(self._enough) == _MOST_REMEMBERED:
                    self._enough.clear()
                self._enough[key] = sum(1 << bit for bit in {each.bit for each in releases if each})
        if not site.is_strong:
            own, last = cells.loaders[index] == history.number, cells.loads[index]
            if 0 in (truths := own.tobytes()):
                cells.earlier_loads[index] = (
                    np.where(own, cells.earlier_loads[index], last) if 1 in truths else last
                )
            cells.loads[index], cells.loaders[index] = self._add(history, site), history.number

    def write(self, history: History, site: Site, span: Span, changed: np.ndarray) -> None:
        """A write that leaves an element as it was can't change what anyone reads."""
        cells, index = self._shadow(span), span.index
        if 0 in (truths := changed.tobytes()):
            self._rewrite(history, site, cells.writes, span.indices[~changed])
            index = span.indices[changed]
        if 1 in truths:
            loads = _distinct(cells.loads[index]) - {0}
            for number in loads and (loads | _distinct(cells.earlier_loads[index])) - {0}:
                self._check_load(history, site, self._events[number])
            cells.writes[index] = self._add(history, site)
        history.wrote = True
        history.released_since.clear()

    def _rewrite(self, history: History, site: Site, writes: np.ndarray, indices: np.ndarray) -> None:
        if site.verb == "store":
            earlier = writes[indices]
            for number in _distinct(earlier) - {0}:
                if self._events[number].history is not history:
                    writes[indices] = earlier = np.where(
                        earlier == number, self._add(history, site, number), earlier
                    )

    def _shadow(self, span: Span) -> _Cells:
        if span.storage not in self._shadows:
            self._shadows[span.storage] = _Shadow(span.storage, span.view.itemsize)
        return self._shadows[span.storage].by_element(span.view.itemsize)

    def _add(self, history: History, site: Site, same_as: int = 0) -> int:
        self._ordering.time += 1
        self._events.append(
            Event(history, site, self._ordering.time, history.barriers, len(history.releases), same_as)
        )
        return len(self._events) - 1

    def _release_of(self, reader: History, site: Site, span: Span, write: Event) -> Release | None:
        """A release by which `reader` may load what was written; None if it may without one. Raises for a race."""
        # A load that goes past L1 needs the writer's release, but no acquire.
        known = reader.acquired if site.order == "weak" else reader.acquired | reader.seen
        each = write
        while each:
            releases = each.history.releases
            if each.history is reader:
                return next(
                    (r for r in releases[each.releases : each.releases + 1] if _plainly_covers(r, each)), None
                )
            for at in range(each.releases, len(releases)):
                if not known >> releases[at].bit & 1:
                    break
                if self._covers(releases[at], each):
                    return releases[at]
            each = self._events[each.same_as]
        was_polled = any(low < span.end and span.low < end for low, end in reader.polled)
        if site.is_strong and (write.site.is_strong or was_polled):
            return None
        raise _race(reader, site, write.history, write.site, self._advice(reader, site, write))

    def _covers(self, release: Release, write: Event) -> bool:
        return _plainly_covers(release, write) or (
            write.time <= release.time and self._has_barrier(write.site, release.site)
        )

    def _check_load(self, writer: History, site: Site, load: Event) -> None:
        """A load can't see a write that waited for its block, however weak the signal. So this asks only that."""
        reader = load.history
        if reader is not writer and min(writer.heard, reader.signalled) < load.time:
            advice = "The reader must wait for the writer's signal in this call, or else the writer for the reader's"
            raise _race(reader, load.site, writer, site, _HOW_TO_POLL if load.site.ends_loop else advice)

    def _advice(self, reader: History, site: Site, write: Event) -> str:
        if site.ends_loop:
            return _HOW_TO_POLL
        for release in write.history.releases[write.releases :]:
            if reader.acquired >> release.bit & 1 and write.time <= release.time:
                return (
                    f"One thread makes the release at {release.site.place.brief},"
                    " maybe before the others' stores; call tl.debug_barrier() before it"
                )
            if reader.seen >> release.bit & 1 and reader.seen_at:
                return f'The signal is read at {reader.seen_at.place.brief}, which needs sem="acquire"'
        return _HOW_TO_SIGNAL


def _plainly_covers(release: Release, write: Event) -> bool:
    """A thread's release covers other threads' stores only if a barrier comes between."""
    return write.time <= release.time and (
        write.barriers < release.barriers or write.site.threads == release.site.threads
    )


def _distinct(cells: np.ndarray) -> frozenset[int]:
    """Quick where equal numbers come in runs."""
    flat = cells.ravel()
    if flat.size <= 32:
        return frozenset(flat.tolist())
    if (raw := flat.tobytes())[4:] == raw[:-4]:
        return frozenset([flat.item(0)])
    rest = flat[1:]
    return frozenset([flat.item(0), *rest[rest != flat[:-1]].tolist()])


def _race(reader: History, load: Site, writer: History, write: Site, advice: str) -> Race:
    return Race(
        f"block {reader.number} loads at {load.place.brief} what block {writer.number} writes at"
        f" {write.place.brief}, and nothing orders the two. {advice}"
    )
