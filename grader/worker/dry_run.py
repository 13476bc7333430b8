"""The worker's side of a dry run: pose as the whole target card, build the solution and call it."""

import copy
import os
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from msgspec import structs
from torch.utils import _pytree as pytree
from triton.compiler import CompilationError
from triton.runtime.errors import OutOfResources

from grader.core.modelled import KernelTime
from grader.core.tool_results.kernel_report import KernelReport
from grader.core.verdict import Status
from grader.emulator import Deadlock, KernelFault, Unsupported
from grader.emulator.cuda import cuda_cpp
from grader.emulator.emulation import emulating
from grader.emulator.errors import CompileError
from grader.emulator.fake_gpu import GPUS, H100, Gpu
from grader.emulator.fake_gpu.device import Activity, current
from grader.emulator.fake_gpu.gaps import lacks_cuda
from grader.emulator.fake_gpu.places import Place
from grader.emulator.fake_gpu.stream_order import Written
from grader.emulator.kernels import Launch
from grader.emulator.machine import build
from grader.sm90 import report_of
from grader.task.shapes_only import NeedsValues
from grader.wire import protocol, tensors
from grader.wire.hollow import Hollow, forget_values
from grader.wire.protocol import DryRunResult
from grader.wire.pulse import Pulse
from grader.worker.backends.call_time import OperatorCosts
from grader.worker.backends.launch_log import LaunchLog
from grader.worker.entries import entries_of, import_solution
from grader.worker.failures import describe

COUNTED_CALLS = 2
# Reading zeros in place of real values doesn't lead to these.
_MISFITS = (OutOfResources, KernelFault, torch.OutOfMemoryError, CompileError)
# An emulated kernel needs its flags and tables filled in, however large they are.
_GENEROUS = {"largest": 1 << 28, "budget": 1 << 30}


