"""The int4 decoder in one launch: `token_layer` over a stream of int4 tiles, which stay packed until they are used."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from int4_stream import load_tile, pack_int4_stream, products, scale_words, segment_length
from launcher import Launch, as_constants, prepare_launch, sm_count
from lookahead import open_queue
from token_layer import MATRICES, USUAL, WARPS, Shape, layer_pairs, layer_state, plan, run_layer
from torch import Tensor
from weight_stream import own_slice

DEVICES = ("cuda", "emulator")
PREFERENCE = 1


@triton.jit(do_not_specialize=["position", "first_tag"])
def decode_kernel(
    x: tl.tensor,
    position: tl.tensor,
    first_tag: tl.tensor,
    stream: tl.tensor,
    gains: tl.tensor,
    cache: tl.tensor,
    angles: tl.tensor,
    boxes: tl.tensor,
    answer: tl.tensor,
    S: tl.constexpr,
) -> None:
    state = gains, cache, angles, boxes
    residual = tl.load(x + own_slice(S))
    queue = open_queue(stream, USUAL, load_tile, S)
    for layer in tl.range(S.n_layers, disable_licm=True):
        heads, tag = answer + (1 + layer) * S.d, (first_tag + layer) & 1
        residual, queue = run_layer(
            residual, queue, state, layer, position, heads, tag, load_tile, products, S
        )
    tl.store(answer + own_slice(S), residual)


@dataclass
class Decoder:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor]
    n_layers: int
    tag: int = 1  # of the next layer to run


def pack_layer(weights: dict[str, Tensor], layer: int, shape: Shape) -> Tensor:
    codes = [weights[name][layer].view(torch.int32) for name in MATRICES]
    scales = [
        scale_words(weights[f"{name}_scales"][layer], weights[f"{name}_zeros"][layer]) for name in MATRICES
    ]
    paired = layer_pairs(codes, shape), layer_pairs(scales, shape)
    return pack_int4_stream(*paired, shape.d, shape.group, shape.segment, shape.blocks)


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Decoder:
    shape = plan(cfg, weights, kv_cache, sm_count(weights["qkv"]))
    segment = segment_length(shape.d, cfg["group"], shape.pairs, shape.threads)
    shape = shape._replace(group=cfg["group"], segment=segment)
    answer = torch.empty(1 + shape.n_layers, 1, shape.d, device=weights["qkv"].device)
    state = (
        torch.stack([pack_layer(weights, layer, shape) for layer in range(shape.n_layers)]),
        *layer_state(weights, kv_cache, cfg["rope_base"], shape),
        answer,
        as_constants(shape),
    )
    launch = prepare_launch(decode_kernel, shape.blocks, num_warps=WARPS, launch_cooperative_grid=True)
    return Decoder(launch, state, (answer[0], answer[1:].unflatten(2, (shape.n_heads, -1))), shape.n_layers)


def decode(decoder: Decoder, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    decoder.launch(x, position, decoder.tag, *decoder.state)
    decoder.tag = (decoder.tag + decoder.n_layers) & 1
    return decoder.answer
