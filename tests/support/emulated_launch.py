"""`Driver.launch` without a GPU: the grader's own kernels, run at once on CPU tensors."""

import itertools
import threading
import time

import torch

from grader.emulator import emulate
from grader.wire.sealing_kernels import KERNELS

_DTYPES = {"*u32": torch.uint32, "*i32": torch.int32, "*u64": torch.uint64, "*i64": torch.int64}
_SPIN_NANOSECONDS = 100_000
_seeds = itertools.count()
_one_at_a_time = threading.Lock()  # the emulator patches Triton for the whole process


def launch(name, blocks, *arguments, cooperative=False):
    if name != "wait":
        run_kernel(name, blocks, *arguments, cooperative=cooperative)
        return
    # The emulator takes a long spin for a deadlock, and spinning would starve the other threads. So the
    # kernel waits in short turns, with sleep in between.
    control, key, nanoseconds = arguments
    deadline = time.monotonic_ns() + nanoseconds
    while True:
        last_turn = time.monotonic_ns() >= deadline
        run_kernel(name, blocks, control, key, _SPIN_NANOSECONDS)
        if last_turn or key.numpy().view("u4").all():
            return
        time.sleep(0.002)


def run_kernel(name, blocks, *arguments, cooperative=False):
    kernel = KERNELS[name]
    given = iter(arguments)

    def typed(kind):
        if isinstance(kind, tuple):
            return tuple(map(typed, kind))
        argument = next(given)
        return argument.detach().flatten().view(_DTYPES[kind]) if kind in _DTYPES else argument

    options = kernel.options | kernel.constants((9, 0))
    with _one_at_a_time, emulate(next(_seeds)):
        kernel.function[(blocks,)](*map(typed, kernel.types), launch_cooperative_grid=cooperative, **options)
