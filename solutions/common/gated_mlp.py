"""A norm and a SwiGLU MLP, from a stream of weights: two exchanges, each with a tile already on its way.

`S.down_steps` is d_ff / d, rounded up. Gate and up take twice as many steps, and `ff_box` that many times d words.
"""

import triton
import triton.language as tl
from mailboxes import receive_vector, send
from norm import normalise
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import load_tile, multiply, neighbouring_rows, own_pairs


def gate_up_pairs(gate_up: Tensor, d: int) -> Tensor:
    """Each gate's row paired with its up's, and padded to a whole number of the steps of `down`."""
    return pad(gate_up.unflatten(0, (2, -1)), (0, 0, 0, -(len(gate_up) // 2) % d)).transpose(0, 1)


def mlp_pairs(gain: Tensor, gate_up: Tensor, down: Tensor) -> list[Tensor]:
    """The MLP's two matrices as pairs of rows, for `pack_stream`."""
    return [gate_up_pairs(gate_up * gain, len(down)), neighbouring_rows(down)]


@triton.jit
def swiglu(pairs: tl.tensor) -> tl.tensor:
    gate, up = tl.split(pairs)
    return gate * tl.sigmoid(gate) * up


@triton.jit
def send_swiglu(
    box: tl.tensor, tile: tl.tensor, x: tl.tensor, step: tl.tensor, tag: tl.tensor, S: tl.constexpr
) -> None:
    rows = multiply(tile, x)
    send(box + own_pairs(step, S), swiglu(rows), tag)


@triton.jit
def gate_and_up(
    tile: tl.tensor, stream: tl.tensor, x_box: tl.tensor, ff_box: tl.tensor, tag: tl.tensor, S: tl.constexpr
) -> tl.tensor:
    """Send this block's share of the activations. `tile` is step 0 of `stream`. Returns the first tile of `down`."""
    x = receive_vector(x_box, tag, S)
    upcoming = load_tile(stream, 1, S)
    x = normalise(x, S)
    send_swiglu(ff_box, tile, x, 0, tag, S)
    # Two steps a turn, so that the two tiles swap roles without being copied.
    for step in range(1, 2 * S.down_steps - 1, 2):
        tile = load_tile(stream, step + 1, S)
        send_swiglu(ff_box, upcoming, x, step, tag, S)
        upcoming = load_tile(stream, step + 2, S)
        send_swiglu(ff_box, tile, x, step + 1, tag, S)
    tile = load_tile(stream, 2 * S.down_steps, S)
    send_swiglu(ff_box, upcoming, x, 2 * S.down_steps - 1, tag, S)
    return tile


@triton.jit
def add_down(
    residual: tl.tensor,
    tile: tl.tensor,
    stream: tl.tensor,
    ff_box: tl.tensor,
    tag: tl.tensor,
    layer: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """Add `down` times the activations to this block's slice. Returns that, and the next layer's first tile."""
    # Each step needs only the next `d` activations, and the first of them were sent long ago.
    for step in tl.static_range(S.down_steps):
        activations = receive_vector(ff_box + step * S.d, tag, S)
        exists = layer + 1 < S.n_layers if step + 1 == S.down_steps else None
        upcoming = load_tile(stream, step + 1, S, exists)
        residual += multiply(tile, activations)
        tile = upcoming
    return residual, tile
