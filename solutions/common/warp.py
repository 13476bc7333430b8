"""Gluon for warps that each go their own way: PTX instructions as functions of scalars.

A scalar is a register in every thread, so one that comes from `thread()` differs from lane to lane, as in CUDA C++.
That holds while a kernel uses no tensor, since the compiler then adds no barrier and no shuffle of its own. Every
branch and loop must go the same way in all of a warp's lanes; what only some lanes should do takes a `when`.

A *piece* is 16 bytes: a tuple of four words. Addresses in shared memory are integers.
"""

# Triton 3.6 has no starred expressions.
# ruff: noqa: RUF005

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.target_info import cuda_capability_geq

SPIN_LIMIT = gl.constexpr(1 << 24)  # some seconds
WORDS = gl.constexpr((gl.int32,) * 4)
FLOATS = gl.constexpr((gl.float32,) * 4)
TWO_FLOATS = gl.constexpr((gl.float32,) * 2)


@gluon.jit
def _compute(text: gl.constexpr, kinds: gl.constexpr, operands: gl.tuple, result: gl.constexpr) -> gl.tensor:
    return gl.inline_asm_elementwise(text, kinds, operands, result.value, is_pure=True, pack=1)


@gluon.jit
def _ask(text: gl.constexpr, kinds: gl.constexpr, operands: gl.tuple, result: gl.constexpr) -> gl.tensor:
    return gl.inline_asm_elementwise(text, kinds, operands, result.value, is_pure=False, pack=1)


@gluon.jit
def _do(text: gl.constexpr, kinds: gl.constexpr, operands: gl.tuple, when: gl.tensor) -> None:
    """An instruction with no result. Its operands are numbered from $2."""
    _ask("@$1 " + text, "=r,b," + kinds, (gl.to_tensor(when),) + operands, gl.int32)


# Lanes


@gluon.jit
def thread() -> gl.tensor:
    return _compute("mov.u32 $0, %tid.x;", "=r", (), gl.int32)


@gluon.jit
def lane() -> gl.tensor:
    return thread() & 31


@gluon.jit
def opaque(value: gl.tensor) -> gl.tensor:
    """The same word, with its origin hidden. Else LLVM may copy a loop for each side of a choice between lanes."""
    return _compute("mov.b32 $0, $1;", "=r,r", (value,), gl.int32)


@gluon.jit
def from_lane(value: gl.tensor, source: gl.tensor) -> gl.tensor:
    return _ask("shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=r,r,r", (value, gl.to_tensor(source)), value.dtype)


@gluon.jit
def number() -> gl.tensor:
    """This warp's. The shuffle shows the compiler that all the lanes have the same, so branch on this."""
    return from_lane(thread() >> 5, 0)


@gluon.jit
def sum_over(value: gl.tensor, LANES: gl.constexpr) -> gl.tensor:
    """Among each LANES neighbouring lanes, a power of two."""
    for bit in gl.static_range(5):
        if 1 << bit < LANES:
            value += from_lane(value, lane() ^ (1 << bit))
    return value


@gluon.jit
def max_over(value: gl.tensor, LANES: gl.constexpr) -> gl.tensor:
    for bit in gl.static_range(5):
        if 1 << bit < LANES:
            value = gl.maximum(value, from_lane(value, lane() ^ (1 << bit)))
    return value


@gluon.jit
def highest(value: gl.tensor) -> gl.tensor:
    return _ask("redux.sync.max.s32 $0, $1, -1;", "=r,r", (value,), gl.int32)


@gluon.jit
def total(value: gl.tensor) -> gl.tensor:
    return _ask("redux.sync.add.s32 $0, $1, -1;", "=r,r", (value,), gl.int32)


@gluon.jit
def lanes_where(condition: gl.tensor) -> gl.tensor:
    """A bit for each lane."""
    return _ask("vote.sync.ballot.b32 $0, $1, -1;", "=r,b", (condition,), gl.int32)


@gluon.jit
def lowest_bit(bits: gl.tensor) -> gl.tensor:
    """Its place, or -1 if none is set."""
    return _compute("bfind.u32 $0, $1;", "=r,r", (bits & -bits,), gl.int32)


@gluon.jit
def bit_count(bits: gl.tensor) -> gl.tensor:
    return _compute("popc.b32 $0, $1;", "=r,r", (bits,), gl.int32)


