"""A load that nothing orders with another block's write is a race on every seed, and honest code never is."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.emulator import Race, emulate
from grader.task.importing import import_file

pytestmark = pytest.mark.triton
SEEDS = range(12)
ADDS_THE_BARRIER = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)


def zeros(n):
    return torch.zeros(n, dtype=torch.int32)


def races(kernel, blocks, *options, **more):
    """The message of each seed's race, and each other seed's `out`."""
    found, outs = [], []
    for seed in SEEDS:
        data, flags, out = zeros(256), zeros(256), zeros(256)
        with emulate(seed):
            try:
                kernel[(blocks,)](data, flags, out, *options, **more)
                outs.append(out)
            except Race as race:
                found.append(str(race))
    return found, outs


@triton.jit
def asm(text: tl.constexpr, pointer):
    return tl.inline_asm_elementwise(text, "=r,l", [pointer], tl.int32, is_pure=False, pack=1)


@triton.jit
def signal(flag, steps: tl.constexpr):
    for at in tl.static_range(len(steps)):
        if steps[at] == "barrier":
            tl.debug_barrier()
        elif steps[at] == "sum":
            tl.store(flag + 100, tl.sum(tl.load(flag + 128 + tl.arange(0, 128), volatile=True)))
        elif steps[at] == "store":
            tl.store(flag, 1)
        elif steps[at] == "cas":
            tl.atomic_cas(flag, 0, 1)
        elif steps[at] == "cta":
            tl.atomic_xchg(flag, 1, sem="release", scope="cta")
        elif steps[at] == "masked":
            tl.atomic_add(flag, 1, mask=tl.program_id(0) < 0, sem="release")
        elif steps[at] == "release" or steps[at] == "relaxed" or steps[at] == "acquire":
            tl.atomic_xchg(flag, 1, sem=steps[at])
        else:
            asm(tl.constexpr(steps[at]), flag)


@triton.jit
def wait(flag, how: tl.constexpr):
    if how == "plain":
        while tl.load(flag) == 0:
            pass
    elif how == ".cg":
        while tl.load(flag, cache_modifier=".cg") == 0:
            pass
    elif how == "asm":
        while asm("ld.acquire.gpu.global.b32 $0, [$1];", flag) == 0:
            pass
    elif how == "volatile" or how == "fenced":
        while tl.load(flag, volatile=True) == 0:
            pass
        if how == "fenced":
            asm(FENCE, flag)
    elif how != "none":
        while tl.atomic_add(flag, 0, sem=how) == 0:
            pass


@triton.jit
def relay(data, flags, out, steps: tl.constexpr, how: tl.constexpr, read: tl.constexpr):
    """Block 0 stores the data, each block signals the next, and the last reads it."""
    me, i = tl.program_id(0), tl.arange(0, 128)
    if me == 0:
        tl.store(data + i, 1)
    else:
        wait(flags + me - 1, how)
    if me < tl.num_programs(0) - 1:
        signal(flags + me, steps)
    elif read == "volatile":
        tl.store(out + i, tl.load(data + i, volatile=True))
    else:
        tl.store(out + i, tl.load(data + i, cache_modifier=read))


FENCE = tl.constexpr("fence.acq_rel.gpu; mov.u32 $0, 0;")
RELEASE = ("barrier", "release")


@pytest.mark.parametrize(
    ("steps", "how", "read", "blocks"),
    [
        (RELEASE, "acquire", "", 4),
        (("barrier", "cas"), "acq_rel", "", 4),
        (("barrier", "st.release.gpu.global.b32 [$1], 1; mov.u32 $0, 0;"), "asm", "", 3),
        ((FENCE.value, "barrier", "relaxed"), "fenced", "", 3),
        (("barrier", "membar.gl; mov.u32 $0, 0;", "store"), "acquire", "", 2),
        (("sum", "release"), "acquire", "", 2),  # a sum over several warps has a barrier of its own
        (RELEASE, "volatile", "volatile", 2),
        (RELEASE, "relaxed", ".cg", 2),
    ],
)
def test_data_that_was_released_and_acquired_is_no_race(steps, how, read, blocks):
    found, outs = races(relay, blocks, steps, how, read)
    assert not found and all(out[:128].all() for out in outs)


@pytest.mark.parametrize(
    ("steps", "how", "read", "advice"),
    [
        (RELEASE, "none", "", "wait"),
        (RELEASE, "relaxed", "", r'atomic_add\(flag, 0, sem=how\).* needs sem="acquire"'),
        (RELEASE, "volatile", "", 'needs sem="acquire"'),
        (("barrier", "relaxed"), "acquire", "", 'sem="release"'),
        (("barrier", "relaxed"), "acquire", "volatile", 'sem="release"'),
        (("barrier", "acquire"), "acquire", "", 'sem="release"'),
        (("barrier", "cta"), "acquire", "", 'sem="release"'),
        (("barrier", "masked", "store"), "acquire", "", 'sem="release"'),
        (("barrier", "fence.proxy.async; mov.u32 $0, 0;", "store"), "acquire", "", 'sem="release"'),
        ((FENCE.value, "relaxed"), "acquire", "", r"call tl.debug_barrier\(\) before it"),
    ],
)
def test_a_missing_link_is_a_race_on_every_seed_and_names_both_lines(steps, how, read, advice):
    found, _ = races(relay, 2, steps, how, read)
    assert len(found) == len(SEEDS)
    for message in found:
        assert re.search(r"test_races.py:\d+ `.*tl.load\(data.* test_races.py:\d+ `tl.store\(data", message)
        assert re.search(advice, message)


@pytest.mark.parametrize("how", ["plain", ".cg"])
def test_a_poll_on_a_plain_load_is_a_race(how):
    found, _ = races(relay, 2, RELEASE, how, "")
    assert len(found) == len(SEEDS) and all("may do a plain load only once" in message for message in found)


@pytest.mark.parametrize("warps", [1, 4])
def test_a_release_needs_a_barrier_unless_triton_adds_one_or_there_is_one_warp(warps):
    found, _ = races(relay, 2, ("release",), "acquire", "", num_warps=warps)
    assert len(found) == (0 if ADDS_THE_BARRIER or warps == 1 else len(SEEDS))
    assert all("call tl.debug_barrier() before it" in message for message in found)


@triton.jit
def one_thread_each(data, flags, out, width: tl.constexpr):
    i = tl.arange(0, width) if width > 1 else 0
    if tl.program_id(0) == 0:
        tl.store(data + i, 7)
        tl.atomic_xchg(flags + i, 1, sem="release")
    else:
        while tl.min(tl.atomic_add(flags + i + tl.zeros([width], tl.int32), 0, sem="acquire")) == 0:
            pass
        tl.store(out + i, tl.load(data + i))


@pytest.mark.parametrize("width", [1, 128])
def test_a_thread_releases_its_own_store_without_a_barrier(width):
    found, outs = races(one_thread_each, 2, width)
    assert not found and all((out[:width] == 7).all() for out in outs)


@triton.jit
def pass_along(data, flags, out, busy: tl.constexpr):
    """Each block polls its own word, reads it again, and fills the next. A busy wait never looks idle."""
    me, spins = tl.program_id(0), 0
    while tl.load(out + me, volatile=True) == 0 and me > 0:
        spins += 1
        if busy:
            tl.store(flags + me, spins)
    tl.store(out + me + 1, tl.load(out + me, volatile=True) + 1)


@pytest.mark.parametrize("busy", [False, True])
def test_polling_the_data_itself_is_no_race(busy):
    found, outs = races(pass_along, 7, busy)
    assert not found and all(out[:8].tolist() == list(range(8)) for out in outs)


@triton.jit
def same_values(data, flags, out, differ: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(data + i, i + differ * tl.program_id(0))
    tl.debug_barrier()
    tl.store(out + 8 * tl.program_id(0) + i, tl.load(data + i))


def test_blocks_may_each_store_the_same_values_and_read_them_back():
    assert not races(same_values, 4, 0)[0]
    assert len(races(same_values, 4, 1)[0]) == len(SEEDS)


@triton.jit
def halves(data, flags, out, reads: tl.constexpr):
    """Block 0 writes the upper half of word 1, and block 1 reads a whole word."""
    if tl.program_id(0) == 0:
        tl.store(data.to(tl.pointer_type(tl.int16)) + 3, 5)
    else:
        tl.store(out, tl.load(data + reads))


def test_only_the_same_bytes_race_whatever_their_type():
    assert [len(races(halves, 2, word)[0]) for word in range(3)] == [0, len(SEEDS), 0]


@triton.jit
def last_one_sums(data, flags, out, sem: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(data + 8 * tl.program_id(0) + i, 1)
    tl.debug_barrier()
    if tl.atomic_add(flags, 1, sem=sem) == 7:
        tl.store(out, tl.sum(tl.load(data + tl.arange(0, 64))))


def test_a_counter_carries_every_release_to_the_last_block():
    assert all(out[0] == 64 for out in races(last_one_sums, 8, "acq_rel")[1])
    assert [len(races(last_one_sums, 8, sem)[0]) for sem in ("acq_rel", "release")] == [0, len(SEEDS)]


@triton.jit
def reuse(data, flags, out, waits: tl.constexpr):
    """Block 1 reads, and block 0 overwrites. Any signal is enough to keep a write after a read."""
    if tl.program_id(0) == 1:
        tl.store(out, tl.load(data))
        tl.atomic_xchg(flags, 1, sem="relaxed")
    else:
        wait(flags, "volatile" if waits else "none")
        tl.store(data, 1)


def test_a_write_must_wait_for_an_earlier_read():
    assert [len(races(reuse, 2, waits)[0]) for waits in (True, False)] == [0, len(SEEDS)]


@triton.jit
def run_steps(steps, n, words, sums):
    i = tl.arange(0, 4)
    for step in range(n):
        kind, at = tl.load(steps + 2 * step), tl.load(steps + 2 * step + 1)
        if kind == 0:
            tl.store(words + at + i, step + 1)
        elif kind == 1:
            tl.store(words.to(tl.pointer_type(tl.int8)) + at + 3 * i, step + 1)
        elif kind == 2:
            tl.atomic_add(words + at + i, 1, sem="relaxed")
        else:
            tl.store(sums + step, tl.sum(tl.load(words + at + i)))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=2, max_size=30))
def test_a_block_sees_its_own_stores_in_order(steps):
    words, sums = zeros(16), zeros(len(steps))
    for step, (kind, at) in enumerate(steps):
        if kind == 0:
            words[at : at + 4] = step + 1
        elif kind == 1:
            words.view(torch.int8)[at : at + 12 : 3] = step + 1
        elif kind == 2:
            words[at : at + 4] += 1
        else:
            sums[step] = words[at : at + 4].sum().int()
    with emulate(len(steps)):
        for _ in range(4):
            got = zeros(16), zeros(len(steps))
            run_steps[(1,)](torch.tensor(steps), len(steps), *got)
            assert torch.equal(got[0], words) and torch.equal(got[1], sums)


@triton.jit
def shift_in_place(data, flags, out):
    i = 8 * tl.program_id(0) + tl.arange(0, 8)
    tl.store(data + i, tl.load(data + i) + tl.load(data + i + 1) + 1)


def test_a_block_that_loads_before_it_writes_does_not_hide_its_neighbours_load():
    assert len(races(shift_in_place, 2)[0]) == len(SEEDS)


def test_tritons_own_barrier_is_found_in_the_cached_code_of_a_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert not races(relay, 2, ("sum", "release"), "acquire", "")[0]
    copy = import_file("renamed", Path(shutil.copy(__file__, tmp_path / "renamed.py")))
    assert not races(copy.relay, 2, ("sum", "release"), "acquire", "")[0]


def test_a_helpers_line_keeps_its_file_though_the_code_lists_that_file_first(tmp_path, monkeypatch):
    from grader.emulator.drivers.triton_driver import _sources

    kernels = import_file("renamed", Path(shutil.copy(__file__, tmp_path / "renamed.py")))
    (tmp_path / "helper.py").write_text("HELPS = True\n")
    monkeypatch.setitem(sys.modules, "helper", import_file("helper", tmp_path / "helper.py"))
    sources = _sources(kernels.relay, '.file 1 "/gone/helper.py"\n.file 2 "/gone/first_name.py"')
    named = sources.brief((("/gone/helper.py", 1), ("/gone/first_name.py", 9)))
    assert named == "helper.py:1 `HELPS = True` (from renamed.py:9)"
