"""When a grade measures the device's bandwidth."""

from grader.judge.job import Job

BANDWIDTH_MATTERS = 32 << 20  # a call that moves fewer bytes stays in the caches


def worth_measuring(job: Job) -> bool:
    return job.timed and job.task.spec.bytes_per_step >= BANDWIDTH_MATTERS
