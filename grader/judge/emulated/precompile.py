"""Compile a Triton solution for this machine's GPUs in a dry run, which holds no GPU and sees no real input."""

from contextlib import suppress
from dataclasses import replace

from grader.core.cuda_cpp import has_cuda_cpp
from grader.core.record import Record
from grader.core.solution import Baseline
from grader.core.verdict import Failure, Status
from grader.host import gpus
from grader.host.gpus import sm_count
from grader.judge import blame
from grader.judge.emulated.dry_run import DryWorker, dry_worker
from grader.judge.evidence import Evidence, make_record
from grader.judge.handle import Reported
from grader.judge.job import Job
from grader.judge.problem import Problem
from grader.judge.run import WorkerFacts
from grader.sandbox.cache import CacheSlot
from grader.wire import protocol

NOTE = "found while compiling on the CPU, so it was never given the GPU"


def is_worthwhile(job: Job) -> bool:
    """A dry run links CUDA C++ against a stand-in, so that would be compiled twice."""
    solution = job.solution
    if job.device != "cuda" or job.refusal or isinstance(solution, Baseline):
        return False
    return solution.has_gpu_kernels and not has_cuda_cpp(solution.files)


def precompile(job: Job, slot: CacheSlot) -> Record | None:
    """Fill the slot's compile cache for each kind of card. Returns a record only if the job would fail on all."""
    cards = {protocol.RealCard(gpu.name, gpu.capability, sm_count(gpu)): gpu for gpu in gpus.visible()}
    records = [_record_if_hopeless(replace(job, gpu=gpu.uuid), card, slot) for card, gpu in cards.items()]
    return records[0] if records and all(records) else None


def _record_if_hopeless(job: Job, card: protocol.RealCard, slot: CacheSlot) -> Record | None:
    with suppress(Exception):  # the grade meets any trouble that is real, and says whose it is
        blame.check_machine(job, problem := Problem(job.task))
        with dry_worker(job, card=card, held=slot) as dry:
            failure = _certain_failure(dry, job.options.build_timeout)
        if failure:
            blame.check_disks()
            found = Evidence(WorkerFacts(dry.started, output=dry.worker.output), notes=[NOTE])
            return make_record(job, problem, found, failure)
    return None


def _certain_failure(dry: DryWorker, timeout: float) -> Failure | None:
    """This takes the worker's word, by which a solution can only fail itself."""
    try:
        result = dry.result(timeout)
    except Failure as failure:
        # An import that has used the fake GPU may be waiting for a kernel, which a dry run never runs.
        is_hung = failure.status is Status.TIMEOUT and not isinstance(failure, Reported)
        if is_hung and dry.worker.pulse.read()[1] == protocol.IMPORTING:
            return Failure(Status.TIMEOUT, f"import: {failure.reason}")
        return None
    if result.failure and result.is_certain:
        return Failure(Status.CRASH, result.failure.reason, result.failure.detail)
    return None
