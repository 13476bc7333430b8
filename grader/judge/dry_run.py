"""A dry run: a worker poses as the whole target card, builds the solution and calls it once, on hollow tensors.

Its kernels are compiled and not run, and nothing that it answers is read.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from grader.core.options import Progress
from grader.core.task import Task
from grader.host import locks
from grader.judge import needs
from grader.judge.handle import START_TIMEOUT, WorkerHandle
from grader.judge.job import Job
from grader.judge.problem import Problem
from grader.judge.run import start_message
from grader.judge.shapes import sketch_of
from grader.judge.watch import Watch
from grader.sandbox.cache import staged
from grader.wire import protocol


def dry_run(
    job: Job, task: Task, stage: str, progress: Progress, suspects: Sequence[str] = ()
) -> protocol.DryRunResult:
    """With `suspects`, the launches are emulated instead, until it is plain whether those kernels deadlock."""
    progress(stage)
    job = replace(job, task=task, device="emulator")
    with locks.working():
        needs.check_triton()
        start = protocol.StartDryRun(start_message(job, Problem(task)), sketch_of(task), list(suspects))
        with (
            staged(job.solution) as slot,
            closing(WorkerHandle(slot, [], None, None)) as worker,
            locks.answering_for(worker.pid),
        ):
            worker.watch = Watch(worker.pulse, progress, extra_seconds=0)
            with needs.blaming(job, "starting the compiler", loaded=False):
                needs.check_confined(job, worker.ask(start, protocol.Started, START_TIMEOUT))
            worker.watch.begin(stage)
            with needs.blaming(job, stage, loaded=True):
                request = protocol.DryRun(str(slot.source / job.solution.entry))
                worker.ask(request, protocol.Done, job.options.build_timeout)
                return worker.findings(protocol.DryRunResult)
