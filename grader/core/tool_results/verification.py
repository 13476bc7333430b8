"""Whether a record's verdict and time hold, given two new grades of its source."""

from typing import Self

from msgspec import Struct

from grader.core.record import Record
from grader.core.verdict import Status

MOST_SLOWDOWN = 0.2  # two processes on one machine differ by less, unless it is busy


class Verification(Struct, frozen=True, kw_only=True):
    """docs/leaderboard.md gives the rules. None means that this machine can't tell."""

    verdict_holds: bool | None
    time_holds: bool | None
    record: Record
    replayed: Record
    fresh: Record

    @classmethod
    def of(cls, record: Record, replayed: Record, fresh: Record) -> Self:
        return cls(
            verdict_holds=_verdict_holds(record.status, [replayed.status, fresh.status]),
            time_holds=_time_holds(record, fresh),
            record=record,
            replayed=replayed,
            fresh=fresh,
        )

    @property
    def exit_code(self) -> int:
        return Status.ERROR.exit_code if self.verdict_holds is None else int(not self.verdict_holds)


def _verdict_holds(claimed: Status, found: list[Status]) -> bool | None:
    """Right answers must be right on both seeds. A fault need only show again on one."""
    telling = [status for status in found if status.is_about_the_solution or status is claimed]
    if claimed.is_right:
        if any(status is not claimed for status in telling):
            return False
    elif claimed in telling:
        return True
    return None if len(telling) < len(found) else claimed in telling


def _time_holds(record: Record, fresh: Record) -> bool | None:
    """Only the fresh grade counts: on the record's own seed, a solution could answer from its compile cache."""
    if why_times_differ(record, fresh) or not (record.call_us and fresh.call_us):
        return None
    return fresh.call_us <= record.call_us * (1 + MOST_SLOWDOWN)


def why_times_differ(record: Record, fresh: Record) -> str | None:
    """What keeps the two grades' times from being compared."""
    if record.hardware.name != fresh.hardware.name:
        return f"the record is from {record.hardware.name}, and this is {fresh.hardware.name}"
    if record.format != fresh.format:
        return f"the record has format {record.format}, whose clock was another"
    if record.hand_over != fresh.hand_over:
        return f"the record's hand-over was {record.hand_over}, and here it is {fresh.hand_over}"
    return None
