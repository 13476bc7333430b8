"""All the layers in one launch: the weights stream past every block, and each head's state visits one.

Each block owns a slice of the residual stream and the same share of every matrix's rows. It holds two tiles in
registers, and multiplies one while the next loads. A head's state is the size of a tile, and takes a tile's turn
in that stream. So one block has the whole head, and its convolution, delta rule and norm need no exchange. A layer
has three: the residual, the projections, and the heads' outputs.

All blocks are resident, and each sends before it receives, so none can wait for ever. Every layer reuses the
mailboxes. The residual comes from every block, and so do the projections behind the heads' outputs; one of those
two exchanges lies between any two writes to a mailbox.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from delta_head import decay_and_beta, load_item, pack_cache, pack_heads, receive_inputs, update_item
from launcher import Launch, as_constants, prepare_launch, sm_count
from mailboxes import send
from several_vectors import in_lanes, lane_of, multiply_each, normalise_each, receive_vectors
from torch import Tensor
from weight_stream import block_count, load_tile, neighbouring_rows, own_slice, pack_stream

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 8


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    d: int
    n_layers: int
    n_heads: int
    n_key_heads: int
    head_dim: int
    n_taps: int
    eps: float
    batch: int
    lanes: int  # batch, as a power of two
    items: int  # heads of all the sequences
    blocks: int
    threads: int
    pairs: int  # of rows in a tile
    qkvz_steps: int
    out_steps: int


@triton.jit
def project_and_update(
    tile: tl.tensor,
    stream: tl.tensor,
    heads: tl.tuple,
    cache: tl.tuple,
    newest: tl.tensor,
    boxes: tl.tuple,
    answer: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """Project q, k, v and z, starting with `tile`, and update the heads. Returns the first tile of `out`."""
    x_box, qkvz_box, gated_box = boxes
    item, slots = tl.program_id(0), qkvz_box + in_lanes(own_slice(S), S)
    x = normalise_each(receive_vectors(x_box, tag, S), S)
    UNROLLED: tl.constexpr = S.qkvz_steps if S.lanes == 1 else 2  # for a batch, more would spill
    for step in tl.range(S.qkvz_steps - 1, loop_unroll_factor=UNROLLED, disable_licm=True, num_stages=1):
        upcoming = load_tile(stream, step + 1, S)
        send(slots + step * S.d * S.lanes, multiply_each(tile, x, S), tag)
        tile = upcoming
    loaded = load_item(heads, cache, item, newest, S)
    send(slots + (S.qkvz_steps - 1) * S.d * S.lanes, multiply_each(tile, x, S), tag)

    gates = decay_and_beta(loaded, lane_of(x, item // S.n_heads, S))
    inputs = receive_inputs(qkvz_box, item % S.items, tag, S)
    tile = load_tile(stream, S.qkvz_steps, S)
    if item < S.items:
        update_item(loaded, gates, inputs, cache, item, newest, gated_box, answer, tag, S)
    if S.blocks < S.items:
        for other in range(item + S.blocks, S.items, S.blocks):
            loaded = load_item(heads, cache, other, newest, S)
            gates = decay_and_beta(loaded, lane_of(x, other // S.n_heads, S))
            inputs = receive_inputs(qkvz_box, other, tag, S)
            update_item(loaded, gates, inputs, cache, other, newest, gated_box, answer, tag, S)
    return tile


@triton.jit(do_not_specialize=["calls"])
def deltanet_kernel(
    x: tl.tensor,
    calls: tl.tensor,
    stream: tl.tensor,
    taps: tl.tensor,
    ab: tl.tensor,
    decays: tl.tensor,
    rings: tl.tensor,
    states: tl.tensor,
    x_box: tl.tensor,
    qkvz_box: tl.tensor,
    gated_box: tl.tensor,
    hidden: tl.tensor,
    answer: tl.tensor,
    S: tl.constexpr,
) -> None:
    STEP: tl.constexpr = S.d * S.d // 2  # words
    RING: tl.constexpr = S.n_taps * 4 * S.head_dim
    sequences = tl.arange(0, S.lanes)
    own = own_slice(S)[:, :, None] + sequences * S.d
    residual = tl.load(x + own, sequences < S.batch, 0.0)
    tile = load_tile(stream, 0, S)

    for layer in tl.range(S.n_layers, disable_licm=True):
        tag = (1 + calls * S.n_layers + layer) & 1  # the mailboxes start as zeros
        first_head, first_item = layer * S.n_heads, layer * S.items
        heads = taps + first_head * RING, ab + first_head * S.d, decays + first_head * 2
        cache = rings + first_item * RING, states + first_item * (S.head_dim * S.head_dim)
        boxes, outputs = (x_box, qkvz_box, gated_box), answer + first_item * S.head_dim

        send(x_box + in_lanes(own_slice(S), S), residual, tag)
        tile = project_and_update(tile, stream, heads, cache, calls % S.n_taps, boxes, outputs, tag, S)
        stream += S.qkvz_steps * STEP
        for step in tl.static_range(S.out_steps):
            gated = receive_vectors(gated_box + step * S.d * S.lanes, tag, S)
            upcoming = load_tile(
                stream, step + 1, S, layer + 1 < S.n_layers if step + 1 == S.out_steps else None
            )
            residual += multiply_each(tile, gated, S)
            tile = upcoming
        stream += S.out_steps * STEP
    tl.store(hidden + own, residual, sequences < S.batch)


def plan(cfg: dict[str, Any], batch: int, multiprocessors: int) -> Shape:
    d, lanes = cfg["d"], triton.next_power_of_2(batch)
    blocks = block_count(d, multiprocessors)
    return Shape(
        **{key: cfg[key] for key in ("d", "n_layers", "n_heads", "n_key_heads", "head_dim", "n_taps", "eps")},
        batch=batch,
        lanes=lanes,
        items=lanes * cfg["n_heads"],
        blocks=blocks,
        threads=32 * WARPS,
        pairs=d // 2 // blocks,
        qkvz_steps=triton.cdiv(2 * (cfg["n_key_heads"] + cfg["n_heads"]) * cfg["head_dim"], d),
        out_steps=cfg["n_heads"] * cfg["head_dim"] // d,
    )


def pack_layer(weights: dict[str, Tensor], layer: int, shape: Shape) -> Tensor:
    """Each norm's gain is folded into the matrix after it."""
    qkvz = weights["qkvz"][layer] * weights["norm"][layer]
    out = weights["out"][layer] * weights["head_norm"][layer].repeat(shape.n_heads)
    return pack_stream([neighbouring_rows(qkvz), neighbouring_rows(out)], shape.d, shape.blocks)


