"""What happens before what: the releases that each block has made, and those that it has acquired.

Each release has a bit, and a set of releases is an int. A release hands on all that its block knows of, to
whoever later acquires at the same address.
"""

import itertools
from collections.abc import Hashable
from functools import reduce
from operator import or_
from typing import NamedTuple

from grader.emulator.memory import Span, Storage
from grader.emulator.sites import Site


class Release(NamedTuple):
    bit: int
    site: Site
    barriers: int  # that its block had passed
    time: int  # it covers no write after this


class History:
    """One block's. Times are those of the launch's `Ordering`."""

    def __init__(self, number: int) -> None:
        self.number, self.barriers = number, 0
        self.releases: list[Release] = []
        self.acquired = 0  # its own releases included
        self.seen = 0  # releases whose signal it has read, perhaps without acquiring
        self.seen_at: Site | None = None
        self.fenced = 0  # the time of its last releasing fence
        self.wrote = False
        self.released_since: set[Hashable] = set()  # its last write; doing the same again would add nothing
        self.signalled = 0  # the time of the last thing that it did which another block could notice
        self.heard = 0  # it can't have noticed anything that was done after this time
        self.polled: set[tuple[int, int]] = set()  # ranges of addresses


class Ordering:
    def __init__(self) -> None:
        self.time = 0
        self._bits = itertools.count()
        self._carried: dict[Storage, dict[int, int]] = {}  # by address, what an acquire there gets
        self._changed: dict[Storage, int] = {}  # when

    def receive(self, history: History, site: Site, span: Span) -> None:
        """A strong read, which may be of a signal."""
        history.heard = max(history.heard, self._changed.get(span.storage, 0))
        if releases := self._carried_in(span):
            history.seen |= releases
            if site.acquires:
                history.acquired |= releases
            else:
                history.seen_at = site

    def send(self, history: History, site: Site, span: Span) -> None:
        """A write, which may be a signal."""
        self.time += 1
        history.signalled = self._changed[span.storage] = self.time
        if not (span.storage.is_polled and (site.releases or history.fenced)):
            return
        time = self.time if site.releases else history.fenced
        if history.wrote and (key := (site, history.barriers, history.fenced)) not in history.released_since:
            history.released_since.add(key)
            history.releases.append(Release(bit := next(self._bits), site, history.barriers, time))
            history.acquired |= 1 << bit
        if history.acquired:
            releases = history.acquired | self._carried_in(span)
            self._carried.setdefault(span.storage, {}).update(dict.fromkeys(span.addresses, releases))

    def fence(self, history: History, site: Site) -> None:
        """It makes the strong reads before it acquire, and the writes after it release."""
        if site.acquires:
            history.acquired |= history.seen
        if site.releases:
            history.fenced = self.time = self.time + 1

    def _carried_in(self, span: Span) -> int:
        if not (carried := self._carried.get(span.storage)):
            return 0
        if span.end - span.low == span.view.itemsize:
            return carried.get(span.low, 0)
        return reduce(or_, {id(each): each for each in map(carried.get, span.addresses) if each}.values(), 0)
