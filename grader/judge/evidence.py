"""What a grade has found out, and the record that says it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median
from typing import Any

from msgspec.structs import replace

from grader.core.modelled_call import Modelled
from grader.core.record import Hardware, Record, Samples, Size, Terms, call_time, reward_for
from grader.core.solution import baseline_hashes
from grader.core.text import tail
from grader.core.verdict import Failure, Status
from grader.host import gpus, machine
from grader.judge.checks import gates
from grader.judge.clock.hand_over import Timing
from grader.judge.clock.modelled_cause import largest_cause
from grader.judge.clock.peak_flops import peak_flops
from grader.judge.job import Job
from grader.judge.privacy import scrub
from grader.judge.problem import Problem
from grader.judge.run import Trace, WorkerFacts
from grader.wire.protocol import Started

MAX_REASON = 500
_NOTES = {
    "cpu": "a pass on the CPU proves nothing about GPU launches: NumPy and Numba count as no kernel",
    "emulator": (
        "emulated on the CPU: its compiled code was run, and its answers, launches and races were checked; not"
        " checked are inputs and sizes that weren't run"
    ),
}


@dataclass
class Evidence:
    worker: WorkerFacts = field(default_factory=WorkerFacts)  # of the last one, which made the timed calls
    bandwidth: float | None = None
    timings: list[Timing] = field(default_factory=list)
    trace: Trace = field(default_factory=Trace)  # of the calls that the gates were applied to
    modelled: Modelled | None = None  # the last of those
    calls: int = 0
    all_right: bool = False
    worst_error: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def times(self) -> gates.Times:
        return gates.Times(
            [timing.round_trip_us for timing in self.timings], median(self.worker.empty_calls_us)
        )


def modelled_of(job: Job, problem: Problem, trace: Trace) -> Modelled | None:
    """A worker's word counts only where the emulator's clock runs, and only if it agrees with its own trace."""
    if job.timed or job.task.size == "small" or not (trace.modelled and trace.calls):
        return None
    call, launches = trace.modelled, trace.calls[-1]
    longest_us = max((kernel.us for kernel in call.kernels), default=0)
    if call.us + 0.01 < max(longest_us, gates.device_us([launches]) or 0):
        raise Failure(
            Status.VIOLATION, "the worker's reply is malformed: a call is shorter than its launches"
        )
    return Modelled(call, job.task.settings, problem.least_bytes)


def make_record(job: Job, problem: Problem, found: Evidence, failure: Failure | None) -> Record:
    spec, calls, error = job.task.spec, found.trace.calls, found.worst_error
    status = failure.status if failure else Status.PASS
    reason = failure.reason if failure else f"all {found.calls} answers are right, and the gates hold"
    started, times = found.worker.started or Started([], None, {}, None), _times(job, found)
    gpu = gpus.chosen(job.gpu) if job.device == "cuda" else None
    library = _library_kernel(job, found) if status is Status.PASS else None
    record = Record(
        task=spec.name,
        solution=job.label,
        author=job.options.author,
        shape=job.task.shape,
        size=_size(job),
        cfg=spec.cfg,
        batch=spec.batch,
        prefill_len=spec.prefill_len,
        max_seq=spec.max_seq,
        device=job.device,
        target_gpu=job.target_gpu,
        skip_fit=job.skips_fit,
        status=status,
        reason=scrub(" ".join(reason[: 4 * MAX_REASON].split()))[:MAX_REASON],
        reward=reward_for(status, spec.reward_work, times.get("call_us"), problem.replayed),
        **times,
        **_modelled(job, found, status),
        rel_error=error if error is not None and error < 1e30 else None,
        kernels_per_call=gates.kernels_per_call(calls) if calls else None,
        dominant_share=gates.dominant_share(calls) if calls else None,
        library_kernel=library,
        seed=problem.secret.hex(),
        replayed=problem.replayed,
        created=datetime.now(UTC),
        solution_sha256=job.solution.sha256,
        task_sha256=job.task.sha256,
        task_text_sha256=job.task.text_sha256,
        is_baseline=job.solution.sha256 in baseline_hashes(spec.name).values(),
        task_shapes=job.task.shapes,
        terms=terms_of(job),
        once_bytes=problem.least_bytes if times else None,
        read_bandwidth=found.bandwidth,
        peak_flops=peak_flops(gpu.name) if gpu else None,
        launches=calls,
        notes=[scrub(note) for note in _notes(job, problem, found, status, library)],
        traceback=scrub(tail(failure.detail, 8000)) if failure else "",
        output=scrub(found.worker.output),
        protections=started.protections,
        hardware=Hardware(machine.cpu_name(), machine.cores(), started.gpu or (gpu.name if gpu else None)),
        toolchain=machine.toolchain() | started.toolchain,
    )
    record = replace(record, score=record.earned_score)
    record.origin.solution, record.origin.options = None if job.refusal else job.solution, job.options
    return record


def _library_kernel(job: Job, found: Evidence) -> str | None:
    """On the CPU, every kernel that is counted is one of torch's operators."""
    if job.device == "cpu":
        return None
    return gates.library_kernel(found.trace.calls, found.trace.daemons, found.times if job.timed else None)


