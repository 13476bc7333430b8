"""For rows_task.py on the simulated GPU. There Triton's own launcher looks its kernels up in the cache."""

import sys
from functools import partial
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from tests.support.simulated_gpu import stream

IS_DRY_RUN = torch.cuda.is_available() and torch.cuda.get_device_name() == "Simulated GPU"
LOOKS_UP = True
CONFIGS = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
# at the import


@triton.autotune(CONFIGS, key=[])
@triton.jit
def copy(x, out, d, SMS: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.load(x + at, at < d) + SMS)


def build(weights, kv_cache, cfg, max_seq_len):
    if LOOKS_UP and not IS_DRY_RUN:
        # All that Triton asks a driver before it loads a kernel. The card is an L40S, which the emulator doesn't know.
        driver = SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 89, 32),
        )
        triton.runtime.driver.set_active(driver)
        triton.knobs.compilation.listener = lambda cache_hit, **_: print(
            "cached:", cache_hit, file=sys.stderr
        )
        x = torch.empty(cfg["d"])
        copy.warmup(x, x, len(x), SMS=142, grid=(1,))
    # in the build
    return weights["w"].float(), weights["w"].new_empty(cfg["rows"], dtype=torch.float32)


def step(handle, x):
    w, out = handle
    if IS_DRY_RUN:
        copy[(1,)](
            x, torch.empty_like(x), len(x), SMS=torch.cuda.get_device_properties().multi_processor_count
        )
    else:
        stream.queue(partial(torch.mv, w, x, out=out))
    return out
