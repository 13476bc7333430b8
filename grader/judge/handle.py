"""The judge's handle on one worker process."""

import ctypes
import errno
import os
import re
import select
import signal
import socket
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from grader.core import paths
from grader.core.verdict import Failure, Interrupted, SizeOverBudget, Status
from grader.host import locks
from grader.judge.slow_solutions import GpuAllowance
from grader.judge.worker_progress import Idleness, Watch
from grader.sandbox import folders, fork_server, limits
from grader.sandbox.cache import CacheSlot
from grader.sandbox.keeper import Born, Ended, WorkerPlan
from grader.wire import protocol
from grader.wire.channel import Inbox, Malformed, frame
from grader.wire.protocol import Reply
from grader.wire.pulse import PULSE_BYTES, Pulse
from grader.wire.tensors import new_shared_file

OUTPUT_KEPT = 4000  # bytes, from the end
START_TIMEOUT = 300.0
END_TIMEOUT = 60.0
DYING_TIMEOUT = 3.0  # from a closed channel to the end of the process
MAX_FILE_BYTES = 1 << 30
# How often a judge that waits for untimed work looks whether another wants the cores.
GIVE_WAY_SECONDS = 0.005
TIMED_PAUSE_SECONDS = 0.1  # the longest sleep while it waits for a timed call
# Waking later than this means that the whole job was suspended, which counts against no time limit.
LATE_SECONDS = 0.05

R = TypeVar("R", bound=protocol.Message)


class Reported(Failure):
    """A failure in the worker's own words, so its status is only a claim."""


class WorkerHandle:
    """Starts a worker, carries its messages, keeps its last output, and ends it."""

    def __init__(
        self, slot: CacheSlot, shared: list[int], gpu: str | None, origin: fork_server.ForkServer | None
    ) -> None:
        """`gpu` is the UUID of the one that it may use."""
        origin = origin or fork_server.shared()
        self._seconds_left = 0.0
        self.watch: Watch | None = None
        self._idleness: Idleness | None = None
        self.has_budget = False  # so it may say that a size is past it
        self.allowance: GpuAllowance | None = None
        self._inbox, self._news = Inbox(Reply), Inbox(Born | Ended)
        self._tail = b""
        self._lifeline, their_lifeline = socket.socketpair()
        self.channel, their_channel = socket.socketpair()
        self._output, their_output = os.pipe()
        os.set_blocking(self._output, False)
        self.channel.setblocking(False)
        self._poll = select.poll()
        for source in (self.channel, self._lifeline, self._output):
            self._poll.register(source, select.POLLIN)
        try:
            with (
                their_lifeline,
                their_channel,
                os.fdopen(their_output, "wb"),
                os.fdopen(pulse := new_shared_file(PULSE_BYTES), "wb"),
            ):
                self.pulse = Pulse(pulse)
                origin.fork([their_lifeline.fileno(), their_channel.fileno(), their_output, *shared, pulse])
            self._lifeline.settimeout(START_TIMEOUT)
            self._lifeline.sendall(frame(_plan(slot, gpu, origin.confines)))
            born = self._news.wait_for(self._lifeline)
            if isinstance(born, Ended):
                raise Failure(Status.ERROR, f"no worker could be started: {born.cause}")
        except BaseException as error:
            self._close_ends()
            if isinstance(error, EOFError | ConnectionError):
                raise Interrupted(Status.ERROR, "the process that starts workers was killed") from None
            raise
        self.pid, self._scratch = born.pid, Path(born.scratch)

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    @property
    def descriptors(self) -> list[int]:
        """Those that need the judge's attention when they can be read: the channel first."""
        return [self.channel.fileno(), self._lifeline.fileno(), self._output]

    def limit_idleness(self, seconds: float | None) -> None:
        self._idleness = Idleness(self.pid, self.pulse, seconds) if seconds else None

    def send(self, data: bytes) -> None:
        writable = select.poll()
        writable.register(self.channel, select.POLLOUT)
        with suppress(OSError):  # waiting for the reply finds out why
            while data and writable.poll(DYING_TIMEOUT * 1000):
                data = data[self.channel.send(data) :]

    def ask(self, request: protocol.Request, kind: type[R], timeout: float) -> R:
        self.send(frame(request))
        return self.expect(kind, timeout)

    def expect(self, kind: type[R], timeout: float) -> R:
        if isinstance(reply := self.receive(timeout), kind):
            return reply
        if isinstance(reply, protocol.Failed) and reply.excess and self.has_budget:
            raise SizeOverBudget(reply.reason, reply.excess)
        if isinstance(reply, protocol.Failed):
            self._read_output()
            raise Reported(reply.status, _with_diagnostic(reply.reason, self.output), reply.detail)
        raise Failure(Status.VIOLATION, f"the worker sent {type(reply).__name__}, not {kind.__name__}")

    def receive(self, timeout: float) -> Reply:
        self._begin_waiting(timeout)
        try:
            while (reply := self._inbox.take()) is None:
                if self._sent_more(timeout):
                    self._inbox.fill_from(self.channel)
        except EOFError:
            raise self._death() from None
        except Malformed as error:
            raise Failure(Status.VIOLATION, f"the worker sent a malformed reply: {error}") from None
        return reply

    def wait(self, timeout: float) -> None:
        """Return as soon as the worker has sent anything, without reading it."""
        self._begin_waiting(timeout)
        while self._inbox.empty and not self._sent_more(timeout):
            pass

    def replies_within(self, seconds: float, spins: bool) -> bool:
        """Like `wait`, but it neither gives way to other grades nor fails."""
        deadline = time.monotonic() + seconds
        while not (ready := self._poll_once(0 if spins else 0.001)) and time.monotonic() < deadline:
            pass
        return self.channel.fileno() in ready

    def _begin_waiting(self, timeout: float) -> None:
        self._seconds_left = timeout
        if self._idleness:
            self._idleness.reset()

    def _sent_more(self, timeout: float) -> bool:
        """Wait a little for the channel."""
        pause = max(0, min(self._seconds_left, TIMED_PAUSE_SECONDS if locks.is_alone() else GIVE_WAY_SECONDS))
        start, ready = time.monotonic(), self._poll_once(pause)
        if ready and self.channel.fileno() not in ready:
            raise self._death()
        if self._seconds_left <= 0:
            raise Failure(Status.TIMEOUT, f"no reply in {timeout:g} s")
        self._seconds_left -= (waited := min(time.monotonic() - start, pause + LATE_SECONDS))
        if self.allowance:
            self.allowance.spend(waited)
        if self.watch and self.watch.renews(waited, timeout):
            self._seconds_left = timeout
        if not ready:
            if self._idleness:
                self._idleness.count(waited)
            locks.give_way()
        return bool(ready)

    def _poll_once(self, seconds: float) -> set[int]:
        """Which of the channel and the lifeline can be read. The worker's output is kept flowing."""
        ready = {descriptor for descriptor, _ in self._poll.poll(seconds * 1000)}
        if self._output in ready:
            self._read_output()
        return ready - {self._output}

    def is_readable(self) -> bool:
        """Whether Linux lets the judge read this worker's memory. Containers and Yama can forbid that."""
        libc, nowhere = ctypes.CDLL(None, use_errno=True), (ctypes.c_size_t * 2)(0, 1)
        one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
        libc.process_vm_readv(self.pid, nowhere, one, nowhere, one, none)
        return ctypes.get_errno() == errno.EFAULT  # the permission is checked before the address

    def read_file(self, name: str) -> bytes:
        """A file that the worker left in its scratch folder. A link or a pipe in its place is refused."""
        try:
            with os.fdopen(
                os.open(self._scratch / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
            ) as file:
                found = os.fstat(file.fileno())
                if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_FILE_BYTES:
                    return file.read(found.st_size)
        except OSError:
            pass
        raise Failure(Status.VIOLATION, f"the worker left no plain file {name} of at most 1 GiB")

    def findings(self, kind: Any) -> Any:
        """What the worker left in its findings file, as a `kind`."""
        try:
            return msgspec.json.decode(self.read_file(protocol.FINDINGS_FILE), type=kind)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Failure(Status.VIOLATION, f"the worker's reply is malformed: {error}") from None

    def close(self) -> None:
        """Return once the worker and everything that it started are gone."""
        if self._lifeline.fileno() < 0:
            return
        with suppress(OSError):
            self._lifeline.settimeout(END_TIMEOUT)
            self._lifeline.shutdown(socket.SHUT_WR)
            while self._lifeline.recv(4096):
                pass
        if self._scratch.exists():  # the keeper was killed, so its work is left to us
            locks.signal_workers([self.pid], signal.SIGKILL)
            folders.remove(self._scratch)
        self._read_output()
        self._close_ends()

    def _close_ends(self) -> None:
        self._lifeline.close()
        self.channel.close()
        os.close(self._output)

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._output, 1 << 20):
                self._tail = (self._tail + data)[-OUTPUT_KEPT:]
            else:
                with suppress(KeyError):
                    self._poll.unregister(self._output)

    def _death(self) -> Failure:
        try:
            self._lifeline.settimeout(DYING_TIMEOUT)
            ended = self._news.wait_for(self._lifeline)
        except TimeoutError:
            return Failure(Status.CRASH, "the worker closed its channel")
        except (OSError, EOFError):
            return Interrupted(Status.CRASH, "the worker's keeper was killed")
        return (Interrupted if ended.by_signal else Failure)(Status.CRASH, ended.cause)


