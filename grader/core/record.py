"""The record of one grade. docs/leaderboard.md describes each key."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from grader.core.groups import grouped
from grader.core.solution import Solution
from grader.core.verdict import Status

DeviceName = Literal["cuda", "cpu", "emulator"]
HandOverName = Literal["sealed", "plain"]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Size = Literal["full", "small"]
GATE_SCORE, PASS_SCORE = 0.1, 0.3
DEFAULT_SHAPE, ALL_SHAPES = "default", "all"


class Launches(Struct, frozen=True):
    """All launches of one kernel, or all copies of one kind, within a call."""

    kind: Literal["kernel", "copy", "memset"]
    name: Annotated[str, Meta(max_length=200)]
    count: Annotated[int, Meta(ge=1, le=2**40)]
    total_us: Amount
    longest_us: Amount
    bytes_to_host: Annotated[int, Meta(ge=0, le=2**60)] = 0
    # It came with torch or its libraries, and the solution didn't compile it. Older records don't say.
    library: bool | UnsetType = UNSET


def launch_totals(launches: Iterable[Launches]) -> list[Launches]:
    """One entry for each kind and name."""
    groups = grouped(launches, lambda launch: (launch.kind, launch.name, launch.library))
    return [
        Launches(
            kind,
            name,
            count=sum(launch.count for launch in group),
            total_us=round(sum(launch.total_us for launch in group), 3),
            longest_us=max(launch.longest_us for launch in group),
            bytes_to_host=sum(launch.bytes_to_host for launch in group),
            library=library,
        )
        for (kind, name, library), group in groups.items()
    ]


class Samples(Struct, frozen=True):
    """Raw times in microseconds, one for each call, on the judge's clock."""

    round_trip_us: list[Amount] = []
    empty_round_trip_us: list[Amount] = []
    host_us: list[Amount] = []


def call_time(round_trips_us: Sequence[float], empty_us: Sequence[float]) -> float:
    """The rule for `call_us`. Nothing is subtracted, and nothing beats a call that does nothing."""
    return max(median(round_trips_us), median(empty_us))


class Hardware(Struct, frozen=True):
    cpu: str
    cores: int
    gpu: str | None = None

    @property
    def name(self) -> str:
        """What the calls ran on. Times are comparable only under the same name."""
        return self.gpu or f"{self.cpu}, {self.cores} cores"


class Terms(Struct, frozen=True):
    """The task's limits and yardsticks at this cfg, so that a report needs no task."""

    metric: str
    work: Amount
    tol: Amount
    max_kernels: Amount
    min_dominant_share: Amount
    bytes: Amount
    flops: Amount | None = None
    weight_bytes: Amount | None = None


@dataclass
class Origin:
    """Where a record came from, as far as this process knows. Its JSON, its copies and its equality leave this out.

    `grader.feedback` and `store.load_source` are given a record alone, so it must bring this with it.
    """

    solution: Solution | None = None  # the one that was graded, which the store keeps beside the record
    options: Any = None  # the `Options` of that grade, which hold its task's path and its timeouts
    path: Path | None = None  # the file that it was loaded from