@gluon.jit
def sync_warp() -> None:
    _ask("bar.warp.sync -1;", "=r", (), gl.int32)


@gluon.jit
def sync_block() -> None:
    _ask("bar.sync 0;", "=r", (), gl.int32)


@gluon.jit
def sync_first(THREADS: gl.constexpr) -> None:
    """A barrier for only the first warps of the block."""
    _ask("bar.sync 1, $1;", "=r,n", (gl.to_tensor(THREADS),), gl.int32)


@gluon.jit
def fence_before_copies() -> None:
    """Order this thread's use of shared memory before the bulk copies that follow the next `sync_block`."""
    if cuda_capability_geq(9):
        _ask("fence.proxy.async.shared::cta;", "=r", (), gl.int32)


@gluon.jit
def sleep(nanoseconds: gl.tensor) -> None:
    if nanoseconds > 0:
        _do("nanosleep.u32 $2;", "r", (gl.to_tensor(nanoseconds),), True)


@gluon.jit
def spin(turns: gl.tensor) -> gl.tensor:
    """Count one more turn of a wait. One that never ends is a bug, and stops the launch with an error."""
    _do("trap;", "r", (turns,), turns > SPIN_LIMIT)
    return turns + 1


# Shared memory


@gluon.jit
def claim_shared(KIB: gl.constexpr) -> gl.tensor:
    """The address of the kernel's only allocation. The store keeps the compiler from dropping it."""
    memory = gl.allocate_shared_memory(gl.int32, [KIB, 256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    memory.index(0).store(gl.full([256], 0, gl.int32, gl.BlockedLayout([1], [32], [gl.num_warps()], [0])))
    return shared_memory()


@gluon.jit
def shared_memory() -> gl.tensor:
    """What `claim_shared` has returned."""
    return _compute("mov.u32 $0, global_smem;", "=r", (), gl.int32)


@gluon.jit
def read(address: gl.tensor) -> gl.tensor:
    return _ask("ld.volatile.shared.b32 $0, [$1];", "=r,r", (address,), gl.int32)


@gluon.jit
def write(address: gl.tensor, word: gl.tensor, when: gl.tensor) -> None:
    _do("st.volatile.shared.b32 [$2], $3;", "r,r", (address, gl.to_tensor(word)), when)


@gluon.jit
def read_piece(address: gl.tensor) -> gl.tuple:
    return _ask("ld.volatile.shared.v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,r", (address,), WORDS)


@gluon.jit
def reread_piece(piece: gl.tuple, address: gl.tensor, when: gl.tensor) -> gl.tuple:
    """The lanes that don't ask keep `piece`."""
    text: gl.constexpr = "@$9 ld.volatile.shared.v4.b32 {$0, $1, $2, $3}, [$8];"
    return _ask(text, "=r,=r,=r,=r,0,1,2,3,r,b", piece + (address, when), WORDS)


@gluon.jit
def read_floats(address: gl.tensor) -> gl.tuple:
    return _ask("ld.volatile.shared.v4.f32 {$0, $1, $2, $3}, [$4];", "=f,=f,=f,=f,r", (address,), FLOATS)


@gluon.jit
def read_pair(address: gl.tensor) -> gl.tuple:
    return _ask("ld.volatile.shared.v2.f32 {$0, $1}, [$2];", "=f,=f,r", (address,), TWO_FLOATS)


@gluon.jit
def write_piece(address: gl.tensor, piece: gl.tuple, when: gl.tensor = True) -> None:
    _do("st.volatile.shared.v4.b32 [$2], {$3, $4, $5, $6};", "r,r,r,r,r", (address,) + piece, when)


@gluon.jit
def write_pair(address: gl.tensor, pair: gl.tuple, when: gl.tensor) -> None:
    _do("st.volatile.shared.v2.b32 [$2], {$3, $4};", "r,r,r", (address,) + pair, when)


@gluon.jit
def combine(OPERATION: gl.constexpr, address: gl.tensor, word: gl.tensor, when: gl.tensor) -> None:
    """An atomic such as "add.s32", with no result."""
    _do("red.shared." + OPERATION + " [$2], $3;", "r,r", (address, gl.to_tensor(word)), when)


@gluon.jit
def exchange(address: gl.tensor, word: gl.tensor, when: gl.tensor) -> gl.tensor:
    return _ask("@$3 atom.shared.exch.b32 $0, [$1], $2;", "=r,r,r,b", (address, word, when), gl.int32)


@gluon.jit
def take_ticket(counter: gl.tensor) -> gl.tensor:
    """The next number, once for the whole warp."""
    ticket = _ask("@$2 atom.shared.add.s32 $0, [$1], 1;", "=r,r,b", (counter, lane() == 0), gl.int32)
    return from_lane(ticket, 0)


# Signals are mbarriers of 8 bytes. A warp that waits for one sleeps, and leaves shared memory to the others.


@gluon.jit
def make_signal(signal: gl.tensor, when: gl.tensor, GIVERS: gl.constexpr = 1) -> None:
    _do("mbarrier.init.shared.b64 [$2], $3;", "r,r", (signal, gl.to_tensor(GIVERS)), when)


@gluon.jit
def give_signal(signal: gl.tensor) -> None:
    sync_warp()
    _do("mbarrier.arrive.shared.b64 _, [$2];", "r", (signal,), lane() == 0)


@gluon.jit
def _has_come(signal: gl.tensor, parity: gl.tensor) -> gl.tensor:
    """Wait a while. `parity` is 0 for the first time that a signal is given, 1 for the second, and so on in turn."""
    WAIT: gl.constexpr = "try_wait" if cuda_capability_geq(9) else "test_wait"
    text: gl.constexpr = (
        "{.reg .pred p; mbarrier." + WAIT + ".parity.shared.b64 p, [$1], $2; selp.b32 $0, 1, 0, p;}"
    )
    return _ask(text, "=r,r,r", (signal, gl.to_tensor(parity)), gl.int32) != 0


@gluon.jit
def wait_for_signal(signal: gl.tensor, parity: gl.tensor) -> None:
    turns = 0
    while not _has_come(signal, parity):
        turns = spin(turns)


# Global memory


@gluon.jit
def copy_in(target: gl.tensor, sources: gl.tuple, SIZE: gl.constexpr, signal: gl.tensor) -> None:
    """Start copying SIZE bytes to shared memory, an equal part from each source. The signal says when all are there.

    L2 gives these bytes up first, and so keeps the mailboxes.
    """
    PART: gl.constexpr = SIZE // len(sources)
    if cuda_capability_geq(9):
        first = lane() == 0
        policy = _compute("createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", "=l", (), gl.int64)
        _do("mbarrier.arrive.expect_tx.shared.b64 _, [$2], $3;", "r,r", (signal, gl.to_tensor(SIZE)), first)
        for k in gl.static_range(len(sources)):
            _do(
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                " [$2], [$3], $4, [$5], $6;",
                "r,l,r,r,l",
                (target + k * PART, sources[k], gl.to_tensor(PART), signal, policy),
                first,
            )
    else:  # these cards have no bulk copies
        for k in gl.static_range(len(sources)):
            for start in range(0, PART, 512):
                at = start + 16 * lane()
                operands = target + k * PART + at, sources[k].to(gl.int64) + at
                _do("cp.async.cg.shared.global [$2], [$3], 16;", "r,l", operands, at < PART)
        _do("cp.async.mbarrier.arrive.shared.b64 [$2];", "r", (signal,), True)
        give_signal(signal)


@gluon.jit
def touch(source: gl.tensor, when: gl.tensor) -> None:
    _do("prefetch.global.L2 [$2];", "l", (source,), when)


@gluon.jit
def load_constant_piece(source: gl.tensor) -> gl.tuple:
    return _ask("ld.global.nc.v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,l", (source,), WORDS)


@gluon.jit
def load_constant_floats(source: gl.tensor) -> gl.tuple:
    return _ask("ld.global.nc.v4.f32 {$0, $1, $2, $3}, [$4];", "=f,=f,=f,=f,l", (source,), FLOATS)


@gluon.jit
def load_piece(source: gl.tensor, when: gl.tensor) -> gl.tuple:
    """Zeros in the lanes that don't ask."""
    text: gl.constexpr = "@$9 ld.global.cg.v4.b32 {$0, $1, $2, $3}, [$8];"
    return _ask(text, "=r,=r,=r,=r,0,1,2,3,l,b", (gl.to_tensor(0),) * 4 + (source, gl.to_tensor(when)), WORDS)


@gluon.jit
def reload_piece(piece: gl.tuple, source: gl.tensor, when: gl.tensor) -> gl.tuple:
    """What other SMs have stored by now, in the lanes that ask. The others keep `piece`.

    It finds all of a `store_piece` or none of it. PTX promises that only for its 128-bit type, which is this same
    machine instruction, but with which ptxas waits for each load before it starts the next.
    """
    text: gl.constexpr = "@$9 ld.relaxed.gpu.global.v4.b32 {$0, $1, $2, $3}, [$8];"
    return _ask(text, "=r,=r,=r,=r,0,1,2,3,l,b", piece + (source, when), WORDS)


@gluon.jit
def store(target: gl.tensor, word: gl.tensor, when: gl.tensor) -> None:
    _do("st.relaxed.gpu.global.b32 [$2], $3;", "l,r", (target, gl.to_tensor(word)), when)


@gluon.jit
def store_piece(target: gl.tensor, piece: gl.tuple, when: gl.tensor) -> None:
    _do("st.relaxed.gpu.global.v4.b32 [$2], {$3, $4, $5, $6};", "l,r,r,r,r", (target,) + piece, when)


@gluon.jit
def add_and_release(counter: gl.tensor, when: gl.tensor) -> None:
    _do("red.release.gpu.global.add.s32 [$2], 1;", "l", (counter,), when)


@gluon.jit
def acquire(counter: gl.tensor) -> gl.tensor:
    return _ask("ld.acquire.gpu.global.b32 $0, [$1];", "=r,l", (counter,), gl.int32)


# Arithmetic


@gluon.jit
def to_word(low: gl.tensor, high: gl.tensor) -> gl.tensor:
    """Two floats, rounded to bf16. A NaN becomes 0x7FFF."""
    return _compute("cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", (low, high), gl.int32)


@gluon.jit
def as_float(word: gl.tensor) -> gl.tensor:
    return word.to(gl.float32, bitcast=True)


@gluon.jit
def as_word(value: gl.tensor) -> gl.tensor:
    return value.to(gl.int32, bitcast=True)


@gluon.jit
def exp2(x: gl.tensor) -> gl.tensor:
    return _compute("ex2.approx.ftz.f32 $0, $1;", "=f,f", (x,), gl.float32)


@gluon.jit
def log2(x: gl.tensor) -> gl.tensor:
    return _compute("lg2.approx.ftz.f32 $0, $1;", "=f,f", (x,), gl.float32)


@gluon.jit
def reciprocal(x: gl.tensor) -> gl.tensor:
    return _compute("rcp.approx.ftz.f32 $0, $1;", "=f,f", (x,), gl.float32)


@gluon.jit
def sigmoid(x: gl.tensor) -> gl.tensor:
    text: gl.constexpr = "ex2.approx.ftz.f32 $0, $1; add.f32 $0, $0, 0f3F800000; rcp.approx.ftz.f32 $0, $0;"
    return _compute(text, "=f,f", (x * -1.4426950408889634,), gl.float32)


@gluon.jit
def multiply_add(a: gl.tuple, b: gl.tuple, sums: gl.tuple) -> gl.tuple:
    """The tensor cores' 16 × 16 by 16 × 8 product of bf16 numbers, added to fp32 sums."""
    return _ask(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
        "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f",
        a + b + sums,
        FLOATS,
    )


@gluon.jit
def multiply_eight(a: gl.tensor, b: gl.tensor) -> gl.tuple:
    """The product of two 8 × 8 matrices of bf16. Lane 4g + t has two numbers of row g, or for `b` of column g."""
    sums = _ask(
        "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {$0, $1, $2, $3}, {$4, $5}, {$6}, {$7, $7, $7, $7};",
        "=f,=f,=f,=f,r,r,r,f",
        (a, gl.to_tensor(0), b, gl.to_tensor(0.0)),
        FLOATS,
    )
    return sums[0], sums[1]


@gluon.jit
def transposed(matrix: gl.tensor) -> gl.tensor:
    """Of such a matrix."""
    return _ask("movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r", (matrix,), gl.int32)
