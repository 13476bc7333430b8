"""A ring of buffers in shared memory, through which one warp streams a block's tiles of weights to eight others.

The *loader* needs nothing that is computed, so it runs ahead until the ring is full, and memory has work while the
*team* waits for other blocks. It keeps only `S.flight` tiles on their way, since the team's polls queue behind them.

Tiles are numbered in the order of their use. The team waits for a tile only after releasing all the earlier ones, and
the loader waits only for earlier ones, so neither can wait for ever.
"""

from typing import Any

import torch
import triton
import warp
from launcher import Launch, prepare_launch, register_limit
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

TEAM = gl.constexpr(8)  # warps; the next is the loader
THREADS = gl.constexpr(32 * 8)  # of the team
WARPS = 16  # Triton launches a power of two, so seven end at once
FLIGHT_BYTES = 48 * 1024  # about twice an SM's share of what an H100's memory delivers during its latency
MOST_BUFFERS = gl.constexpr(64)


def size_ring(tile_bytes: int, scratch_bytes: int, card: Any) -> dict[str, int]:
    """The ring's fields of `S`. It takes all the shared memory but for the `scratch` that the team asks for."""
    others = 16 * MOST_BUFFERS.value + scratch_bytes
    buffers = min(MOST_BUFFERS.value, (card.shared_memory_per_block_optin - others) // tile_bytes)
    if buffers < 1:
        raise ValueError("a block's share of these sizes doesn't fit in shared memory; it needs more SMs")
    return {
        "tile_bytes": tile_bytes,
        "buffers": buffers,
        "flight": min(buffers, triton.cdiv(FLIGHT_BYTES, tile_bytes)),
        "shared_kib": triton.cdiv(buffers * tile_bytes + others, 1024),
    }


def card_of(tensor: torch.Tensor) -> Any:
    return torch.cuda.get_device_properties(tensor.device)


def prepare_ring_launch(kernel: Any, blocks: int) -> Launch:
    return prepare_launch(
        kernel, blocks, num_warps=WARPS, maxnreg=register_limit(1, WARPS), launch_cooperative_grid=True
    )


@gluon.jit
def _arrived(buffer: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return warp.shared_memory() + S.buffers * S.tile_bytes + 8 * buffer


@gluon.jit
def _released(buffer: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return _arrived(MOST_BUFFERS + buffer, S)


@gluon.jit
def scratch(S: gl.constexpr) -> gl.tensor:
    return _released(MOST_BUFFERS, S)


@gluon.jit
def _seat(tile: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """A tile's buffer, and the parity of that buffer's signals."""
    lap = (tile.to(gl.uint32) // S.buffers).to(gl.int32)
    return tile - lap * S.buffers, lap & 1


@gluon.jit
def open_ring(S: gl.constexpr) -> gl.tensor:
    """All the block's warps call this first. Returns the warp's number."""
    warp.claim_shared(S.shared_kib)
    buffer = warp.thread()
    warp.make_signal(_arrived(buffer, S), buffer < S.buffers)
    warp.make_signal(_released(buffer, S), buffer < S.buffers, TEAM)
    warp.fence_before_copies()
    warp.sync_block()
    return warp.number()


@gluon.jit
def sync_team() -> None:
    warp.sync_first(THREADS)


# The team


@gluon.jit
def wait_for_tile(tile: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Returns its address."""
    buffer, parity = _seat(tile, S)
    warp.wait_for_signal(_arrived(buffer, S), parity)
    return warp.shared_memory() + buffer * S.tile_bytes


@gluon.jit
def release_tile(tile: gl.tensor, S: gl.constexpr) -> None:
    warp.give_signal(_released(_seat(tile, S)[0], S))


# The loader


@gluon.jit
def load_tile(tile: gl.tensor, sources: gl.tuple, S: gl.constexpr) -> None:
    """Wait for room, and start loading a tile, an equal part from each source."""
    buffer, parity = _seat(tile, S)
    if tile >= S.buffers:
        warp.wait_for_signal(_released(buffer, S), parity ^ 1)
    if tile >= S.flight:
        wait_for_tile(tile - S.flight, S)
    target = warp.shared_memory() + buffer * S.tile_bytes
    warp.copy_in(target, sources, S.tile_bytes, _arrived(buffer, S))


@gluon.jit
def load_stream(stream: gl.tensor, S: gl.constexpr) -> None:
    """Load this block's tiles from (S.stream_tiles, blocks, words), `S.passes` times over."""
    for tile in range(S.passes * S.stream_tiles):
        place = tile % S.stream_tiles * S.blocks + gl.program_id(0)
        load_tile(tile, (stream + place.to(gl.int64) * (S.tile_bytes // 4),), S)
    wait_for_tile(gl.to_tensor(S.passes * S.stream_tiles - 1), S)
