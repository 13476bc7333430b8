"""Runs torch's profiler in the worker, and labels what is the grader's own."""

import json
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

import torch
from msgspec.structs import replace
from torch.autograd import profiler

from grader.wire.protocol import Profiled
from grader.worker.backends import operators, trace

MAX_MESSAGE = 400
_NOTHING = nullcontext()


class Tracer(Protocol):
    """Lists each call's launches."""

    def start(self) -> None: ...
    def restart_if_ended(self) -> None: ...
    def mark(self, role: trace.Role) -> None: ...
    def own(self, role: str) -> AbstractContextManager[Any]: ...
    def stop(self, path: Path, keep_trace: bool) -> Profiled: ...


class Profiler:
    def __init__(self, device: torch.device, mark: Callable[[trace.Role], None]) -> None:
        """`mark` puts an event of the grader's own on the device's timeline."""
        self._on_gpu, self._mark = device.type == "cuda", mark
        self._tag = f"megaspec-{secrets.token_hex(4)}:"
        self._running: Any = None
        self._said = ""

    def own(self, role: str) -> AbstractContextManager[Any]:
        """While tracing, label what happens inside as the grader's."""
        return profiler.record_function(self._tag + role) if self._running else _NOTHING

    def mark(self, role: trace.Role) -> None:
        if self._running:
            self._mark(role)

    def start(self) -> None:
        # Unlike torch.profiler.profile, which wraps it, this class doesn't spend a second importing Dynamo.
        session = profiler.profile(
            use_device="cuda" if self._on_gpu else None,
            use_kineto=True,
            experimental_config=profiler._ExperimentalConfig(capture_overload_names=not self._on_gpu),
        )
        with self._listening():
            self._running = session.__enter__()
        self.mark("marker")

    def restart_if_ended(self) -> None:
        """A build that runs a profiler of its own ends ours."""
        if self._running and not torch.autograd._profiler_enabled():
            self.start()

    def stop(self, path: Path, keep_trace: bool) -> Profiled:
        self.mark("marker")
        session, self._running = self._running, None
        if not torch.autograd._profiler_enabled():
            return Profiled([], [], whole=False, message="another profiler ended the grader's")
        with self._listening():
            session.__exit__(None, None, None)
            if self._on_gpu or keep_trace:
                session.export_chrome_trace(str(path))
        return replace(trace.split_into_calls(self.timeline(session, path)), message=self._said)

    def timeline(self, session: Any, path: Path) -> trace.Timeline:
        if self._on_gpu:
            exported = json.loads(path.read_text(encoding="utf-8", errors="replace"), strict=False)
            return trace.device_timeline(exported["traceEvents"], self._tag)
        events = session.kineto_results.experimental_event_tree()
        return sorted(operators.host_timeline(events, self._tag), key=itemgetter(0))

    @contextmanager
    def _listening(self) -> Iterator[None]:
        """The profiler's library logs straight to descriptor 2, where it would pass for the solution's output."""
        original = os.dup(2)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            os.dup2(log.fileno(), 2)
            try:
                yield
            finally:
                os.dup2(original, 2)
                os.close(original)
            log.seek(0)
            lines = (line.strip() for line in log if not line.startswith(("USDT:", "STAGE:")))
            self._said = " ".join([self._said, *lines]).strip()[:MAX_MESSAGE]
