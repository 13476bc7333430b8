"""The whole MLP in one launch: a team of blocks takes a panel of tokens through all three stages.

Tokens are independent, so a block waits only for its own team, once after LayerNorm and once after the first
product. Teams of more than one are launched cooperatively, so all their members are resident and none can wait
for ever. Weights and buffers are padded to whole tiles, so the products need no masks.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from launcher import Launch, prepare_launch, sm_count
from sync import arrive, wait_until
from torch import Tensor

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 8
UP_TILE, DOWN_TILE = 256, 128  # columns, chosen so that 128 blocks get equal shares
UP_STAGES, DOWN_STAGES = 4, 5
PANEL = tl.constexpr(128)  # tokens
NORM_ROWS = tl.constexpr(16)
COUNTER_STRIDE = tl.constexpr(16)  # so that each team's counter has a cache line to itself

Handle = tuple[Launch, tuple[Tensor, ...], Tensor]


class Product(NamedTuple):
    """A panel's product, (PANEL, depth) @ (depth, width), and how it is cut."""

    width: int
    depth: int
    tile_width: int
    tile_depth: int
    stages: int


@triton.jit
def add_and_normalise(
    x: tl.tensor,
    residual: tl.tensor,
    norm: tl.tensor,
    normed: tl.tensor,
    first_row: tl.tensor,
    N_TOKENS: tl.constexpr,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    EPS: tl.constexpr,
) -> None:
    rows, columns = first_row + tl.arange(0, NORM_ROWS)[:, None], tl.arange(0, PADDED_D)[None, :]
    real = (rows < N_TOKENS) & (columns < D)
    gain, bias = tl.load(norm + columns), tl.load(norm + PADDED_D + columns)
    total = tl.load(x + rows * D + columns, real, 0.0).to(tl.float32)
    total += tl.load(residual + rows * D + columns, real, 0.0).to(tl.float32)
    centred = tl.where(columns < D, total - tl.sum(total, axis=1, keep_dims=True) / D, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, axis=1, keep_dims=True) / D + EPS)
    result = centred * scale * gain.to(tl.float32) + bias.to(tl.float32)
    tl.store(normed + rows * PADDED_D + columns, result.to(tl.bfloat16))


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    """The tanh approximation, as x / (1 + 2 ** y). Squaring an rsqrt takes fewer instructions than dividing."""
    root = tl.rsqrt(1.0 + tl.exp2(x * (-2.3022082 - 0.1029432 * x * x)))
    return x * root * root


@triton.jit
def load_operand(
    matrix: tl.tensor, row: tl.tensor, k: tl.tensor, ROWS: tl.constexpr, P: tl.constexpr
) -> tl.tensor:
    within = tl.arange(0, ROWS)[:, None] * P.depth + tl.arange(0, P.tile_depth)[None, :]
    return tl.load(matrix + (row * P.depth + k) + within)


@triton.jit
def project(
    source: tl.tensor,
    weight: tl.tensor,
    target: tl.tensor,
    row: tl.tensor,
    member: tl.tensor,
    TEAM: tl.constexpr,
    P: tl.constexpr,
    GELU: tl.constexpr,
) -> None:
    """This member's tiles of `source @ weight.T + bias`, for the panel at `row`. The bias follows the weight."""
    # Flattened, the loops load the next tile's first operands while this tile's GELU is computed.
    for column in tl.range(
        member * P.tile_width,
        P.width,
        TEAM * P.tile_width,
        flatten=GELU,
        num_stages=P.stages if GELU else 1,
    ):
        columns = column + tl.arange(0, P.tile_width)[None, :]
        total = tl.zeros((PANEL, P.tile_width), tl.float32)
        for k in tl.range(0, P.depth, P.tile_depth, num_stages=P.stages):
            a, b = load_operand(source, row, k, PANEL, P), load_operand(weight, column, k, P.tile_width, P)
            total = tl.dot(a, b.T, total)
        total += tl.load(weight + P.width * P.depth + columns).to(tl.float32)
        if GELU:
            total = gelu(total)
        tl.store(target + (row + tl.arange(0, PANEL)[:, None]) * P.width + columns, total.to(tl.bfloat16))


