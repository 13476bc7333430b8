"""What the emulator can't show: the interpreters under a real GPU's memory model."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.grading import ROOT
from tests.support.interpreters import NAMES

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("name", [*NAMES, "gluon_rows"])]
HEADER = "from tests.support.interpreters import Bench; from tests.support.programs import HARD\n"


def run(code, under=(), **environment):
    """In a process of its own: a CUDA context left in this one would take time slices from later grades."""
    command = [*under, sys.executable, "-c", HEADER + code]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_a_thousand_calls_hard_programs_and_odd_cfgs_are_right(name):
    code = f"""
bench = Bench({name!r}, 0, "full")
mistakes = [bench.mistake() for _ in range(1000)] + [bench.mistake(harden) for harden in HARD.values()]
for cfg in [dict(d=1, n_instr=1, n_bank=1, window=1), dict(d=97, n_instr=1500, window=700), dict(d=3000, n_bank=2),
            dict(d=256, n_instr=1, n_bank=1), dict(d=768, n_instr=333, n_bank=256, window=333)]:
    bench = Bench({name!r}, 1, **cfg)
    mistakes += [bench.mistake() for _ in range(3)]
print(set(mistakes))
"""
    assert run(code) == "{None}\n"


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_memcheck_is_clean(name):
    code = f"""
for cfg in [dict(d=1024), dict(d=97)]:
    bench = Bench({name!r}, 0, **cfg)
    assert [bench.mistake() for _ in range(2)] == [None, None]
"""
    # Without torch's pool each tensor is an allocation of its own, so a small overrun is seen.
    output = run(code, ["compute-sanitizer", "--error-exitcode", "1"], PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert "ERROR SUMMARY: 0 errors" in output
