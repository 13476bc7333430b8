"""Inline PTX, run against a device that is one array of bytes."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.ptx import Snippet

INF = float("inf")


class FakeDevice:
    def __init__(self, words=()):
        self.words = np.zeros(16, np.int32)
        self.words[: len(words)] = words
        self.events = []

    def load(self, addresses, dtype, order, scope):
        self.events.append(("load", len(addresses), order, scope))
        return self.words.view(dtype)[addresses // dtype.itemsize]

    def store(self, addresses, values, order, scope):
        self.events.append(("store", len(addresses), order, scope))
        self.words.view(values.dtype)[addresses // values.itemsize] = values

    def atomic(self, addresses, update, operands, order, scope):
        self.events.append(("atomic", len(addresses), order, scope))
        memory, old = self.words.view(operands[0].dtype), np.empty_like(operands[0])
        for lane, place in enumerate(addresses // memory.itemsize):
            old[lane] = memory[place]
            memory[place] = update(old[lane], *(operand[lane] for operand in operands))
        return old

    def fence(self, order, scope):
        self.events.append(("fence", order, scope))

    def barrier(self):
        self.events.append(("barrier",))

    def special(self, name):
        return {"smid": 3, "ntid.x": 128, "globaltimer": 5 << 32 | 9}[name]


def run(text, *args, to="i4", device=None):
    """One result, with a register of the right width for it and for each argument."""
    letters = {1: "c", 2: "h", 4: "r", 8: "l"}
    constraints = "=" + ",".join(letters[each.itemsize] for each in (np.dtype(to), *args))
    return Snippet(text, constraints, 1).run(args, [np.dtype(to)], device or FakeDevice())[0]


def pointers(*addresses):
    return np.array(addresses, np.int64)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("add.s32 $0, 0x7fffffff, 1", 0x80000000),
        ("add.sat.s32 $0, 0x7fffffff, 1", 0x7FFFFFFF),
        ("mul.hi.s32 $0, -2, 3", 0xFFFFFFFF),
        ("mul.hi.u32 $0, -2, 3", 2),
        (".reg .b64 w; mul.hi.u64 w, -1, 9; cvt.u32.u64 $0, w", 8),
        (".reg .b64 w; mad.wide.s32 w, -2, 3, 0x500000000; mov.b64 {_, $0}, w", 4),
        ("div.s32 $0, -7, 2", 2**32 - 3),
        ("min.u32 $0, -1, 4", 4),
        ("shr.s32 $0, -8, 100", 0xFFFFFFFF),
        ("shr.u32 $0, -8, 28", 15),
        ("shl.b32 $0, 1, 64", 0),
        ("shf.l.wrap.b32 $0, 0x12345678, 0x9abcdef0, 40", 0xBCDEF012),
        ("shf.r.clamp.b32 $0, 0x12345678, 0x9abcdef0, 40", 0x9ABCDEF0),
        ("lop3.b32 $0, 0x1234, 0x0f0f, 0x6400, (0xf0 & 0xcc) | 0xaa", 0x6604),
        ("prmt.b32 $0, 0x33221100, 0x77665584, 0xc471", 0xFF847711),
        ("bfe.s32 $0, 0xa0, 4, 4", 2**32 - 6),
        ("bfe.u32 $0, 0xa0, 4, 4", 10),
        ("bfe.s32 $0, -1, 4, 0", 0),
        ("bfi.b32 $0, 0xab, 0xffff, 4, 4", 0xFFBF),
        ("popc.b32 $0, -1", 32),
        ("clz.b32 $0, 0x100", 23),
        ("bfind.u32 $0, 0", 0xFFFFFFFF),
        ("brev.b32 $0, 6U", 0x60000000),
        ("dp4a.s32.u32 $0, 0xff02, 0xff03, 1000", 751),
        ("cvt.s32.s8 $0, 0x180", 2**32 - 128),
        ("cvt.sat.u8.s32 $0, -5", 0),
        ("cvt.sat.s8.u32 $0, -5", 127),
        ("cvt.rni.s32.f32 $0, 2.5", 2),
        ("cvt.rzi.s32.f32 $0, 1e20", 0x7FFFFFFF),
        ("cvt.rmi.u32.f32 $0, -1.5", 0),
        ("cvt.rzi.s32.f32 $0, 0f7FC00000", 0),
        ("cvt.rz.f32.u32 $0, -1", 0x4F7FFFFF),
        ("cvt.rn.f32.s64 $0, 0x4000004000000001", 0x5E800001),
        ("cvt.rna.tf32.f32 $0, 0f3F801000", 0x3F802000),
        ("cvt.rn.f16x2.f32 $0, 1.0, -2.0", 0x3C00C000),
        ("cvt.rn.relu.bf16x2.f32 $0, 1.0, -2.0", 0x3F800000),
        ("cvt.rz.f16.f32 $0, 1e9", 0x7BFF),
        ("cvt.rn.satfinite.e4m3x2.f32 $0, 1e9, 0f7FC00000", 0x7E7F),
        ("cvt.rn.satfinite.e2m1x2.f32 $0, -2.5, 100.0", 0xC7),
        ("cvt.rn.f16x2.e2m1x2 $0, 0xc7", 0xC0004600),
        ("cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, 3.0", 129),
        ("add.rm.f32 $0, 1.0, -1.0", 0x80000000),
        ("add.ftz.f32 $0, 0f00000001, 0f00000001", 0),
        ("add.sat.f32 $0, 1.0, 1.0", 0x3F800000),
        ("min.f32 $0, 0.0, -0.0", 0x80000000),
        ("max.f32 $0, 0f7FC00000, 1.0", 0x3F800000),
        ("max.NaN.f32 $0, 0f7FC00000, 1.0", 0x7FFFFFFF),
        ("max.xorsign.abs.f32 $0, -2.0, 1.0", 0xC0000000),
        ("copysign.f32 $0, -1.0, 2.0", 0xC0000000),
        ("div.approx.f32 $0, 1e38, 1e38", 0),
        (".reg .b32 a; mov.b32 a, 0x40003c00; fma.rn.f16x2 $0, a, a, a", 0x46004000),
        (".reg .pred p, q; setp.ltu.f32 p|q, 0f7FC00000, 1.0; @p mov.b32 $0, 1; @q mov.b32 $0, 2", 1),
        (".reg .pred p<2>; setp.ne.and.s32 p1, 1, 2, !p0; selp.b32 $0, 5, 6, p1", 5),
        ("{ .reg .b32 a; mov.b32 a, 1; { .reg .b32 a; mov.b32 a, 2; } mov.b32 $0, a; }", 1),
        (".reg .pred p; testp.notanumber.f32 p, 0f7FC00000; selp.b32 $0, 5, 6, p", 5),
        ("mov.u32 $0, %smid; // $0", 3),
        ("mov.u32 $0, %globaltimer_hi", 5),
        ("mov.u32 $0, %tid.x", 0),
        ("griddepcontrol.wait; // dummy $0", 0),
    ],
)
def test_an_instruction_gives_the_bits_that_ptx_defines(text, expected):
    assert run(text, to="u4").tolist() == [expected]


@pytest.mark.parametrize(
    ("name", "reference"),
    [("ex2", torch.exp2), ("lg2", torch.log2), ("rcp", torch.reciprocal)]
    + [(name, getattr(torch, name)) for name in ("tanh", "rsqrt", "sqrt", "sin", "cos")],
)
def test_approximate_functions(name, reference):
    x = torch.linspace(0, 9, 50)
    np.testing.assert_allclose(run(f"{name}.approx.f32 $0, $1;", x.numpy(), to="f4"), reference(x), 1e-6)


@pytest.mark.parametrize(("size", "mode"), list(itertools.product([4, 8], ["rn", "rz", "rm", "rp"])))
def test_arithmetic_is_rounded_once_in_the_direction_asked(size, mode):
    rng = np.random.default_rng(0)
    a, b, c = (rng.normal(size=(3, 100)) * 2.0 ** rng.integers(-40, 40, (3, 100))).astype(f"f{size}")
    exactly = {
        "add $1, $2": lambda a, b, c: a + b,
        "div $1, $2": lambda a, b, c: a / b,
        "fma $1, $2, $3": lambda a, b, c: a * b + c,
    }
    for text, function in exactly.items():
        results = run(text.replace(" ", f".{mode}.f{8 * size} $0, ", 1), a, b, c, to=f"f{size}")
        for result, *operands in zip(results, a, b, c, strict=True):
            exact = function(*(Fraction(float(each)) for each in operands))
            near = [Fraction(float(np.nextafter(result, to))) for to in (-INF, result, INF)]
            down, up = max(x for x in near if x <= exact), min(x for x in near if x >= exact)
            nearest = min(near[1], down, up, key=lambda x: abs(x - exact))
            assert near[1] == {"rn": nearest, "rm": down, "rp": up, "rz": min(down, up, key=abs)}[mode]


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)])
def test_fp8_converts_as_torch_does(name, dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    x = halves[~halves.isnan()].float()
    expected = x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    codes = run(f"cvt.rn.satfinite.{name}x2.f32 $0, 0.0, $1;", x.numpy(), to="u2")
    assert (codes == expected.view(torch.uint8).numpy()).all()
    assert (run(f"cvt.rn.f16x2.{name}x2 $0, $1;", codes, to="f2") == expected.half().numpy()).all()


def test_narrow_elements_share_a_register_in_a_pack():
    text = "{ .reg .b8 t<4>; mov.b32 {t0, t1, t2, t3}, $5; " + "".join(
        f"cvt.rn.f32.u8 ${i}, t{i}; add.f32 ${i}, ${i}, ${6 + i};" for i in range(4)
    )
    snippet = Snippet(text + "not.b32 $4, $5; }", "=f,=f,=f,=f,=r,r,f,f,f,f", 4)
    a, b = np.arange(8, dtype=np.uint8), np.arange(8, dtype=np.float32) / 8
    sums, inverses = snippet.run([a, b], [b.dtype, a.dtype], FakeDevice())
    assert sums.tolist() == (a + b).tolist()
    assert inverses.tolist() == (~a).tolist()


def test_a_tied_operand_is_the_value_of_lanes_that_a_guard_skips():
    device = FakeDevice([10, 11, 12])
    snippet = Snippet("@$2 ld.global.b32 $0, [$1 + 4];", "=r,l,b,0,~{memory}", 1)
    args = [pointers(0, 999, 4), np.array([True, False, True]), np.full(3, -1, np.int32)]
    assert snippet.run(args, [np.dtype("i4")], device)[0].tolist() == [11, -1, 12]
    assert (snippet.reads_memory, snippet.writes_memory, snippet.loops) == (True, False, False)


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("ld.global.nc.L1::no_allocate.L2::128B.u32 $0, [$1]", ("load", 1, "weak", "gpu")),
        ("ld.global.cg.u32 $0, [$1]", ("load", 1, "uncached", "gpu")),
        ("ld.volatile.global.u32 $0, [$1]", ("load", 1, "volatile", "sys")),
        ("ld.global.acquire.cta.L2::cache_hint.u32 $0, [$1], $1", ("load", 1, "acquire", "cta")),
        ("st.release.sys.global.v2.f32 [$1], {1.0, 2.0}", ("store", 2, "release", "sys")),
        ("red.global.add.u32 [$1], 1", ("atomic", 1, "relaxed", "gpu")),
        ("atom.global.sys.acq_rel.exch.b32 $0, [$1], 1", ("atomic", 1, "acq_rel", "sys")),
        ("fence.sc.cluster", ("fence", "acq_rel", "cluster")),
        ("fence.release.sys", ("fence", "release", "sys")),
        ("membar.gl", ("fence", "acq_rel", "gpu")),
        ("bar.sync 1, 128", ("barrier",)),
    ],
)
def test_the_device_is_told_the_order_and_the_scope(text, event):
    device = FakeDevice()
    run(text, pointers(0), device=device)
    assert device.events == [event]


def test_vectors_keep_their_order_and_signed_loads_extend():
    device = FakeDevice([1, 2, 3, 0xFE])
    text = ".reg .b32 a, b; ld.v2.b32 {a, b}, [$1]; st.v2.b32 [$1+16], {b, a}; ld.s8 $0, [$1+4];"
    assert run(text, pointers(0, 8), device=device).tolist() == [2, -2]
    assert device.words[4:8].tolist() == [2, 1, 0xFE, 3]


@pytest.mark.parametrize(
    ("update", "before", "after"),
    [
        ("min.s32 $0, [$1], -1", 5, -1),
        ("min.u32 $0, [$1], -1", 5, 5),
        ("inc.u32 $0, [$1], 5", 5, 0),
        ("dec.u32 $0, [$1], 7", 0, 7),
        ("cas.b32 $0, [$1], -5, 9", -5, 9),
        ("cas.b32 $0, [$1], 4, 9", 5, 5),
        ("add.f32 $0, [$1], 1.0", 0x3F800000, 0x40000000),
    ],
)
def test_an_atomic_returns_the_old_value(update, before, after):
    device = FakeDevice([before])
    assert run(f"atom.global.{update};", pointers(0), device=device).tolist() == [before]
    assert device.words[0] == after


def test_lanes_take_turns_at_a_lock_and_meet_at_a_barrier():
    text = """{ .reg .pred %p<1>; .reg .b32 %old;
        take: atom.acquire.gpu.cas.b32 %old, [$1], 0, 1; setp.eq.u32 %p0, %old, 0; @!%p0 bra take;
        ld.b32 %old, [$1+4]; add.s32 %old, %old, 1; st.b32 [$1+4], %old; st.release.gpu.b32 [$1], 0;
        bar.sync 0; ld.b32 $0, [$1+4]; }"""
    device = FakeDevice()
    assert run(text, pointers(0, 0, 0), device=device).tolist() == [3, 3, 3]
    assert device.events.count(("barrier",)) == 1
    assert Snippet(text, "=r,l", 1).loops


@pytest.mark.parametrize(("register", "count"), [("%tid.x", 1), ("%laneid", 4)])
def test_a_scalar_snippet_runs_on_the_threads_that_it_picks(register, count):
    device = FakeDevice()
    text = f".reg .pred p; .reg .u32 t; mov.u32 t, {register}; setp.eq.u32 p, t, 0; @p red.add.u32 [$1], 1;"
    assert len(run(text, pointers(0), device=device)) == 1
    assert device.words[0] == count
    with pytest.raises(Unsupported, match="which thread holds"):
        run(text, pointers(0, 4))


@pytest.mark.parametrize(
    "hint", ["@p cp.async.bulk.prefetch.L2.global [$1], 16;", "@!p bra end; prefetch.global.L2 [$1]; end:"]
)
def test_a_thread_number_may_guard_hints_in_any_snippet(hint):
    text = f".reg .pred p; .reg .u32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; {hint} mov.u32 $0, 7;"
    assert run(text, pointers(0, 4)).tolist() == [7, 7]


@pytest.mark.parametrize(
    "statement",
    [
        "shfl.sync.bfly.b32 $0, $0, 1, 31, -1",
        "ld.shared.u32 $0, [$1]",
        ".shared .b8 buffer[64]",
        "add.cc.u32 $0, $0, 1",
        "prmt.b32.f4e $0, $0, $0, 1",
        "max.f32 $0, $0, $0, $0",
        "cvt.rs.f16x2.f32 $0, $0, $0, $0",
        "mov.u32 $0, undeclared",
        "mov.u32 $0, $2",
        "mov.u32 $0, %lanemask_lt",
        "bar.sync 1, 64",
        "bar.arrive 1, 128",
        "bra elsewhere",
        "exit",
    ],
)
def test_anything_else_is_unsupported_and_named(statement):
    with pytest.raises(Unsupported) as error:
        run(f".reg .b32 a; nanosleep.u32 1; {statement};", pointers(0))
    assert f"`{statement}`" in str(error.value)


@pytest.mark.parametrize("barrier", ["@p bar.sync 0;", "@p bra end; bar.sync 0; end:"])
def test_a_barrier_that_some_lanes_skip_is_unsupported(barrier):
    with pytest.raises(Unsupported, match="only some lanes"):
        run(f".reg .pred p; setp.eq.u64 p, $1, 0; {barrier}", pointers(0, 4))


@pytest.mark.parametrize(
    ("text", "fault"), [("trap;", "ran a trap"), ("ld.v2.b32 {$0, _}, [$1];", "multiple of 8")]
)
def test_faults(text, fault):
    with pytest.raises(KernelFault, match=fault):
        run(text, pointers(4))