@triton.jit
def encode_kernel(
    x: tl.tensor,
    residual: tl.tensor,
    weights: tl.tensor,
    buffers: tl.tensor,
    counters: tl.tensor,
    N_TOKENS: tl.constexpr,
    D: tl.constexpr,
    EPS: tl.constexpr,
    TEAM: tl.constexpr,
    UP: tl.constexpr,
    DOWN: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = (N_TOKENS + PANEL - 1) // PANEL * PANEL
    norm, up = weights, weights + 2 * UP.depth
    down = up + (UP.depth + 1) * UP.width
    y, normed, hidden = buffers, buffers + ROWS * DOWN.width, buffers + ROWS * (DOWN.width + UP.depth)

    panel, member = tl.program_id(0) // TEAM, tl.program_id(0) % TEAM
    row, counter = panel * PANEL, counters + panel * COUNTER_STRIDE
    # The counter is never reset. Quicker members may have added to it, but the first barrier can't be full yet.
    before = tl.load(counter, volatile=True) // TEAM * TEAM
    for first in range(member * NORM_ROWS, PANEL, TEAM * NORM_ROWS):
        add_and_normalise(x, residual, norm, normed, row + first, N_TOKENS, D, UP.depth, EPS)
    arrive(counter)
    wait_until(counter, before + TEAM)
    project(normed, up, hidden, row, member, TEAM, UP, GELU=True)
    arrive(counter)
    wait_until(counter, before + 2 * TEAM)
    project(hidden, down, y, row, member, TEAM, DOWN, GELU=False)


def tile_depth(like: Tensor) -> int:
    """How far a product advances in a step. The operands of several steps wait in shared memory.

    At 64 they take 152 KiB on an A100. An RTX 4090 or an L4 gives a block only 99 KiB.
    """
    limits = triton.runtime.driver.active.utils.get_device_properties(like.device.index)
    return 64 if limits["max_shared_mem"] >= 152 * 1024 else 32


def round_up(size: int, step: int) -> int:
    return triton.cdiv(size, step) * step


def padded(tensor: Tensor, shape: list[int]) -> Tensor:
    larger = tensor.new_zeros(shape)
    larger[tuple(map(slice, tensor.shape))] = tensor
    return larger


def build_encoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Handle:
    n_tokens, d, like = cfg["n_tokens"], cfg["d"], weights["up"]
    depth = tile_depth(like)
    padded_d = max(triton.next_power_of_2(d), depth)
    panels = triton.cdiv(n_tokens, PANEL.value)
    team = max(1, sm_count(like) // panels)
    # With few panels, wide tiles would leave many blocks with none.
    up_tile = UP_TILE if cfg["d_ff"] >= team * UP_TILE else UP_TILE // 2
    up = Product(round_up(cfg["d_ff"], up_tile), padded_d, up_tile, depth, UP_STAGES)
    down = Product(round_up(d, DOWN_TILE), up.width, DOWN_TILE, depth, DOWN_STAGES)
    # The weights share one tensor, and the buffers another, in the order in which the kernel finds them.
    shapes = {
        "norm_gain": [padded_d],
        "norm_bias": [padded_d],
        "up": [up.width, up.depth],
        "up_bias": [up.width],
        "down": [down.width, down.depth],
        "down_bias": [down.width],
    }
    flat = torch.cat([padded(weights[name], shape).flatten() for name, shape in shapes.items()])
    rows = panels * PANEL.value
    buffers = like.new_zeros(rows * (down.width + up.depth + up.width))
    counters = like.new_zeros(panels * COUNTER_STRIDE.value, dtype=torch.int64)
    launch = prepare_launch(
        encode_kernel,
        panels * team,
        N_TOKENS=n_tokens,
        D=d,
        EPS=cfg["eps"],
        TEAM=team,
        UP=Product._make(map(tl.constexpr, up)),
        DOWN=Product._make(map(tl.constexpr, down)),
        num_warps=WARPS,
        launch_cooperative_grid=team > 1,
    )
    return launch, (flat, buffers, counters), buffers.as_strided((n_tokens, d), (down.width, 1))


def encode(handle: Handle, x: Tensor, residual: Tensor) -> Tensor:
    launch, state, answer = handle
    launch(x, residual, *state)
    return answer
