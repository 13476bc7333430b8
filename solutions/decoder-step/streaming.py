"""The whole decoder in one launch: the weights stream past, and the vectors chase them.

In each block one warp streams the weights through shared memory (ring), and never waits for another block. Eight warps
multiply them on tensor cores (ring_product), and pass the results to the other blocks (token_layer). The ring holds
a quarter of a layer, so memory stays busy through the waits.
"""

from typing import Any

import torch
from ring import card_of
from ring_product import bf16_operand, bf16_times, pack_bf16
from token_layer import layer_matrices, make_layers, plan
from token_step import Decoder, make_decoder
from torch import Tensor

DEVICES = ("cuda", "emulator")
PREFERENCE = 1


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Decoder:
    shape = plan(cfg, weights, kv_cache, card_of(weights["qkv"]))
    matrices = (matrix for layer in range(shape.n_layers) for matrix in layer_matrices(weights, layer, shape))
    stream = torch.cat([pack_bf16(matrix, shape.blocks) for matrix in matrices])
    layers = make_layers(weights, kv_cache, cfg["rope_base"], shape)
    return make_decoder(stream, layers, bf16_operand, bf16_times, shape)


def decode(decoder: Decoder, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    return decoder.step(x, position)
