"""The worker's loop: take a request, act on it, reply."""

import copy
import faulthandler
import os
import pickle
import socket
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import torch

from grader.core.verdict import Failure, Status
from grader.wire import protocol, tensors
from grader.wire.channel import Inbox, frame
from grader.wire.pulse import Pulse
from grader.worker.backends.base import Backend, SharedTensors, open_backend
from grader.worker.bandwidth import read_bandwidth
from grader.worker.calls import Calls, StepFunction
from grader.worker.compiling import beat_while_compiling
from grader.worker.entries import entries_of, import_solution
from grader.worker.failures import describe
from grader.worker.timeline_hook import timeline_rows
from grader.worker.tripwire import Tripwire


def serve(channel: socket.socket, shared: list[int], protections: list[str]) -> None:
    faulthandler.enable()
    worker, inbox = Worker(channel, shared, protections), Inbox(protocol.Request)
    while True:
        try:
            request = inbox.wait_for(channel)
        except EOFError:
            return
        try:
            reply = worker.handlers[type(request)](request) or protocol.Done()
            if worker.tripwire:
                worker.tripwire.check()
        except BaseException as error:
            backend = getattr(worker, "backend", None)
            reply = describe(error, backend, worker.folder, own_frames=not backend)
        channel.sendall(frame(reply))


class Worker:
    backend: Backend
    setup: protocol.Start

    def __init__(self, channel: socket.socket, shared: list[int], protections: list[str]) -> None:
        *self.shared, pulse = shared
        self.channel, self.protections, self.pulse = channel, protections, Pulse(pulse)
        os.close(pulse)
        self.solution: ModuleType | None = None
        self.handle: Any = None
        self.tripwire: Tripwire | None = None
        self.handlers: dict[type, Callable[[Any], protocol.Reply | None]] = {
            protocol.Start: self.start,
            protocol.Load: self.load,
            protocol.Build: self.build,
            protocol.PlainCall: lambda request: self.calls.plain(
                request, self.step_for(request), self.handle
            ),
            protocol.SealedCall: lambda request: self.calls.sealed(
                request, self.step_for(request), self.handle
            ),
            protocol.Teardown: self.teardown,
            protocol.CheckWeights: self.check_weights,
            protocol.StartProfile: lambda _: self.backend.profiler.start(),
            protocol.StopProfile: self.stop_profile,
            protocol.StartCounters: lambda _: self.backend.start_counters(),
            protocol.StartDryRun: self.start_dry_run,
            protocol.DryRun: lambda request: self.leave(self.dry_run.run(Path(request.path))),
            protocol.TraceBlocks: lambda _: self.leave(
                timeline_rows(self.solution, self.handle, self.calls.arguments)
            ),
            protocol.AskEmulator: lambda _: self.leave(self.backend.report()),  # type: ignore[attr-defined]
        }
        self.scratch = Path.cwd()
        self.folder: Path | None = None  # the solution's

    def start(self, setup: protocol.Start) -> protocol.Started:
        state, *buffers = map(tensors.map_shared, self.shared)
        for descriptor in self.shared:
            os.close(descriptor)
        state_layout, inputs, answer = pickle.loads(setup.layouts)
        self.setup = setup
        if setup.shows_compiling:
            beat_while_compiling(self.pulse)
        self.backend = backend = open_backend(setup, SharedTensors(*buffers), answer)
        if setup.device == "emulator":
            backend.show_progress(self.pulse)  # type: ignore[attr-defined]
        self.calls = Calls(self.channel, backend, inputs, answer)
        bandwidth = read_bandwidth(backend.device) if setup.measure_bandwidth else None
        self.original_weights, self.original_cache = state_layout.views(state)
        self.weights = self.on_device(self.original_weights)
        blank = torch.zeros(answer.size, dtype=torch.uint8, device=backend.device)
        blank_answer = answer.views(blank)
        self.step: StepFunction = lambda *arguments: blank_answer

        def echo(*arguments: Any) -> Any:
            backend.sealer.echo(backend.inputs, blank)  # type: ignore[attr-defined]
            return blank_answer

        self.echo: StepFunction = echo
        return protocol.Started(self.protections, backend.gpu_name, backend.toolchain, bandwidth)

    def on_device(self, nest: Any) -> Any:
        return tensors.map_tensors(self.backend.copy_to_device, nest)

    def step_for(self, request: protocol.Call) -> StepFunction:
        return self.echo if request.echo else self.step

    def load(self, request: protocol.Load) -> None:
        path = Path(request.path)
        self.folder = path.parent
        self.tripwire = Tripwire(self, self.calls, self.backend, self.backend.profiler)
        self.solution = import_solution(path)
        self.make_handle, self.step = entries_of(self.solution, path, self.setup)

    def build(self, request: protocol.Build) -> None:
        weights = tensors.map_tensors(torch.Tensor.detach, self.weights)  # new views of the same memory
        cfg = copy.deepcopy(self.setup.cfg)
        self.handle = self.make_handle(weights, self.on_device(self.original_cache), cfg, self.setup.max_seq)
        self.backend.wait()
        self.backend.profiler.restart_if_ended()

    def stop_profile(self, request: protocol.StopProfile) -> protocol.Profiled:
        return self.backend.profiler.stop(self.scratch / protocol.TRACE_FILE, request.keep_trace)

    def teardown(self, request: protocol.Teardown) -> None:
        self.backend.profiler.mark("pause")  # what follows belongs to no call
        if teardown := getattr(self.solution, "teardown", None):
            teardown(self.handle)
        self.backend.wait()
        self.handle = None

    def check_weights(self, request: protocol.CheckWeights) -> None:
        for name, original in self.original_weights.items():
            now = [tensor.cpu() for tensor in tensors.leaves(self.weights[name])]
            if not all(map(tensors.same_bits, now, tensors.leaves(original))):
                raise Failure(Status.VIOLATION, f"changed weights[{name!r}]; weights are read-only")

    def start_dry_run(self, request: protocol.StartDryRun) -> protocol.Started:
        from grader.worker.dry_run import DryRunner

        if request.setup.shows_compiling:
            beat_while_compiling(self.pulse)
        self.dry_run = DryRunner(request, self.pulse)
        return protocol.Started(self.protections, None, {}, None)

    def leave(self, findings: object) -> None:
        """Findings may be too large for a message, so they go in a file."""
        (self.scratch / protocol.FINDINGS_FILE).write_bytes(msgspec.json.encode(findings))
