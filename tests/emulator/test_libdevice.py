"""CUDA's math library, against the symbols that Triton emits and against other implementations."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from triton.language.extra.cuda import libdevice

from grader.emulator.libdevice import libdevice_function

f32, f64, i32, i64 = np.float32, np.float64, np.int32, np.int64
SOURCE = "".join(Path(libdevice.__file__).read_text().split())


def call(name, *args):
    return libdevice_function(f"__nv_{name}")(*args)


@pytest.mark.triton
def test_every_symbol_that_triton_emits_takes_scalars_and_arrays():
    signatures = re.findall(r'\(((?:core\.dtype\("\w+"\),?)+)\):\("(\w+)"', SOURCE)
    assert {symbol for _, symbol in signatures} == set(re.findall(r"__nv_\w+", SOURCE))
    assert {symbol for _, symbol in signatures if not libdevice_function(symbol)} == {"__nv_rcp64h"}
    for operands, symbol in signatures:
        types = [name.replace("fp", "float").removeprefix("u") for name in re.findall(r'"(\w+)"', operands)]
        if function := libdevice_function(symbol):
            of_scalars = function(*(np.dtype(name).type(1.5) for name in types))
            of_arrays = function(*(np.full((2, 3), 1.5).astype(name) for name in types))
            assert (np.shape(of_scalars), of_arrays.shape) == ((), (2, 3)), symbol
            np.testing.assert_allclose(of_arrays.astype(float), float(of_scalars), 1e-6, err_msg=symbol)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("umulhi", (i32(-2), i32(3)), i32(2)),
        ("mulhi", (i32(-2), i32(3)), i32(-1)),
        ("umul64hi", (i64(-1), i64(9)), i64(8)),
        ("mul24", (i32(0x1FFFFFF), i32(3)), i32(-3)),
        ("umul24", (i32(0x1FFFFFF), i32(3)), i32(0x2FFFFFD)),
        ("urhadd", (i32(-1), i32(0)), i32(-(2**31))),
        ("usad", (i32(-1), i32(1), i32(5)), i32(3)),
        ("byte_perm", (i32(0x33221100), i32(0x77665584), i32(0x1C70)), i32(0x11847700)),
        ("brevll", (i64(1),), i64(-(2**63))),
        ("clz", (i32(0),), i32(32)),
        ("ffsll", (i64(-(2**63)),), i32(64)),
        ("uint2float_rz", (i32(-1),), f32(2**32 - 256)),
        ("ull2double_rd", (i64(-1),), f64(2**64 - 2048)),
        ("float2uint_ru", (f32(1e20),), i32(-1)),
        ("float2int_rd", (f32(-0.5),), i32(-1)),
        ("float2int_rn", (f32("nan"),), i32(0)),
        ("double2float_ru", (f64(1 + 2**-40),), f32(1 + 2**-23)),
        ("double2hiint", (f64(-2),), i32(-(2**30))),
        ("hiloint2double", (i32(0x3FF00000), i32(-1)), f64(1 + 2**-20 - 2**-52)),
        ("fadd_rd", (f32(1), f32(-1e-30)), f32(1 - 2**-24)),
        ("dmul_rz", (f64(1e300), f64(1e300)), np.finfo(f64).max),
        ("dsqrt_rd", (f64(2),), np.nextafter(math.sqrt(2), 0)),
        ("fma", (f64(1 + 2**-30), f64(1 - 2**-30), f64(-1)), f64(-(2**-60))),
        ("roundf", (f32(0.49999997),), f32(0)),
        ("llround", (f64(-2.5),), i64(-3)),
        ("ilogbf", (f32(0),), i32(-(2**31))),
        ("ilogbf", (f32("inf"),), i32(2**31 - 1)),
        ("logb", (f64(-0.3),), f64(-2)),
        ("sinpif", (f32(1e6 + 1.5),), f32(-1)),
        ("cospi", (f64(2.5),), f64(0)),
        ("rnorm4df", (f32(2),) * 4, f32(0.25)),
        ("fast_powf", (f32(-2), f32(2)), f32("nan")),
    ],
)
def test_exact_results(name, args, expected):
    np.testing.assert_equal(call(name, *args).astype(expected.dtype), expected)


@pytest.mark.parametrize(
    ("name", "reference"),
    {
        "erf": torch.erf,
        "erfcinv": lambda x: torch.erfinv(1 - x),
        "normcdf": torch.special.ndtr,
        "normcdfinv": torch.special.ndtri,
        "lgamma": torch.lgamma,
        "tgamma": lambda x: torch.lgamma(x).exp(),
        "cyl_bessel_i1": torch.special.i1,
        "cospi": lambda x: torch.cos(torch.pi * x),
    }.items(),
)
def test_special_functions_agree_with_torch(name, reference):
    x = torch.linspace(0.01, 0.99, 20, dtype=torch.float64)
    np.testing.assert_allclose(call(name, x.numpy()), reference(x), 1e-9)
    np.testing.assert_allclose(call(name + "f", x.float().numpy()), reference(x), 1e-5)


def test_a_remainder_is_from_the_nearest_multiple():
    x = np.arange(-20, 20) / 2
    assert call("remainder", x, f64(-3)).tolist() == [math.remainder(each, -3) for each in x]
