"""Check that the working tree's solutions still pass, and are no slower than at a git revision."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec

from grader.core.record import DEFAULT_SHAPE, Record
from grader.core.text import amount, duration
from grader.core.tool_results.comparison import NOT_MODELLED, Comparison, RegressResult
from grader.core.verdict import Status
from grader.host import machine
from grader.options import Options, Progress, silent
from grader.sandbox import fork_server
from grader.tools.compare.decision import is_regression
from grader.tools.compare.entries import RegressEntry
from grader.tools.compare.policy import Policy
from grader.tools.grading import grade_solution

MAX_AT_ONCE = 4  # each may hold a task's weights at full size


def check_all(
    entries: Sequence[RegressEntry], policy: Policy, options: Options, seconds: float, progress: Progress
) -> Iterator[RegressResult]:
    """Each entry's result, in order. Emulated entries can't disturb each other, so they go first, in parallel."""
    fork_server.shared()  # the fork server imports torch while the next line imports it in this process
    from grader.tools.compare.comparison import shared_device

    if options.set or options.size == "small" or options.shape.lower() != DEFAULT_SHAPE:
        policy = msgspec.structs.replace(policy, floors={})  # floors apply only at a task's own cfg
    check = partial(_check, policy=policy, options=options, seconds=seconds)
    untimed = [
        e for e in entries if e.new and shared_device(e.old or e.new, e.new, options.device) == "emulator"
    ]
    pool = ThreadPoolExecutor(min(machine.usable_cores(), MAX_AT_ONCE))
    try:
        found = []
        for result in pool.map(check, untimed):
            found.append(result)
            progress(f"checked {len(found)} of {len(untimed)} in the emulator")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for entry in entries:
        yield found.pop(0) if entry in untimed else check(entry, progress=progress)


def _check(
    entry: RegressEntry, policy: Policy, options: Options, seconds: float, progress: Progress = silent
) -> RegressResult:
    """Compare a solution that has changed, and grade any other."""
    from grader.tools.compare.comparison import compare, shared_device

    old, new, hardware, options = entry.old, entry.new, "", replace(options, task=entry.task)
    if new is None:
        result = RegressResult(verdict="removed", detail="only the baseline has it")
    elif old and old.sha256 != new.sha256 and shared_device(old, new, options.device):
        old = replace(old, name=f"{old.name}@baseline")
        comparison = compare(old, new, options, seconds, progress, policy.threshold)
        result, hardware = judge_comparison(comparison, policy.threshold), comparison.hardware
    else:
        # The same source has the same modelled time, so the emulator's small calls will do to show that it still runs.
        is_same = bool(old and old.sha256 == new.sha256 and not options.set)
        record = grade_solution(new, replace(options, skip_fit=options.skip_fit or is_same), progress)
        result, hardware = _judge_record(record, entry), record.hardware.name
        if record.status is Status.UNSUPPORTED and old and old.sha256 != new.sha256:
            result.failed = grade_solution(old, options, progress).status is not Status.UNSUPPORTED
    result.task, result.solution = entry.task_name, entry.name
    return hold_to_floor(result, policy.floor(hardware, entry.task_name, entry.name))


def judge_comparison(comparison: Comparison, threshold: float) -> RegressResult:
    old, new, ratio, interval = comparison.old, comparison.new, comparison.ratio, comparison.interval
    verdict: str
    failed, detail = False, ""
    if new.status is not Status.PASS:
        verdict, detail = new.status, new.reason
        failed = not (new.status is old.status is Status.UNSUPPORTED)
    elif old.status is Status.ERROR:
        verdict, detail, failed = old.status, old.reason, True
    elif not old.status.is_right:
        verdict, detail = "not compared", f"it passes, and the baseline ends in {old.status}: {old.reason}"
    elif not (ratio and interval):
        verdict, detail = "not compared", f"it passes, but {NOT_MODELLED}"
    else:
        verdict, failed = comparison.verdict, is_regression(ratio, interval, threshold)
        if failed or verdict == "slower":
            verdict = "slower" if failed else "tolerated"
        change = (
            f"modelled, {duration(old.modelled_us or 0)} → {duration(new.modelled_us or 0)}"
            + " at a smaller size" * bool(comparison.cut_to)
            if comparison.modelled
            else f"{amount(old.rate or 0)} → {amount(new.rate or 0)} {comparison.metric}"
        )
        detail = f"{ratio:.3f}× ({interval[0]:.3f} to {interval[1]:.3f}); {change}"
    return RegressResult(verdict=verdict, detail=detail, failed=failed, rate=new.rate, comparison=comparison)


def _judge_record(record: Record, entry: RegressEntry) -> RegressResult:
    if record.status is not Status.PASS:
        return RegressResult(
            verdict=record.status, detail=record.reason, failed=record.status is not Status.UNSUPPORTED
        )
    assert entry.new
    verdict = (
        "new" if not entry.old else "unchanged" if entry.old.sha256 == entry.new.sha256 else "not compared"
    )
    outcome = f"at {amount(record.rate)} {record.terms.metric}" if record.rate else "in the emulator"
    outcome += ", at the small size" * (record.device == "emulator" and record.size == "small")
    return RegressResult(verdict=verdict, detail=f"passes {outcome}", rate=record.rate)


def hold_to_floor(result: RegressResult, least: float) -> RegressResult:
    if result.rate and least:
        result.detail += f"; its floor is {amount(least)}"
        if result.rate < least and not result.failed:
            result.verdict, result.failed = "slower", True
    return result