@dataclass
class DeltaNet:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor]
    n_taps: int
    calls: int = 0  # modulo n_taps, which is even: that is enough for the rings and the tags


def build_deltanet(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> DeltaNet:
    shape, device = plan(cfg, len(kv_cache[0][0]), sm_count(weights["out"])), weights["out"].device
    hidden = torch.empty(shape.batch, shape.d, device=device)
    heads = torch.empty(shape.n_layers, shape.lanes, shape.n_heads, shape.head_dim, device=device)
    boxes = [
        torch.zeros(steps * shape.d, shape.lanes, dtype=torch.int32, device=device)
        for steps in (1, shape.qkvz_steps, shape.out_steps)
    ]
    state = (
        torch.stack([pack_layer(weights, layer, shape) for layer in range(shape.n_layers)]),
        *pack_heads(weights),
        *pack_cache(kv_cache, shape.lanes),
        *boxes,
        hidden,
        heads,
        as_constants(shape),
    )
    launch = prepare_launch(deltanet_kernel, shape.blocks, num_warps=WARPS, launch_cooperative_grid=True)
    return DeltaNet(launch, state, (hidden, heads[:, : shape.batch]), shape.n_taps)


def decode(net: DeltaNet, x: Tensor) -> tuple[Tensor, Tensor]:
    net.launch(x, net.calls, *net.state)
    net.calls = (net.calls + 1) % net.n_taps
    return net.answer