class DryRunner:
    def __init__(self, request: protocol.StartDryRun, pulse: Pulse) -> None:
        self._setup, self._sketch, self._pulse = request.setup, pickle.loads(request.sketch), pulse
        how = request.setup.emulating
        card = _like(request.card) if request.card else GPUS[how.card]
        self._knows_card = card.target in [known.target for known in GPUS.values()]
        self._kernels: list[KernelReport] = []
        self._stage, self._runs_blocks = "import", request.runs_blocks
        self._counts = not request.card  # else this run has another purpose
        self._hollow = Hollow(**_GENEROUS) if request.runs_blocks else Hollow()
        self._modes = modes = ExitStack()  # never closed
        modes.enter_context(self._hollow.active())  # first, so that the fake GPU sees ordinary tensors
        build.entry(how.machine_code)
        self._emulation = modes.enter_context(
            emulating(0, card, card.multi_processor_count, bool(request.card))
        )
        self._emulation.on_progress = lambda progress: pulse.beat(str(progress))
        self._device = current()
        self._log = LaunchLog(self._device.queues, OperatorCosts(card, how.peak_flops), request.runs_blocks)
        self._times: dict[object, KernelTime | None] = {}
        self._device.places.strict, self._device.places.unmarked = True, Place.HOST
        self._device.on_launch, self._device.spoils_new_memory = self._launch, False
        self._check_launches: Callable[[], None] = lambda: None
        if how.has_cuda_cpp:
            self._check_launches = modes.enter_context(cuda_cpp(how.cuda_stand_in, pulse.beat))
        # What is tuned against a fake clock must not reach the grade; only Triton's cache should.
        if request.card:
            os.environ.update(
                dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"), tempfile.mkdtemp())
            )
        self._tensors = self._given()  # now, so that the solution has the whole of its time limit

    def _launch(self, launch: Launch) -> Written:
        self._pulse.beat(launch.kernel.name)
        launch.check(card := self._device.gpu)
        if (report := report_of(launch, card)) not in self._kernels:
            self._kernels.append(report)
            if self._runs_blocks:
                self._emulation.try_blocks(launch)
        if any(self._device.places.of(tensor) is Place.PINNED for tensor in launch.tensors):
            raise Unsupported(f"{report.name} is given pinned memory, where the host may wait for its signal")
        is_timed = self._runs_blocks and (self._log.is_running or self._emulation.is_tuning)
        key = launch.kernel, launch.grid, *(tensor.shape for tensor in launch.tensors)
        if is_timed and key not in self._times:
            self._times[key] = self._emulation.sampled_time(launch)
        self._log.add(Activity("kernel", launch.kernel.name, 0), self._times[key] if is_timed else None)
        forget_values(launch.tensors)
        return {}

    def run(self, path: Path) -> DryRunResult:
        try:
            self._check_memory()
        except torch.OutOfMemoryError as error:
            reason = f"the task's own tensors don't fit: {error}; choose another --gpu, or a smaller size with --set"
            return DryRunResult([], protocol.Failed(Status.UNSUPPORTED, reason, ""))
        try:
            call = self._build_and_call(path, *self._tensors)
        except BaseException as error:
            return self._after(error, path.parent)
        if not (self._counts and (seen := self._later_calls(call))):
            return DryRunResult(self._kernels)
        fewest = min(sum(each.count for each in launches if each.kind == "kernel") for launches in seen.calls)
        return DryRunResult(self._kernels, kernels_per_call=fewest, sampled=seen.modelled)

    def _later_calls(self, call: Callable[[], object]) -> protocol.Profiled | None:
        """The first call may tune or capture, so these count. On repeated inputs, an error proves nothing."""
        self._log.start()
        with suppress(Exception), patch.object(self._device, "on_activity", self._log.add):
            for _ in range(COUNTED_CALLS):
                self._log.mark("call")
                call()
            return None if self._hollow.guesses else self._log.stop(Path(), keep_trace=False)
        return None

    def _given(self) -> Any:
        layout, known = self._sketch

        def on_device(place: tensors.Placement) -> torch.Tensor:
            memory = torch.empty(place.nbytes, dtype=torch.uint8, device="cuda")
            if place in known:
                memory.copy_(torch.frombuffer(bytearray(known[place]), dtype=torch.uint8))
            else:
                forget_values(memory)
            return replace(place, offset=0).view(memory)

        return pytree.tree_map_only(tensors.Placement, on_device, layout.nest)

    def _build_and_call(
        self, path: Path, weights: Any, cache: Any, inputs: Sequence[Any]
    ) -> Callable[[], object]:
        setup = self._setup
        self._pulse.beat(protocol.IMPORTING)
        with patch.object(self._device, "on_activity", lambda activity: self._pulse.beat(activity.name)):
            make_handle, step = entries_of(import_solution(path), path, setup)
        self._stage = setup.entry_build
        self._pulse.beat(self._stage)
        handle = make_handle(weights, cache, copy.deepcopy(setup.cfg), setup.max_seq)
        self._check_memory()
        self._stage = "call 1"
        (call := partial(step, handle, *inputs))()
        self._check_launches()
        self._check_memory()
        return call

    def _check_memory(self) -> None:
        most, total = self._device.places.most_device_bytes, self._device.gpu.total_memory
        if most > total:
            raise torch.OutOfMemoryError(
                f"{most / 2**30:,.1f} GiB of tensors, on a card of {total / 2**30:,.0f} GiB"
            )

    def _after(self, error: BaseException, folder: Path) -> DryRunResult:
        """An error is the solution's only if the card would have met it too."""
        failed = describe(error, None, folder)
        failed = structs.replace(failed, reason=f"{self._stage}: {failed.reason}")
        if _caused_by(error, Deadlock):
            return DryRunResult([], structs.replace(failed, status=Status.TIMEOUT))
        if _caused_by(error, Unsupported) or lacks_cuda(error):
            return DryRunResult(self._kernels, doubt=failed.reason)
        if self._hollow.guesses and not isinstance(error, _MISFITS):
            cause = "" if isinstance(error, NeedsValues) else f" ({failed.reason})"
            return DryRunResult(
                self._kernels, doubt=f"its host code needs values that only a real run has{cause}"
            )
        refused = isinstance(error, CompilationError | OutOfResources) and self._knows_card
        is_certain = (refused or isinstance(error, SyntaxError)) and not self._hollow.guesses
        return DryRunResult(self._kernels, failed, is_certain=is_certain)


def _like(card: protocol.RealCard) -> Gpu:
    """With the limits of a known card of its architecture, and if possible of its name. Else with an H100's."""
    kin = [known for known in GPUS.values() if (known.major, known.minor) == card.capability] or [H100]
    nearest = max(kin, key=lambda known: known.name == card.name)
    (major, minor), sms = card.capability, card.sms or nearest.multi_processor_count
    return replace(nearest, name=card.name, major=major, minor=minor, multi_processor_count=sms)


def _caused_by(error: BaseException | None, kind: type[Exception]) -> bool:
    """A solution may have wrapped the emulator's exception in one of its own."""
    return error is not None and (isinstance(error, kind) or _caused_by(error.__cause__, kind))
