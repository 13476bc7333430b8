"""A whole megakernel from the building blocks in solutions/common. It solves mlp_stack.py.

With both files in the current folder, and MEGASPEC set to the checkout's path:

    ln -s "$MEGASPEC"/solutions/common/{gated_mlp,launcher,mailboxes,norm,sync,weight_stream}.py .
    megaspec grade streamed.py --task mlp_stack.py

Each block owns a slice of every vector, and the same share of every matrix's rows. In each step it sends its slice of
the last product, waits for all the slices, starts to load its next tile, and multiplies. Three rules keep that right:

- All blocks go through the same exchanges in the same order, and send before they receive. The launch is cooperative.
- A mailbox's tag flips each time that it is rewritten, and an exchange that needs all the blocks lies between two
  writes. Mailboxes keep their contents between calls, so here the host counts the layers that the handle has run.
- A mailbox publishes only its own numbers. Anything else that another block reads in the same launch needs sync.py.

Most functions take `S`, a named tuple of constants that `launcher.as_constants` prepares. It needs only the fields that
are read by the functions which you call. `token_layer.plan` works out those for a decoder.

`d`: the width of the residual stream and of a tile, a power of two.
`blocks`: the size of the grid, which is `block_count(d, sm_count(tensor))`.
`threads`: those in a block, which is 32 times the launch's `num_warps`.
`pairs`: the pairs of rows in a tile, which is `d // 2 // blocks`.
`eps`, `d_ff`, `n_layers`, `n_heads`, `n_kv_heads`, `head_dim`: the model's.
`down_steps`: d_ff / d, rounded up. A block takes that many tiles of down, and twice as many of gate and up.

The files in Gluon read these too:

`tile_bytes`, `buffers`, `flight`, `shared_kib`: from `ring.size_ring`.
`stream_tiles`, `passes`: a block's tiles in the whole stream, and how many times a launch reads it.
`segment`, `sums_rows`: the columns that four lanes take of a tile, and the most rows that a block multiplies at once.
`qkv_pairs`, `ff_pairs`: the pairs of rows that a block has of q, k and v, and of gate and up.
`bundles`, `queries`, `n_spans`, `head_words`, `merged_pairs`: from `team_attention.size_attention`.
`cache_rows`, `head_norms`: the cache's length, and whether each head of q and k is normalised.
`heads_at`, `results_at`: where attention's inputs and results lie in `ring.scratch`.
"""

from collections import namedtuple
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from gated_mlp import add_down, gate_and_up, mlp_pairs
from launcher import as_constants, prepare_launch, sm_count
from mailboxes import send
from weight_stream import block_count, load_tile, own_slice, pack_stream

WARPS = 8
Shape = namedtuple("Shape", "d pairs threads eps down_steps n_layers")


@triton.jit(do_not_specialize=["layers_done"])
def run_layers(x, out, stream, x_box, ff_box, layers_done, S: tl.constexpr):
    step_words: tl.constexpr = S.d * S.d // 2
    residual = tl.load(x + own_slice(S))
    tile = load_tile(stream, 0, S)
    for layer in range(S.n_layers):
        tag = (layers_done + layer + 1) & 1  # a mailbox starts as zeros, so the first tag is 1
        send(x_box + own_slice(S), residual, tag)
        tile = gate_and_up(tile, stream, x_box, ff_box, tag, S)
        stream += 2 * S.down_steps * step_words
        residual, tile = add_down(residual, tile, stream, ff_box, tag, layer, S)
        stream += S.down_steps * step_words
    tl.store(out + own_slice(S), residual)


def build_module(weights, kv_cache, cfg, max_seq_len):
    d, down_steps = cfg["d"], triton.cdiv(cfg["d_ff"], cfg["d"])
    blocks = block_count(d, sm_count(weights["gain"]))
    shape = Shape(d, d // 2 // blocks, 32 * WARPS, 1e-6, down_steps, cfg["n_layers"])
    layers = zip(weights["gain"], weights["gate_up"], weights["down"], strict=True)
    stream = pack_stream([pairs for layer in layers for pairs in mlp_pairs(*layer)], d, blocks)
    boxes = [stream.new_zeros(size) for size in (d, down_steps * d)]
    launch = prepare_launch(
        run_layers, blocks, S=as_constants(shape), num_warps=WARPS, launch_cooperative_grid=True
    )
    return SimpleNamespace(launch=launch, stream=stream, boxes=boxes, n_layers=shape.n_layers, layers_done=0)


def call_module(handle, x):
    out = torch.empty_like(x)
    handle.launch(x, out, handle.stream, *handle.boxes, handle.layers_done)
    handle.layers_done += handle.n_layers
    return out
