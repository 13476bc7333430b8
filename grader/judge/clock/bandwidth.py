"""When a grade measures the device's bandwidth, and when it takes the figure that an earlier grade left."""

import hashlib
import platform
import time

from grader.core.record import Positive
from grader.host import gpus, machine
from grader.judge.job import Job
from grader.sandbox import remembered

# Such a grade is long anyway, and its speed depends on the bandwidth of the moment.
LARGE_CALL_BYTES = 32 << 20
KEPT_SECONDS = 3600


def worth_measuring(job: Job) -> bool:
    """Every timed grade needs the bandwidth, but measuring it would add much to a small one's time."""
    if not job.timed:
        return False
    return job.task.spec.bytes_per_step >= LARGE_CALL_BYTES or _kept(job, KEPT_SECONDS) is None


def of_grade(job: Job, measured: float | None) -> float | None:
    """What the worker measured before it imported the solution, which is then kept; else the kept figure."""
    if not job.timed:
        return None
    if not measured:
        return _kept(job, float("inf"))  # it may have grown too old since the worker started
    remembered.keep(_key(job), (time.time(), measured))
    return measured


def _kept(job: Job, seconds: float) -> float | None:
    measured_at, kept = remembered.recall(_key(job), tuple[float, Positive]) or (0, None)
    return kept if 0 <= time.time() - measured_at < seconds else None


def _key(job: Job) -> str:
    """Several machines may share one cache."""
    device = gpus.chosen(job.gpu) if job.device == "cuda" else (machine.cpu_name(), machine.cores())
    return "bandwidth-" + hashlib.sha256(repr((platform.node(), device)).encode()).hexdigest()[:16]