def _size(job: Job) -> Size | None:
    return None if job.options.set else "small" if job.task.size == "small" else "full"


def _times(job: Job, found: Evidence) -> dict[str, Any]:
    """Only right answers have a time."""
    if not (found.all_right and found.timings):
        return {}
    (trips, empty_us), calls = found.times, found.trace.calls
    host = [timing.host_us for timing in found.timings if timing.host_us is not None]
    return {
        "call_us": call_time(trips, found.worker.empty_calls_us),
        "device_us": gates.device_us(calls) if calls and job.device == "cuda" else None,
        "round_trip_us": median(trips),
        "empty_call_us": empty_us,
        "sealed_empty_call_us": found.worker.sealed_empty_us,
        "hand_over": found.worker.hand_over,
        "host_us": median(host) if host else None,
        "keys_at_limit": sum(timing.key_at_limit for timing in found.timings) if host else None,
        "samples": Samples(list(trips), found.worker.empty_calls_us, host),
    }


def _modelled(job: Job, found: Evidence, status: Status) -> dict[str, Any]:
    """Only right answers at the real size have a modelled time. At a size that was cut, they still have its cause."""
    if not (found.modelled and status.is_right):
        return {}
    return {
        "modelled_us": found.modelled.call.us if found.modelled.settings == job.task.settings else None,
        "modelled_cause": scrub(largest_cause(found.modelled, found.trace.calls[-1])) or None,
        "model_is_checked": found.modelled.call.is_checked,
    }


def _notes(job: Job, problem: Problem, found: Evidence, status: Status, library: str | None) -> list[str]:
    notes = [_NOTES[job.device]] if found.all_right and job.device in _NOTES else []
    notes += found.notes
    least = job.task.spec.min_dominant_share
    if (
        status is Status.PASS
        and found.modelled
        and (miss := gates.check_dominant_share(found.trace.calls, least))
    ):
        notes.append(
            f"by the model, {miss.reason}. That is within the model's error, but a GPU may refuse it"
        )
    if library:
        notes.append(
            f"its longest kernel, {library}, is one of torch's and not one that it compiled, so it scores as `gate`"
            " does; do that work in a kernel of your own"
        )
    if (
        found.all_right
        and found.timings
        and (calls_us := median(found.times.calls_us)) < 0.9 * found.times.empty_us
    ):
        notes.append(
            f"its calls took {calls_us:,.0f} µs, but the empty calls took longer and set the time;"
            " the machine was probably busy, so grade it again"
        )
    if found.worker.why_plain:
        notes.append(
            f"the plain hand-over was used, whose times are longer: {found.worker.why_plain[:MAX_REASON]}"
        )
    if status is Status.PASS and job.device == "cuda":
        if late := sum(timing.key_at_limit for timing in found.timings):
            notes.append(
                f"in {late} of {len(found.timings)} calls the step waited for the GPU, so the rest of its host time"
                " was on the clock; read an error flag one call later"
            )
        if (gap := gates.gap_us(found.trace.calls, found.trace.daemons, found.times)) > gates.NOTED_GAP_US:
            notes.append(f"for about {gap:,.0f} µs of a call, the trace shows nothing on the GPU")
    if found.worker.started and not found.worker.started.confined:
        notes.append("the worker was not confined: grade only code that you trust here")
    if problem.replayed:
        notes.append("replayed from a seed, so it has no reward and no rank")
    return notes


def terms_of(job: Job) -> Terms:
    spec, cost = job.task.spec, job.task.cost
    return Terms(
        metric=spec.reward_metric,
        work=spec.reward_work,
        tol=spec.tol,
        max_kernels=spec.max_kernels_per_step,
        min_dominant_share=spec.min_dominant_share,
        bytes=spec.bytes_per_step,
        flops=cost.get("flops"),
        weight_bytes=cost.get("weight_bytes"),
    )
