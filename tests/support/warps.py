"""Run a Gluon kernel that is written with the interpreter's `warp.py` on the CPU, warp by warp.

The emulator runs no Gluon. This stands in for just what such a kernel uses: its Python runs on arrays of 32 lanes, and
each PTX instruction is a method. Warps take turns at random, and bulk copies land late. All memory is sequentially
consistent, so this tests the kernel's logic and not its fences.
"""

import itertools
import random
import re
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from greenlet import getcurrent, greenlet

LANES = np.arange(32, dtype=np.int32)
GARBAGE = 0x7FC07FC1  # NaN, as bf16 or fp32


class Lanes(np.ndarray):
    def __bool__(self):
        return bool(same(self))

    def __index__(self):
        return int(same(self))

    def to(self, dtype, bitcast=False):
        return self.view(dtype) if bitcast else self.astype(dtype)

    def __iadd__(self, other):  # a tensor is a value
        return self + other

    def __iand__(self, other):
        return self & other

    def __ior__(self, other):
        return self | other


class Constant(int):
    @property
    def value(self):
        return int(self)

    def __array__(self, dtype=None, copy=None):
        return np.int32(self).__array__()


def same(values):
    values = np.asarray(values)
    assert (values == values.flat[0]).all(), "the lanes of a warp went different ways"
    return values.flat[0]


def lanes(value):
    value = np.asarray(value)
    dtype = {"b": np.bool_, "i": np.int32, "f": np.float32}[value.dtype.kind]
    return np.broadcast_to(value, 32).astype(dtype).view(Lanes)


def bits(value):
    return np.asarray(lanes(value)).view(np.int32)


def numbers(*words):
    """(32, words, 2) floats."""
    return torch.from_numpy(np.stack(words, 1)).view(torch.bfloat16).float().view(32, -1, 2).numpy()


class Block:
    def __init__(self, number, warps):
        self.number, self.warps, self.arrivals = number, warps, 0
        self.shared = np.full(227 * 256, GARBAGE, np.int32)
        self.signals = {}  # how often each was given


