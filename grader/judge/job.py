"""A job: one solution, on one task, on one back end."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from grader.core.cuda_cpp import has_cuda_cpp
from grader.core.record import DeviceName
from grader.core.solution import Baseline, Solution, read_solution, shipped_paths
from grader.core.verdict import UsageError
from grader.host import locks, machine, toolchain
from grader.options import UNCONFINED, Options
from grader.sandbox import fork_server
from grader.sandbox.confine import can_confine
from grader.task import Task, read_task
from grader.task.baselines import solution_names, solution_of


@dataclass(frozen=True)
class Job:
    task: Task
    solution: Solution
    device: DeviceName
    options: Options
    gpu: str | None = None  # a UUID; else the first that is visible
    must_confine: bool = False
    refusal: str | None = None  # why the solution's files couldn't be read

    @property
    def label(self) -> str:
        """The solution's name in its record; a file's name need not be text."""
        return self.solution.name.encode(errors="replace").decode()

    @property
    def target_gpu(self) -> str | None:
        """This option and the next can change a verdict in the emulator alone."""
        return None if self.timed else self.options.gpu

    @property
    def skips_fit(self) -> bool:
        return self.options.skip_fit and not self.timed

    @property
    def timed(self) -> bool:
        return self.device != "emulator"


def make_job(solution: str | Path | Solution | None, options: Options) -> Job:
    """Find the solution, the task and the back end, or raise UsageError. None is the best shipped solution."""
    with starting_up():
        task = read_task(options.task)
    if solution is None:
        solution = best_shipped(options.task, options.device)
    elif not isinstance(solution, Solution):
        solution = solution_of(task, solution)
    device = pick_device(solution, options.device)
    confined = must_confine(solution, task.name, options, can_confine())
    return Job(
        options.load_task(device), solution, device, options_for(solution, options), must_confine=confined
    )


def options_for(solution: Solution, options: Options) -> Options:
    """torch.compile may compile again in any call, as when a number among the inputs first changes."""
    if not (isinstance(solution, Baseline) and solution.name == "compiled"):
        return options
    return replace(options, call_timeout=max(options.call_timeout, options.build_timeout))


def must_confine(solution: Solution, task_name: str, options: Options, possible: bool) -> bool:
    """Only the grader's own solutions are trusted unasked. Raises UsageError if it must be confined, and can't."""
    shipped = shipped_paths(task_name).get(solution.name)
    is_ours = isinstance(solution, Baseline) or (shipped and read_solution(shipped).sha256 == solution.sha256)
    if options.unconfined or is_ours:
        return False
    if not possible:
        raise UsageError(
            f"without Landlock and seccomp, {solution.name} can't be confined, and could read or change your files;"
            f" see megaspec doctor. If you trust it, add --unconfined, or set {UNCONFINED}=1"
        )
    return True


@contextmanager
def starting_up(with_fork_server: bool = True) -> Iterator[None]:
    """Around the first import of torch, which the fork server then makes at the same time."""
    # Collections would take a tenth of that import's time, and nothing that it makes is ever freed.
    paused = "torch" not in sys.modules and gc.isenabled()
    with locks.working():
        if with_fork_server:
            fork_server.shared()
        if paused:
            gc.disable()
        try:
            yield
        finally:
            if paused:
                gc.freeze()
                gc.enable()


def pick_device(solution: Solution, asked: str = "auto", has_gpu: bool | None = None) -> DeviceName:
    """`auto` takes a GPU, else the emulator for GPU code, else the CPU. `has_gpu` is for another machine."""
    if asked != "auto":
        return cast(DeviceName, asked)
    has_gpu = machine.has_gpu() if has_gpu is None else has_gpu
    suitable = {"cuda": has_gpu, "emulator": solution.has_gpu_kernels, "cpu": True}
    choices = [device for device, suits in suitable.items() if suits and device in solution.devices]
    return cast(DeviceName, [*choices, *solution.devices, "cpu"][0])


def shipped_for(task: str | Path, device: str = "auto") -> list[Solution]:
    """The task's shipped solutions and baselines that can run here."""
    loaded = read_task(task)
    solutions = (solution_of(loaded, name) for name in solution_names(loaded.name))
    buildable = (each for each in solutions if toolchain.nvcc() or not has_cuda_cpp(each.files))
    runnable = ((solution, pick_device(solution, device)) for solution in buildable)
    return [solution for solution, on in runnable if on in solution.devices]


def best_shipped(task: str | Path, device: str) -> Solution:
    """A tuned solution before a baseline, then one that can be timed, then the highest `PREFERENCE`."""

    def merit(solution: Solution) -> tuple[bool, bool, int]:
        preference = solution.literal("PREFERENCE", 0)
        return preference > 0, pick_device(solution, device) != "emulator", preference

    return max(shipped_for(task, device), key=merit)
