"""A block for each row of rows_task.py. An H100 holds 264 of them. Tests put faults in at the comments."""

import torch
import triton
import triton.language as tl


@triton.jit
def dot_rows(w, x, out, count, d):
    row, at = tl.program_id(0), tl.arange(0, 64)
    total = tl.zeros((64,), tl.float32)
    for start in range(0, d, 64):
        total += tl.load(w + row * d + start + at) * tl.load(x + start + at)
    tl.store(out + row, tl.sum(total))
    # in the kernel


def build(weights, kv_cache, cfg, max_seq_len):
    w = weights["w"]
    # in the build
    return w


def step(w, x):
    out = torch.empty(len(w), device="cuda")
    count = torch.tensor([0] * len(w), dtype=torch.int32).cuda()
    dot_rows[(len(w),)](w, x, out, count, len(x), num_warps=32)
    return out
