"""Run a launch's blocks as greenlets, which take turns wherever one could affect another.

Each block has a clock, which its accesses advance at a pace drawn from the seed, and the block that is
furthest behind goes next. An access is *news* if its block hasn't made the same one, with the same values,
before. A block that polls with no news sleeps until something it read is written. When no block has had news
for a long time, the launch is deadlocked.
"""

import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator

from greenlet import greenlet

from grader.emulator.errors import Deadlock
from grader.emulator.memory import Span
from grader.emulator.sites import Place, Site

_PATIENCE = 20_000  # accesses without news, by every block, that make a deadlock
_SHORT_PATIENCE = 200
_POLL_WEIGHT = 20  # an atomic or a volatile load counts as this many: plain loads repeat in honest loops too
_SLOWEST = 30.0  # a block's pace, over the quickest possible
_STALL_CHANCE, _STALL = 0.02, 40.0  # now and then a block pauses for this many accesses, and changes pace
_NEWS_PER_REPORT = 256


class Schedule:
    def __init__(self, rng: random.Random, on_progress: Callable[[int], None]) -> None:
        self.rng, self._on_progress = rng, on_progress
        self.ready: list[tuple[float, int, Scheduled]] = []
        self.asleep: dict[Scheduled, list[Span]] = {}  # each with what it has been reading
        self.now = 0.0
        self.news = self._finished = 0

    def run(self, unstarted: Iterator["Scheduled"], total: int, resident: int) -> None:
        running = dict.fromkeys(itertools.islice(unstarted, resident))
        for block in running:
            self._wake(block)
        try:
            while running:
                if not self.ready:
                    self._wake_some(total, resident)
                self.now, _, block = heapq.heappop(self.ready)
                block.switch()
                if block.dead:
                    self._finished += 1
                    self.add_news()
                    del running[block]
                    for successor in itertools.islice(unstarted, 1):
                        running[successor] = None
                        self._wake(successor)
        finally:
            for block in running:
                block.throw()

    def add_news(self) -> None:
        self.news += 1
        if self.news % _NEWS_PER_REPORT == 0:
            self._on_progress(self._finished)

    def wake_readers_of(self, written: Span) -> None:
        low, end = written.low, written.end
        for block in [b for b, spans in self.asleep.items() for s in spans if s.low < end and low < s.end]:
            if self.asleep.pop(block, None) is not None:
                self._wake(block)

    def _wake(self, block: "Scheduled") -> None:
        heapq.heappush(self.ready, (self.now + block.pace * self.rng.random(), block.number, block))

    def _wake_some(self, total: int, resident: int) -> None:
        """Let bounded spins run out, until it is plain that nothing will change.

        Every block looks again a few times. After that, one stands for all that wait at the same line.
        """
        by_place = defaultdict(list)
        for block in sorted(self.asleep, key=lambda block: block.number):
            by_place[block.waits_at.place].append(block)
        patient = [block for block in self.asleep if not block.has_idled(_SHORT_PATIENCE)]
        patient = patient or [first for first, *_ in by_place.values() if not first.has_idled(_PATIENCE)]
        if not patient:
            crowded = f"only {resident} of the grid's {total} blocks fit on the device at once"
            first, *others = _waits(by_place)
            raise Deadlock("; ".join([first, *[crowded] * (self._finished + resident < total), *others]))
        for block in patient:
            del self.asleep[block]
            self._wake(block)


def _waits(by_place: dict[Place, list["Scheduled"]]) -> list[str]:
    return [
        f"block {blocks[0].number} waits at {place}"
        if len(blocks) == 1
        else f"{len(blocks)} blocks wait at {place}"
        for place, blocks in sorted(by_place.items(), key=lambda item: -len(item[1]))
    ]


class Scheduled(greenlet):
    """A block, as the schedule sees it."""

    waits_at: Site

    def __init__(self, schedule: Schedule, number: int) -> None:
        super().__init__()
        self.schedule, self.number = schedule, number
        self.pace = _SLOWEST ** schedule.rng.random()
        self._seen: set[int] = set()
        self._repeats: dict[int, list[Span]] = {}  # the accesses since its last news
        self._idle = self._idle_since = 0

    def has_idled(self, accesses: int) -> bool:
        return self._idle_since == self.schedule.news and self._idle >= accesses

    def take_turn(self) -> None:
        schedule = self.schedule
        draw = schedule.rng.random()
        if draw < _STALL_CHANCE:
            self.pace = _SLOWEST ** schedule.rng.random()
            draw = _STALL
        clock = schedule.now + self.pace * draw
        if schedule.ready and schedule.ready[0][0] < clock:
            heapq.heappush(schedule.ready, (clock, self.number, self))
            self.parent.switch()
        else:
            schedule.now = clock

    def note(self, site: Site, spans: list[Span], values: bytes, may_sleep: bool = True) -> None:
        """Count an access in a loop as news or as idling, and sleep if the block is going round in a circle."""
        schedule = self.schedule
        access = hash((spans[0].low, spans[0].end, values)) if spans else 0
        if access not in self._seen:
            self._seen.add(access)
            self._repeats.clear()
            schedule.add_news()
            return
        if self._idle_since != schedule.news:
            self._idle_since, self._idle = schedule.news, 0
        self._idle += _POLL_WEIGHT if site.is_strong else 1
        if may_sleep and access in self._repeats and (site.is_strong or self._idle % _POLL_WEIGHT == 0):
            self.waits_at = site
            schedule.asleep[self] = [span for each in self._repeats.values() for span in each]
            self.parent.switch()
        self._repeats[access] = spans