class Record(Struct, frozen=True, kw_only=True, dict=True, tag_field="format", tag=2):
    format: ClassVar[int] = 2
    task: str
    solution: str
    author: str | None = None
    shape: str = DEFAULT_SHAPE
    size: Size | None = None  # None if `--set` changed it
    cfg: dict[str, Any]
    batch: int | None = None
    prefill_len: int | None = None
    max_seq: int | None = None
    device: DeviceName
    target_gpu: str | None = None  # the card that the emulator stood for
    skip_fit: bool = False
    status: Status
    reason: str
    reward: Amount | None
    score: Annotated[float, Meta(ge=0, le=1)] | None = None
    call_us: Positive | None = None
    device_us: Amount | None = None
    round_trip_us: Amount | None = None
    empty_call_us: Amount | None = None
    sealed_empty_call_us: Positive | None = None  # if the solution turned sealed calls down
    hand_over: HandOverName | None = None
    host_us: Amount | None = None
    # Of a call at the real size, on `target_gpu`; no score or rate follows from it.
    modelled_us: Positive | None = None
    modelled_cause: str | None = None  # the largest part of that time, in words
    model_is_checked: bool | None = None  # against real times from `target_gpu`
    keys_at_limit: Annotated[int, Meta(ge=0)] | None = None
    rel_error: Amount | None = None
    kernels_per_call: Amount | None = None
    dominant_share: Amount | None = None
    library_kernel: str | None = None  # a pass's longest kernel, if the solution didn't compile it
    seed: str
    replayed: bool
    created: Annotated[datetime, Meta(tz=True)]
    solution_sha256: str
    task_sha256: str
    task_text_sha256: str | None = None
    is_baseline: bool | None = None  # by its source, whatever its name
    task_shapes: list[str] = []
    terms: Terms
    once_bytes: Amount | None = None
    read_bandwidth: Positive | None = None
    peak_flops: Positive | None = None
    samples: Samples = Samples()
    launches: list[list[Launches]] = []
    notes: list[str] = []
    traceback: str = ""
    output: str = ""
    protections: list[str] = []
    hardware: Hardware
    toolchain: dict[str, str]

    def __post_init__(self) -> None:
        if self.status is Status.PASS and self.device != "emulator" and self.call_us is None:
            raise ValueError("a pass on a timed back end must have call_us")
        if self.modelled_us and not (self.device == "emulator" and self.status.is_right):
            raise ValueError("only a right solution in the emulator has modelled_us")
        if (self.kernels_per_call is None) != (self.dominant_share is None):
            raise ValueError("kernels_per_call and dominant_share come together")
        if self.reward != reward_for(self.status, self.terms.work, self.call_us, self.replayed):
            raise ValueError(f"the reward {self.reward} contradicts the status and the time")
        self._check_samples()
        earned = self.earned_score
        if self.score is not None and (earned is None or not math.isclose(self.score, earned)):
            raise ValueError(f"the score {self.score} contradicts the status, the time and the limit")

    def _check_samples(self) -> None:
        trips, empty = self.samples.round_trip_us, self.samples.empty_round_trip_us
        if self.call_us != (call_time(trips, empty) if trips and empty else None):
            raise ValueError(f"call_us is {self.call_us}, which the samples don't give")

    @cached_property
    def origin(self) -> Origin:
        return Origin()

    @property
    def calls_us(self) -> list[float]:
        """The times whose median is `call_us`."""
        return max(
            self.samples.round_trip_us, self.samples.empty_round_trip_us, key=lambda us: median(us or [0])
        )

    @property
    def limit_us(self) -> float | None:
        """The empty call, plus the longer of reading each byte once and of doing the FLOPs at the device's peak.

        It is the same whichever hand-over the solution asks for.
        """
        if not self.samples.empty_round_trip_us:
            return None
        empty_us = self.sealed_empty_call_us or median(self.samples.empty_round_trip_us)
        reading = (self.once_bytes or 0) / (self.read_bandwidth or math.inf)
        computing = (self.terms.flops or 0) / (self.peak_flops or math.inf)
        return empty_us + 1e6 * max(reading, computing)

    @property
    def earned_score(self) -> float | None:
        """The rule for `score`, which records from before there was one don't hold."""
        if self.status is Status.ERROR or self.replayed:
            return None
        if self.status is not Status.PASS:
            return GATE_SCORE if self.status is Status.GATE else 0.0
        if self.library_kernel:
            return GATE_SCORE
        if not (self.call_us and self.limit_us):
            return PASS_SCORE
        return PASS_SCORE + (1 - PASS_SCORE) * min(1, self.limit_us / self.call_us)

    @property
    def settings(self) -> dict[str, Any]:
        """The cfg; and `batch`, `prefill_len` and `max_seq` where the task makes use of them."""
        others = (
            ("batch", self.batch, 1),
            ("prefill_len", self.prefill_len, 0),
            ("max_seq", self.max_seq, 1),
        )
        return self.cfg | {key: value for key, value, unused in others if value not in (None, unused)}

    @property
    def confined(self) -> bool:
        return is_confined(self.protections)

    @property
    def rate(self) -> float | None:
        """Work per second. Unlike the reward, it is there for every timed grade."""
        return self.terms.work / self.call_us * 1e6 if self.call_us else None

    @property
    def modelled_rate(self) -> float | None:
        return self.terms.work / self.modelled_us * 1e6 if self.modelled_us else None

    @property
    def achieved_bandwidth(self) -> float | None:
        """The task's bytes for a call, per second. Reusing bytes can take it past the measured bandwidth."""
        return self.terms.bytes / self.call_us * 1e6 if self.call_us and self.terms.bytes else None

    @property
    def bandwidth_share(self) -> float | None:
        """Of this grade's own `read_bandwidth`, since a shared machine's changes by the minute."""
        achieved = self.achieved_bandwidth
        return achieved / self.read_bandwidth if achieved and self.read_bandwidth else None


class SamplesV1(Samples, frozen=True):
    """Format 1 also has each call on the worker's own clock."""

    call_us: list[Amount] = []
    empty_call_us: list[Amount] = []


class RecordV1(Record, frozen=True, kw_only=True, tag=1):
    """Format 1. Its `call_us` is the worker's own figure, unless the judge's less `allowance_us` was longer."""

    format: ClassVar[int] = 1
    allowance_us: Amount | None = None
    samples: SamplesV1 = SamplesV1()

    def _check_samples(self) -> None:
        """They don't hold all that `call_us` came from."""

    @property
    def calls_us(self) -> list[float]:
        """The worker's samples, moved up by whatever the judge's clock added."""
        if not (self.call_us and (own := self.samples.call_us)):
            return [self.call_us] if self.call_us else []
        added = max(0, self.call_us - median(own))
        return [us + added or self.call_us for us in own]


def is_confined(protections: Iterable[str]) -> bool:
    return {"landlock", "seccomp"} <= set(protections)


def reward_for(status: Status, work: float, call_us: float | None, replayed: bool) -> float | None:
    if not status.is_about_the_solution:
        return None
    if status is not Status.PASS:
        return 0.0
    return None if replayed or call_us is None else work / call_us * 1e6
