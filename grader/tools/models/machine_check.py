"""Can this machine grade at all? If it can't, every solution would score 0, and nothing would say why."""

from grader.core.record import DeviceName, Record
from grader.core.verdict import Status, UsageError
from grader.tools.batch.batch import BatchOptions, run_batch
from grader.tools.batch.submissions import of_source
from grader.tools.models import example


def checked_device(options: BatchOptions) -> DeviceName:
    """Grade the worked example where the options say, and return its back end; or raise UsageError.

    The example is in Triton, so `auto` gives `cuda` or the emulator. All completions must then be graded there:
    on `cpu`, where `auto` sends code without Triton, NumPy counts as no kernel and would get the best score.
    """
    on_cpu = options.device == "cpu"
    trial = BatchOptions(
        task=example.task_file(),
        device=options.device,
        gpu=options.gpu,
        skip_fit=options.skip_fit,
        unconfined=options.unconfined,
        scheduler=options.scheduler,
    )
    (finished,) = run_batch([of_source(example.solution_source(on_cpu))], trial)
    record = finished.record
    assert isinstance(record, Record)
    if record.status is not Status.PASS:
        raise UsageError(
            f"this machine can't grade {'solutions' if on_cpu else 'Triton'} on {record.device}: a small solution"
            f" that is known to be right ended in `{record.status}: {record.reason}`; see megaspec doctor"
        )
    return record.device
