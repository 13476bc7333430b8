"""One comparison, from two solutions to its result."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import torch

from grader.core.record import Record
from grader.core.solution import Solution
from grader.core.tool_results.comparison import Comparison, Side
from grader.core.verdict import UsageError
from grader.judge.evidence import MAX_REASON
from grader.judge.job import Job, make_job, pick_device
from grader.judge.privacy import scrub
from grader.judge.problem import problem_for
from grader.judge.threads import torch_threads
from grader.options import Options, Progress, silent
from grader.tools.compare.decision import decide
from grader.tools.compare.modelled import add_modelled_times, grade_side
from grader.tools.compare.pairs import NEW, OLD, Pair, SideFailed, timed_pairs
from grader.tools.grading import prefixed, with_model_seed


def shared_device(old: Solution, new: Solution, asked: str = "auto") -> str | None:
    """The back end on which to run both; None if `auto` finds none."""
    if asked != "auto":
        return asked
    choices = sorted({pick_device(old), pick_device(new)}, key=("cuda", "emulator", "cpu").index)
    return next((device for device in choices if device in old.devices and device in new.devices), None)


def compare(
    old: Solution,
    new: Solution,
    options: Options,
    seconds: float,
    progress: Progress = silent,
    threshold: float | None = None,
) -> Comparison:
    """Grade both, then compare them. After `seconds`, no further pairs start."""
    if not 0 <= seconds < math.inf:
        raise UsageError(f"--seconds must be a number from 0 up, not {seconds}")
    if not (chosen := shared_device(old, new, options.device)):
        raise UsageError(f"{old.name} and {new.name} have no back end in common here; see their DEVICES")
    deadline = time.monotonic() + seconds
    jobs = [make_job(solution, replace(options, device=chosen)) for solution in (_apart_from(new, old), new)]
    problem = problem_for(with_model_seed(jobs[NEW]))
    # On a clock, these grades apply the gates and fill the compile caches. Their times are not used in the ratio.
    graded = [grade_side(job, problem, prefixed(progress, job.solution.name)) for job in jobs]
    records = [each.record for each in graded]
    del problem  # its weights would stay while the pairs are timed
    sides = [side_of(solution, record) for solution, record in zip((old, new), records, strict=True)]
    record = records[NEW]
    comparison = Comparison(
        old=sides[OLD],
        new=sides[NEW],
        task=record.task,
        cfg=record.cfg,
        metric=record.terms.metric,
        device=record.device,
        hardware=record.hardware.name,
        target_gpu=record.target_gpu,
        toolchain=record.toolchain,
    )
    if not all(side.status.is_right for side in sides):
        return comparison
    if not jobs[NEW].timed:
        add_modelled_times(comparison, graded, jobs[NEW].task.settings)
        return comparison
    try:
        with torch_threads(torch.get_num_threads() // 2):
            _time(comparison, jobs, records, deadline, threshold, progress)
    except SideFailed as failed:
        side, failure = sides[failed.side], failed.failure
        side.status, side.reason = failure.status, scrub(failure.reason[:MAX_REASON])
    return comparison


def _apart_from(new: Solution, old: Solution) -> Solution:
    """`old`, with a hash unlike `new`'s. Equal hashes share a compile cache, which could carry answers across."""
    if old.sha256 != new.sha256:
        return old
    return replace(old, files={**old.files, ".old-side": b""})


def side_of(solution: Solution, record: Record) -> Side:
    return Side(
        solution=record.solution,
        solution_sha256=solution.sha256,
        status=record.status,
        reason=record.reason,
        device_us=record.device_us,
        kernels_per_call=record.kernels_per_call,
        rel_error=record.rel_error,
        modelled_us=record.modelled_us,
    )


def _time(
    comparison: Comparison,
    jobs: Sequence[Job],
    records: Sequence[Record],
    deadline: float,
    threshold: float | None,
    progress: Progress,
) -> None:
    pairs: list[Pair] = []

    def samples() -> Iterator[float]:
        progress("timing pair 1")
        for pair in timed_pairs(jobs):
            pairs.append(pair)
            progress(f"timing pair {len(pairs) + 1}; the last ratio was {math.exp(pair.log_ratio):.3f}")
            yield pair.log_ratio

    estimate = decide(samples(), lambda: time.monotonic() > deadline, threshold)
    comparison.verdict, comparison.ratio, comparison.interval = (
        estimate.verdict,
        estimate.ratio,
        estimate.interval,
    )
    comparison.pair_ratios = [math.exp(pair.log_ratio) for pair in pairs]
    comparison.bitwise_identical = all(pair.identical for pair in pairs)
    terms, peak = records[NEW].terms, records[NEW].peak_flops
    bandwidth = max(record.read_bandwidth or 0 for record in records)
    for place, side in enumerate((comparison.old, comparison.new)):
        side.call_us = median(pair.call_us[place] for pair in pairs)
        calls_per_second = 1e6 / side.call_us
        side.rate = terms.work * calls_per_second
        side.bandwidth_share = terms.bytes * calls_per_second / bandwidth if bandwidth else None
        side.flops_share = terms.flops * calls_per_second / peak if terms.flops and peak else None
