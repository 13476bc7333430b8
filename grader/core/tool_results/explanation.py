"""What `megaspec explain` finds."""

from typing import NamedTuple

from grader.core.record import Record


class Finding(NamedTuple):
    topic: str
    text: str


class Explanation(NamedTuple):
    record: Record
    findings: list[Finding]
