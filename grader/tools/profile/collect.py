"""Grade a solution, then ask fresh workers for what a grade doesn't keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import msgspec

from grader.core.modelled_call import Modelled
from grader.core.tool_results import timeline
from grader.core.tool_results.profile import Profile
from grader.core.verdict import Failure, Status
from grader.judge.emulated.fit import fit_of, raise_failure
from grader.judge.grade import Extras, grade_job
from grader.judge.job import Job
from grader.judge.problem import Problem, problem_for
from grader.judge.run import Run
from grader.options import Progress, silent
from grader.task.settings import changed_from
from grader.tools.profile.ncu import find_ncu, longest_kernel, ncu_report
from grader.wire import protocol

WARM_TRACES = 2  # the first traced call compiles, and the second warms the caches
_Rows = Annotated[list[timeline.Span], msgspec.Meta(max_length=protocol.MAX_TIMELINE_ROWS)]


@contextmanager
def _collecting(profile: Profile, what: str, progress: Progress) -> Iterator[None]:
    """Note a failure in one part of the profile, and go on with the other parts."""
    progress(what)
    try:
        yield
    except (Failure, ValueError) as error:
        profile.problems.append(f"{what}: {getattr(error, 'reason', error)}")


def collect(job: Job, progress: Progress = silent, with_ncu: bool = False) -> Profile:
    ncu, problem = find_ncu(job) if with_ncu else None, problem_for(job)
    compile_at = job.options.load_task()
    traces, modelled = [b""], list[Modelled]()
    record = grade_job(job, problem, progress, Extras(on_trace=traces.append, on_modelled=modelled.append))
    profile, right = Profile(record, traces[-1]), record.status.is_right
    if record.status is Status.ERROR:
        return profile
    if modelled:
        profile.modelled, profile.cut_to = modelled[0], changed_from(job.task.settings, modelled[0].settings)
    if job.solution.has_gpu_kernels and "emulator" in job.solution.devices:
        profile.compiled_cfg = compile_at.spec.cfg
        with _collecting(profile, f"compiling for the {job.options.gpu.upper()}", progress):
            result = fit_of(job, compile_at, progress).result
            profile.kernels, profile.gpu = result.kernels, job.options.gpu
            _raise_if_incomplete(job, result)
    if right and any(b"timeline" in source for source in job.solution.files.values()):
        with _collecting(profile, "tracing the blocks", progress):
            profile.rows = _trace_blocks(job, problem)
    if right and ncu:
        with _collecting(profile, "running Nsight Compute", progress):
            profile.ncu_report = ncu_report(ncu, job, problem, longest_kernel(record))
    return profile


def _raise_if_incomplete(job: Job, result: protocol.DryRunResult) -> None:
    raise_failure(job, result, "a dry run")
    if result.doubt and not result.kernels:
        raise Failure(Status.UNSUPPORTED, result.doubt)


def _trace_blocks(job: Job, problem: Problem) -> list[timeline.Span]:
    (turn,) = problem.turns(1)
    with Run(job, problem) as run:
        run.load()
        run.call(run.prepare(turn))  # leaves its inputs with the worker
        for _ in range(1 + WARM_TRACES * job.timed):
            if problem.kv_cache:
                run.build()  # a handle with a KV cache can't be called twice at one position
            rows = run.findings(protocol.TraceBlocks(), "timeline", _Rows | None)
        run.teardown()
    return [] if rows is None else timeline.from_zero(rows)