def _with_diagnostic(reason: str, output: str) -> str:
    """Triton's later passes print their error, and then raise one that says only that there was one."""
    said = re.search(r"(\w+\.py:\d+):\d+: error: ((?:.+\n){1,4}?)\s*(.+)\n *\^", output)
    vague = "error encountered during parsing|PassManager::run failed|^AssertionError, at "
    if not (said and re.search(vague, reason)):
        return reason
    place = reason.partition(", at ")[2] or f"{said[1]} `{said[3].strip()}`"
    cause = re.sub(r"^Operand \d+ \(.*\) has ", "An operand has ", " ".join(said[2].split()))
    return f"CompilationError: {cause[:330].rstrip('.')}, at {place}"


def _plan(slot: CacheSlot, gpu: str | None, confined: bool) -> WorkerPlan:
    return WorkerPlan(
        temp=tempfile.gettempdir(),
        writable=[str(slot.source), str(slot.compiled)],
        hidden=list(map(os.fsencode, _hidden())),
        gpu=bool(gpu),
        confined=confined,
        environment=slot.variables | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}),
        limits=limits.for_worker(),
    )


def _hidden() -> list[Path]:
    """What a worker must not read even where it lies inside the system or the Python environment."""
    installed = (Path(entry, "grader", "shipped") for entry in sys.path if entry.startswith("/"))
    hidden = [paths.SHIPPED, *installed, paths.cache_home()]
    with suppress(OSError):  # the current folder may have been removed
        is_project = any(Path(mark).exists() for mark in (".git", "pyproject.toml"))
        hidden.append(Path.cwd() if is_project else paths.RUNS.parent.absolute())
    return hidden
