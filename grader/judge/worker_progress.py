"""Watch a worker's pulse: show what it is doing, give it more time while it makes progress, and stop an idle one."""

from contextlib import suppress

import psutil

from grader.core.text import printable
from grader.core.verdict import Failure, Status
from grader.judge.job import Job
from grader.options import Progress
from grader.wire.pulse import Pulse

SHOWN_EVERY_SECONDS = 1.0
# A call may take one --call-timeout for each of these that the task counts, which is far slower than
# the emulator runs. There must be a bound, since an endless loop can look like progress and a worker can lie.
BYTES_PER_TIMEOUT, FLOPS_PER_TIMEOUT, LEAST_TIMEOUTS = 10e6, 1e9, 5
LOOK_EVERY_SECONDS = 0.5
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


def extra_seconds(job: Job) -> float:
    """How long a step of the grade may run past its time limit, as long as it makes progress."""
    if job.timed:
        return 0
    work = (
        job.task.spec.bytes_per_step / BYTES_PER_TIMEOUT + job.task.cost.get("flops", 0) / FLOPS_PER_TIMEOUT
    )
    return job.options.call_timeout * (LEAST_TIMEOUTS + work)


class Watch:
    def __init__(self, pulse: Pulse, progress: Progress, extra_seconds: float) -> None:
        self._pulse, self._progress, self._extra_seconds = pulse, progress, extra_seconds
        self.begin("starting")

    def begin(self, stage: str) -> None:
        self._stage, self._seconds, self._shown_at = stage, 0.0, 0.0
        self._beats = self._first_beats = self._pulse.read()[0]

    def renews(self, waited: float, timeout: float) -> bool:
        """Count `waited` more seconds, and say whether the time limit starts anew."""
        self._seconds += waited
        beats, doing = self._pulse.read()
        if self._seconds >= self._shown_at + SHOWN_EVERY_SECONDS:
            self._shown_at += SHOWN_EVERY_SECONDS
            doing = f", {printable(doing)}" if beats != self._first_beats else ""
            self._progress(f"{self._stage}{doing} ({self._shown_at:.0f} s)")
        is_new, self._beats = beats != self._beats, beats
        if not (is_new and self._extra_seconds):
            return False
        if self._seconds > timeout + self._extra_seconds:
            raise Failure(
                Status.TIMEOUT,
                f"still running after {self._seconds:,.0f} s, far longer than this size should take;"
                " if it isn't an endless loop, raise --call-timeout",
            )
        return True


class Idleness:
    """How long the judge has waited for one reply with no sign of progress.

    This stops a worker that neither compiles nor emulates, long before its time limit. It can lie, so that limit stays.
    """

    def __init__(self, pid: int, pulse: Pulse, limit: float) -> None:
        self._pid, self._pulse, self._limit = pid, pulse, limit
        self._beats, self._cpu_seconds = 0, 0.0
        self.reset()

    def reset(self) -> None:
        self._seconds = self._since_look = 0.0

    def count(self, waited: float) -> None:
        self._since_look += waited
        if self._since_look < LOOK_EVERY_SECONDS:
            return
        waited, self._since_look = self._since_look, 0.0
        with suppress(psutil.Error):  # a process has just ended
            worker = psutil.Process(self._pid)
            self._seconds += self._own_share(worker, waited)
            if self._has_beaten() or _runs_another_program(worker):
                self._seconds = 0.0
        if self._seconds >= self._limit:
            raise Failure(
                Status.TIMEOUT,
                f"no progress in {self._limit:g} s, as in an endless loop or wait;"
                " if it only needs longer, raise --idle-timeout",
            )

    def _own_share(self, worker: psutil.Process, waited: float) -> float:
        """Waiting for a core or a disk doesn't count, so a loaded machine fails nobody."""
        before, self._cpu_seconds = self._cpu_seconds, sum(worker.cpu_times()[:2])
        return min(waited, self._cpu_seconds - before) if worker.status() in _WANTS_TO_RUN else waited

    def _has_beaten(self) -> bool:
        before, self._beats = self._beats, self._pulse.read()[0]
        return self._beats != before


def _runs_another_program(worker: psutil.Process) -> bool:
    """Such as nvcc. A fork of the worker is only more of the solution."""
    return any(
        child.status() in _WANTS_TO_RUN and child.name() != worker.name()
        for child in worker.children(recursive=True)
    )
