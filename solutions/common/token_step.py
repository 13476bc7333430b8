"""A decoder's step in one launch: `token_layer` for each layer, with weights in either format of `ring_product`."""

from dataclasses import dataclass
from typing import Any

import torch
import warp
from launcher import Launch, as_constants
from ring import TEAM, load_stream, open_ring, prepare_ring_launch
from token_layer import Layers, Shape, own_place, prefetch_layer, run_layer
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit(do_not_specialize=["position", "first_tag"])
def decode_kernel(
    x: gl.tensor,
    position: gl.tensor,
    first_tag: gl.tensor,
    stream: gl.tensor,
    L: gl.tuple,
    answer: gl.tensor,
    PREPARE: gl.constexpr,
    TIMES: gl.constexpr,
    S: gl.constexpr,
) -> None:
    role = open_ring(S)
    if role == TEAM:
        load_stream(stream, S)
    elif role < TEAM:
        place, is_mine = own_place(S)
        residual, tile = (gl.load(x + place, is_mine, 0.0), gl.load(x + place + 1, is_mine, 0.0)), 0
        prefetch_layer(L, 0, position, S)
        for layer in range(S.n_layers):
            heads, tag = answer + (1 + layer) * S.d, (first_tag + layer) & 1
            residual, tile = run_layer(residual, tile, L, layer, position, heads, tag, PREPARE, TIMES, S)
        warp.store(answer + place, residual[0], is_mine)
        warp.store(answer + place + 1, residual[1], is_mine)


@dataclass
class Decoder:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor]
    n_layers: int
    tag: int = 1  # of the next layer to run; the mailboxes start as zeros

    def step(self, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
        self.launch(x, position, self.tag, *self.state)
        self.tag = (self.tag + self.n_layers) & 1
        return self.answer


def make_decoder(stream: Tensor, layers: Layers, prepare: Any, times: Any, shape: Shape) -> Decoder:
    answer = stream.new_empty(1 + shape.n_layers, 1, shape.d, dtype=torch.float32)
    state = stream, layers, answer, prepare, times, as_constants(shape._replace(stream_tiles=len(stream)))
    hidden, heads = answer[0], answer[1:].unflatten(2, (shape.n_heads, -1))
    return Decoder(prepare_ring_launch(decode_kernel, shape.blocks), state, (hidden, heads), shape.n_layers)
