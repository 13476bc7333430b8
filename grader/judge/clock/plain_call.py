"""The plain hand-over: on the clock, the judge releases the inputs and reads secret pieces of the answer.

A cheat could work while large inputs are still being written, and could skip the copy of its answer. So on
the CPU, where Linux allows it, neither happens: the inputs arrive all at once as a file, and the judge reads the
answer where the step left it.
"""

import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import repeat

import numpy as np

from grader.core.record import DeviceName
from grader.host import affinity
from grader.judge.clock import hand_over, stopwatch
from grader.judge.clock.hand_over import NO_NUMBERS, HandOver, PackedInputs, SharedArrays, Timing
from grader.judge.clock.spot_check import SpotCheck, Spots, in_pieces
from grader.judge.handle import WorkerHandle
from grader.wire import protocol, tensors

QUICK_COPY_BYTES = 64 << 10  # up to here, a whole copy is quicker than avoiding one
MOST_IN_PLACE_BYTES, MOST_IN_PLACE_TENSORS = 1 << 30, 32  # well within what one system call reads


class PlainHandOver(HandOver):
    name = "plain"

    def __init__(
        self,
        worker: WorkerHandle,
        shared: SharedArrays,
        answer: tensors.Layout,
        device: DeviceName,
        share: float,
    ) -> None:
        super().__init__(worker, shared)
        self._on_gpu, self._spot_check = device == "cuda", SpotCheck(answer.spans, share)
        self._spans = np.array(answer.spans, np.int64)
        avoids_copies = device == "cpu" and sys.platform == "linux"
        self._as_file = avoids_copies and shared.inputs.nbytes > QUICK_COPY_BYTES
        small_enough = answer.size <= MOST_IN_PLACE_BYTES and len(answer.spans) <= MOST_IN_PLACE_TENSORS
        self._in_place = avoids_copies and small_enough and worker.is_readable()

    def call(
        self, inputs: PackedInputs, timeout: float, is_timed: bool, echo: bool = False
    ) -> tuple[np.ndarray, Timing]:
        worker, reader, patience = self.worker, self._reader(), hand_over.patience(timeout, is_timed)
        numbers = b"" if patience and inputs.numbers == NO_NUMBERS else inputs.numbers
        with _file_of(inputs.tensors) if self._as_file else nullcontext() as file:
            release = self._releasing(inputs.tensors, numbers, file)
            request = protocol.PlainCall(len(numbers), echo, bool(patience), self._as_file, self._in_place)
            # By the time of the answer, one of the solution's threads may have this core. So be free to move.
            with affinity.apart_from(worker.pid) if patience else nullcontext(bool) as set_free:
                worker.ask(request, protocol.Ready, timeout)
                wait, answered = self._waiting(patience)
                before = [*stopwatch.settling(patience), *([] if self._on_gpu else [set_free])]
                start, results, end = stopwatch.run(*release, wait, *reader.steps, before=before)
            if not answered():
                worker.wait(timeout)
                _, results, end = stopwatch.run(*reader.steps)
            answer, committed = reader.whole(results[-len(reader.steps) :])
            worker.expect(protocol.Answered, timeout)
            worker.send(protocol.GO_ON)
            worker.expect(protocol.Done, timeout)
            hand_over.check_commitment(committed)
            hand_over.check_inputs(
                self.shared.inputs if file is None else tensors.map_shared(file).numpy(), inputs
            )
        return answer, Timing((end - start) / 1000)

    def _reader(self) -> "_InShared | _InPlace":
        shared = self.shared.answer
        if not self._in_place:
            return _InShared(shared, self._spot_check.draw().pieces())
        spots = self._spot_check.draw() if shared.nbytes > QUICK_COPY_BYTES else None
        return _InPlace(self.worker.pid, shared, self._spans, spots)

    def _releasing(self, packed: np.ndarray, numbers: bytes, file: int | None) -> list[stopwatch.ClockedStep]:
        channel, control = self.worker.channel, self.shared.control.data.cast("Q")
        control[protocol.RELEASED] = 0
        steps = [
            stopwatch.copying(self.shared.inputs, packed)
            if file is None
            else stopwatch.sending(channel, b"!", file)
        ]
        steps += [stopwatch.sending(channel, numbers)] if numbers else []
        return [*steps, partial(operator.setitem, control, protocol.RELEASED, 1)]

    def _waiting(self, seconds: float) -> tuple[stopwatch.ClockedStep, stopwatch.ClockedStep]:
        """Beside a GPU there are cores to spare. On the CPU, spinning would take one from the solution."""
        poll, answered = stopwatch.polling(self.worker.descriptors, 0 if self._on_gpu else seconds)
        return stopwatch.spinning(poll, seconds) if self._on_gpu else poll, answered


class _InShared:
    """Reads an answer that the worker has copied to shared memory. `steps` read the secret pieces."""

    def __init__(self, shared: np.ndarray, pieces: np.ndarray) -> None:
        self._shared, self._pieces = shared, pieces
        self.steps = stopwatch.gathering(in_pieces(shared), pieces)

    def whole(self, results: list[np.ndarray]) -> tuple[np.ndarray, bool]:
        """A copy of the answer, and whether it holds the pieces that the steps gave."""
        answer = self._shared.copy()
        return answer, in_pieces(answer)[self._pieces].tobytes() == np.concatenate(results).tobytes()


class _InPlace:
    """Reads an answer from the worker's own memory. The worker leaves each tensor's address in shared memory."""

    def __init__(self, pid: int, shared: np.ndarray, spans: np.ndarray, spots: Spots | None) -> None:
        """Without `spots`, the steps read the whole answer."""
        self._answer, (offsets, sizes) = np.zeros(shared.nbytes, np.uint8), spans.T
        table = shared.view(np.int64).reshape(-1, 2)[: len(spans)]
        table[:, 0], table[:, 1] = 0, sizes
        targets = np.column_stack([self._answer.ctypes.data + offsets, sizes])
        self._read_whole, self._size = stopwatch.reading_memory(pid, targets, table), sizes.sum()
        self._spots, self.steps = spots, [self._read_whole]
        if spots is None:
            self._answer[::4096] = 0  # so that its pages aren't made on the clock
            return
        self._read, within = np.ones(spots.lengths.sum(), np.uint8), spots.starts - offsets[spots.tensors]
        targets = np.column_stack(
            [self._read.ctypes.data + spots.lengths.cumsum() - spots.lengths, spots.lengths]
        )
        sources = np.column_stack([within, spots.lengths])
        # Lazy, so that the addresses are looked up only when the step is taken.
        addresses = map(table[:, 0].__getitem__, repeat(spots.tensors))
        locate = partial(next, map(np.add, addresses, repeat(within), repeat(sources[:, 0])))
        self.steps = [locate, stopwatch.reading_memory(pid, targets, sources)]

    def whole(self, results: list[int]) -> tuple[np.ndarray, bool]:
        if self._spots is None:
            return self._answer, results[-1] == self._size
        complete = (results[-1], self._read_whole()) == (len(self._read), self._size)
        return self._answer, complete and self._spots.bytes_in(self._answer) == self._read.tobytes()


@contextmanager
def _file_of(packed: np.ndarray) -> Iterator[int]:
    """A new one for each call, since the worker can keep any file that it was given."""
    with os.fdopen(tensors.new_shared_file(packed.nbytes), "wb") as file:
        file.write(packed.data)
        file.flush()
        yield file.fileno()
