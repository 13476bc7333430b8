"""Each block squares one tile, and block 0 adds them up without waiting for the others. Its reads are atomic."""

import torch
import triton
import triton.language as tl

DEVICES = ("cuda", "emulator")


@triton.jit
def square_and_add(tiles, squares, total, N: tl.constexpr, AREA: tl.constexpr):
    block, places = tl.program_id(0), tl.arange(0, AREA)
    tile = tl.load(tiles + block * AREA + places).to(tl.float32)
    tl.store(squares + block * AREA + places, tile * tile)
    if block == 0:
        added = tl.zeros((AREA,), tl.float32)
        for other in range(N):
            added += tl.atomic_add(squares + other * AREA + places, 0.0, sem="relaxed")
        tl.store(total + places, added)


def build_summer(weights, kv_cache, cfg, max_seq_len):
    squares = torch.zeros(cfg["n_tiles"], cfg["side"], cfg["side"], device="cuda")
    return squares, torch.zeros_like(squares[0])


def sum_squares(handle, tiles):
    squares, total = handle
    square_and_add[(len(tiles),)](tiles, squares, total, len(tiles), total.numel())
    return total
