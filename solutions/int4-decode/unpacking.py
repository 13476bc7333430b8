"""The int4 decoder in one launch: `token_layer` over a ring of int4 tiles, which stay packed until they are used."""

from typing import Any

import torch
from int4_tiles import int4_format, int4_operand, int4_times, pack_int4
from ring import card_of
from token_layer import Shape, layer_matrices, make_layers, plan
from token_step import Decoder, make_decoder
from torch import Tensor

DEVICES = ("cuda", "emulator")
PREFERENCE = 1


def pack_layer(weights: dict[str, Tensor], layer: int, shape: Shape) -> Tensor:
    parts = (layer_matrices(weights, layer, shape, suffix) for suffix in ("", "_scales", "_zeros"))
    return torch.cat(
        [
            pack_int4(codes, scales, zeros, shape.segment, shape.group, shape.blocks)
            for codes, scales, zeros in zip(*parts, strict=True)
        ]
    )


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Decoder:
    shape = plan(cfg, weights, kv_cache, card_of(weights["qkv"]), **int4_format(cfg["d"], cfg["group"]))
    stream = torch.cat([pack_layer(weights, layer, shape) for layer in range(shape.n_layers)])
    layers = make_layers(weights, kv_cache, cfg["rope_base"], shape)
    return make_decoder(stream, layers, int4_operand, int4_times, shape)


def decode(decoder: Decoder, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    return decoder.step(x, position)