class Machine:
    """Global memory is one array of words, and a pointer is an index into it."""

    def __init__(self, seed):
        self.memory, self.random = np.zeros(0, np.int32), random.Random(seed)
        self.copies, self.bytes_copied, self.cycles = [], 0, itertools.count(0, 200)

    def prepare_launch(self, kernel, blocks, num_warps, **options):
        def launch(*arguments):
            words = [each.view(-1).view(torch.int32).numpy() for each in arguments if torch.is_tensor(each)]
            starts = np.cumsum([0, *map(len, words)]).tolist()
            self.memory = np.concatenate(words)
            self.run(kernel, blocks, num_warps, *starts[:-1], *arguments[len(words) :])
            for each, start in zip(words, starts, strict=False):
                each[:] = self.memory[start : start + len(each)]

        return launch

    def run(self, kernel, blocks, warps, *arguments):
        self.scheduler, running = getcurrent(), []
        for block in [Block(number, warps) for number in range(blocks)]:
            for number in range(warps):
                running.append(warp := greenlet(lambda: kernel(*arguments)))
                warp.block, warp.number, warp.keenness = block, number, self.random.choice([0.2, 1, 1])
        while running := [warp for warp in running if not warp.dead]:
            self.random.shuffle(running)
            for warp in running:
                if self.random.random() < warp.keenness:
                    warp.switch()
            self.copies = [land for land in self.copies if self.random.random() < 0.7 or land()]
        assert not self.copies, "a block ended with a copy under way"

    def instruction(self, text, kinds, operands, dtype):
        operands, when = [np.asarray(lanes(each)) for each in operands], np.ones(32, bool)
        if guard := re.search(r"@\$(\d)", text):
            text = text[guard.end() :]
            when = operands.pop(int(guard[1]) - kinds.count("="))
        name = re.search(r"(mbarrier\.try_wait|%?\b[a-z][a-z0-9]+\.[\w.:]+|trap)", text)[0]
        if name == "mov.b32":
            return lanes(operands[0])
        if name == "mov.u32":
            name = text.split()[-1].strip("%;")
        parts = name.replace("::", ".").split(".")
        method = next(filter(None, (getattr(self, "_".join(parts[:n]) + "_", None) for n in (4, 3, 2, 1))))
        if parts[0] in ("ld", "st", "mbarrier") and self.random.random() < 0.3:
            self.scheduler.switch()
        result = method(when, *operands, **({"how": parts[2]} if parts[0] == "red" else {}))
        if isinstance(dtype, tuple):
            return tuple(bits(each).view(kind).view(Lanes) for each, kind in zip(result, dtype, strict=True))
        return bits(0 if result is None else result).view(dtype).view(Lanes)

    @property
    def block(self):
        return getcurrent().block

    def nothing(self, *operands):
        return 0

    global_smem_ = bar_warp_ = fence_ = prefetch_ = createpolicy_ = cp_async_bulk_prefetch_ = nothing
    mbarrier_arrive_expect_tx_ = nothing

    def clock_(self, when):
        return next(self.cycles)

    def tid_(self, when):
        return getcurrent().number * 32 + LANES

    def shfl_(self, when, value, source):
        return value[source]

    def redux_sync_max_(self, when, value):
        return value.max()

    def redux_sync_add_(self, when, value):
        return value.sum()

    def popc_(self, when, value):
        return np.bitwise_count(value.view(np.uint32)).astype(np.int32)

    def vote_(self, when, condition):
        return np.packbits(condition, bitorder="little").view(np.int32)[0]

    def bfind_(self, when, value):
        return np.frexp(value.view(np.uint32))[1] - 1

    def bar_sync_(self, when):
        block = self.block
        block.arrivals += 1
        everyone = -(-block.arrivals // block.warps) * block.warps
        while block.arrivals < everyone:
            self.scheduler.switch()

    def nanosleep_(self, when, nanoseconds):
        self.scheduler.switch()

    def trap_(self, when, turns):
        assert same(turns) < 20_000, "a wait never ended"

    def ld_volatile_shared_b32_(self, when, address):
        return self.block.shared[address // 4]

    def ld_volatile_shared_v4_(self, when, address):
        return [self.block.shared[address // 4 + k] for k in range(4)]

    def st_volatile_(self, when, address, *words):
        for k, word in enumerate(words):
            self.block.shared[address[when] // 4 + k] = bits(word)[when]

    def red_(self, when, address, word, how):
        operation = {"add": np.add, "max": np.maximum, "or": np.bitwise_or}[how]
        operation.at(self.block.shared, address[when] // 4, word[when])

    def atom_shared_exch_(self, when, address, word):
        before = np.full(32, GARBAGE)
        for lane in LANES[when]:
            before[lane], self.block.shared[address[lane] // 4] = (
                self.block.shared[address[lane] // 4],
                word[lane],
            )
        return before

    def atom_shared_add_(self, when, address):
        before = self.block.shared[address // 4]
        self.red_(when, address, bits(1), "add")
        return before

    def mbarrier_init_(self, when, signal):
        assert not (signal[when] % 8).any()
        self.block.signals |= dict.fromkeys(signal[when].tolist(), 0)

    def mbarrier_arrive_(self, when, signal):
        self.block.signals[same(signal)] += when.sum()

    def mbarrier_try_wait_(self, when, signal, parity):
        self.scheduler.switch()
        return int(self.block.signals[same(signal)] % 2 != same(parity))

    def cp_(self, when, target, source, size, signal, policy):
        block, start, source, words = self.block, same(target) // 4, same(source), same(size) // 4
        block.shared[start : start + words] = GARBAGE
        self.bytes_copied += 4 * int(words)

        def land():
            block.shared[start : start + words] = self.memory[source : source + words]
            block.signals[same(signal)] += when.sum()

        self.copies.append(land)

    def ld_global_(self, when, source):
        return [self.memory[source + k] for k in range(4)]

    def ld_relaxed_(self, when, *piece_and_source):
        *piece, source = piece_and_source
        return [np.where(when, self.memory[source + k], old) for k, old in enumerate(piece)]

    def st_relaxed_(self, when, target, *words):
        for k, word in enumerate(words):
            self.memory[target[when] + k] = bits(word)[when]

    def cvt_(self, when, low, high):
        return torch.from_numpy(np.stack([low, high], 1)).bfloat16().view(torch.int32).flatten().numpy()

    def ex2_(self, when, x):
        """It comes with the rest of a sigmoid."""
        return 1 / (1 + np.exp2(x))

    def mma_(self, when, *operands):
        """The fragments are those of the PTX manual, for m16n8k16. A lane is 4 * group + thread."""
        a = numbers(*operands[:4]).reshape(8, 4, 2, 2, 2).transpose(3, 0, 2, 1, 4).reshape(16, 16)
        b = numbers(*operands[4:6]).reshape(8, 4, 2, 2).transpose(2, 1, 3, 0).reshape(16, 8)
        c = (a @ b).reshape(2, 8, 4, 2).transpose(0, 3, 1, 2).reshape(4, 32)
        return c + np.stack(operands[6:])


@contextmanager
def gluon_on(machine):
    """Modules that are imported inside find this in Gluon's place."""

    def jit(function):
        return machine.instruction if function.__name__ in ("_compute", "_ask") else function

    language = MagicMock(
        int32=np.int32,
        int64=np.int32,
        float32=np.float32,
        constexpr=lambda value: Constant(value) if isinstance(value, int) else value,
        static_range=range,
        to_tensor=lanes,
        program_id=lambda axis: lanes(machine.block.number),
        where=lambda *operands: lanes(np.where(*operands)),
        minimum=lambda a, b: lanes(np.minimum(a, b)),
        rsqrt=lambda x: 1 / np.sqrt(x),
        load=lambda pointer: machine.memory[pointer].view(np.float32).view(Lanes),
    )
    gluon = SimpleNamespace(jit=jit, language=language)
    stand_ins = {"triton.experimental": SimpleNamespace(gluon=gluon), "triton.experimental.gluon": gluon}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in stand_ins.items():
            patch.setitem(sys.modules, name, module)
        yield
