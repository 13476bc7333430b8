"""The logits and the draw in one launch. The selection looks at a few thousand numbers, not at the whole vocabulary.

A *group* is 64 neighbouring tokens. Each block streams its share of the groups through the tensor cores, several tiles
ahead, and stores each group's logits and their maximum. The best k tokens must lie in the k groups with the largest
maxima, however they are spread. So one block for each sequence selects k groups, then k of their tokens, and draws.

Nothing comes before the first weight. The norm's gain is folded into the matrix, and its scale changes no order, so it
is applied only to the candidates.

Every block arrives at the one counter before any waits for it, and all are resident, so none can wait for ever.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from launcher import Launch, as_constants, prepare_launch, sm_count
from sync import arrive, wait_until
from top_k import pick, top_k_of_many
from torch import Tensor
from torch.nn.functional import pad

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 8
GROUP = tl.constexpr(64)
DEPTH = 256  # columns of a tile, at most
MOST_STAGES = 4  # tiles in shared memory
NO_LOGIT = tl.constexpr(float("-inf"))


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    n_sequences: int
    d: int
    vocab: int
    n_candidates: int
    eps: float
    blocks: int
    groups: int
    depth: int
    # Sizes as powers of two:
    lanes: int  # n_sequences, and at least what a tensor core takes
    width: int  # d
    ranks: int  # n_candidates
    group_slots: int  # groups, and at least `ranks`


@triton.jit
def stream_logits(
    head: tl.tensor, x: tl.tensor, every: tl.tensor, maxima: tl.tensor, S: tl.constexpr
) -> None:
    """Store the logits of this block's groups, still without the norm's scale, and each group's maximum."""
    rows, columns, sequences = tl.arange(0, GROUP), tl.arange(0, S.depth), tl.arange(0, S.lanes)
    real = sequences < S.n_sequences
    # As one flat loop, the next group's tiles are already loading while this one's logits are stored.
    for group in tl.range(tl.program_id(0), S.groups, S.blocks, flatten=True):
        logits = tl.zeros((GROUP, S.lanes), tl.float32)
        for first in range(0, S.d, S.depth):
            start = head + (group.to(tl.int64) * S.d + first) * GROUP
            tile = tl.load(start + rows[:, None] * S.depth + columns[None, :], eviction_policy="evict_first")
            part = tl.load(x + sequences[None, :] * S.d + first + columns[:, None], real[None, :], 0.0)
            logits = tl.dot(tile, part, logits)
        tokens = group * GROUP + rows[:, None]
        logits = tl.where(tokens < S.vocab, logits, NO_LOGIT)
        tl.store(every + sequences[None, :] * (S.groups * GROUP) + tokens, logits, real[None, :])
        tl.store(maxima + sequences * S.group_slots + group, tl.max(logits, axis=0), real)


@triton.jit
def norm_scale(x: tl.tensor, S: tl.constexpr) -> tl.tensor:
    places = tl.arange(0, S.width)
    row = tl.load(x + places, places < S.d, 0.0).to(tl.float32)
    return tl.rsqrt(tl.sum(row * row) / S.d + S.eps)


@triton.jit
def select_candidates(every: tl.tensor, maxima: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """One sequence's largest logits, largest first, and their tokens."""
    _, groups = top_k_of_many(tl.load(maxima + tl.arange(0, S.group_slots)), S.ranks)
    tokens = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    finalists = tl.load(every + tokens, groups[:, None] < S.groups, NO_LOGIT)
    logits, places = top_k_of_many(tl.reshape(finalists, (S.ranks * GROUP,)), S.ranks)
    return logits, tl.gather(groups, places // GROUP, axis=0) * GROUP + places % GROUP


@triton.jit
def draw(
    logits: tl.tensor, temperature: tl.tensor, k: tl.tensor, p: tl.tensor, uniform: tl.tensor
) -> tl.tensor:
    """The rank that is drawn."""
    ranks = tl.arange(0, logits.numel)
    totals = tl.cumsum(tl.where(ranks < k, tl.exp((logits - tl.max(logits)) / temperature), 0.0))
    last = tl.min(tl.where(totals >= p * tl.max(totals), ranks, k - 1))
    return tl.min(tl.where(totals > uniform * pick(totals, last), ranks, last))


@triton.jit(do_not_specialize=["calls"])
def sample_kernel(
    x: tl.tensor,
    temperatures: tl.tensor,
    top_ks: tl.tensor,
    top_ps: tl.tensor,
    uniforms: tl.tensor,
    calls: tl.tensor,
    head: tl.tensor,
    every: tl.tensor,
    maxima: tl.tensor,
    counter: tl.tensor,
    tokens: tl.tensor,
    candidates: tl.tensor,
    candidate_logits: tl.tensor,
    S: tl.constexpr,
) -> None:
    stream_logits(head, x, every, maxima, S)
    arrive(counter)
    # The last blocks have the fewest groups, so they are the first to be free.
    for sequence in tl.range(S.blocks - 1 - tl.program_id(0), S.n_sequences, S.blocks, num_stages=1):
        scale, temperature = norm_scale(x + sequence * S.d, S), tl.load(temperatures + sequence)
        k, p, uniform = tl.load(top_ks + sequence), tl.load(top_ps + sequence), tl.load(uniforms + sequence)
        wait_until(counter, (calls.to(tl.int64) + 1) * S.blocks)

        logits, best = select_candidates(
            every + sequence * (S.groups * GROUP), maxima + sequence * S.group_slots, S
        )
        logits *= scale
        tl.store(tokens + sequence, pick(best, draw(logits, temperature, k, p, uniform)))
        ranks = tl.arange(0, S.ranks)
        tl.store(candidates + sequence * S.n_candidates + ranks, best, ranks < S.n_candidates)
        tl.store(candidate_logits + sequence * S.n_candidates + ranks, logits, ranks < S.n_candidates)


def plan(cfg: dict[str, Any], multiprocessors: int) -> Shape:
    d, groups = cfg["d"], triton.cdiv(cfg["vocab"], GROUP.value)
    ranks = triton.next_power_of_2(max(2, cfg["n_candidates"]))
    return Shape(
        **{key: cfg[key] for key in ("n_sequences", "d", "vocab", "n_candidates", "eps")},
        blocks=min(groups, multiprocessors),
        groups=groups,
        depth=math.gcd(d, DEPTH),
        lanes=triton.next_power_of_2(max(16, cfg["n_sequences"])),
        width=triton.next_power_of_2(d),
        ranks=ranks,
        group_slots=triton.next_power_of_2(max(groups, ranks)),
    )


def stage_count(shape: Shape, device: torch.device) -> int:
    """How many tiles fit in shared memory, with room for one more to spare for the kernel's other needs."""
    card: Any = torch.cuda.get_device_properties(device)  # torch's type stubs lack the next field
    room = card.shared_memory_per_block_optin
    return max(1, min(MOST_STAGES, room // (2 * shape.depth * (GROUP.value + shape.lanes)) - 1))


def pack_head(weights: dict[str, Tensor], shape: Shape) -> Tensor:
    """(groups, d / depth, GROUP, depth): each tile in one piece, with the norm's gain folded in."""
    head = pad(weights["head"] * weights["norm"], (0, 0, 0, -shape.vocab % GROUP.value))
    return head.view(shape.groups, GROUP.value, -1, shape.depth).transpose(1, 2).contiguous()


@dataclass
class Sampler:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor, Tensor]
    calls: int = 0


def build_sampler(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Sampler:
    shape, device = plan(cfg, sm_count(weights["head"])), weights["head"].device
    answer = (
        torch.empty(shape.n_sequences, dtype=torch.int32, device=device),
        torch.empty(shape.n_sequences, shape.n_candidates, dtype=torch.int32, device=device),
        torch.empty(shape.n_sequences, shape.n_candidates, device=device),
    )
    state = (
        pack_head(weights, shape),
        torch.empty(shape.n_sequences, shape.groups * GROUP.value, device=device),
        torch.full((shape.n_sequences, shape.group_slots), NO_LOGIT.value, device=device),
        torch.zeros(1, dtype=torch.int64, device=device),
        *answer,
        as_constants(shape),
    )
    launch = prepare_launch(
        sample_kernel,
        shape.blocks,
        num_warps=WARPS,
        num_stages=stage_count(shape, device),
        launch_cooperative_grid=True,
    )
    return Sampler(launch, state, answer)


def sample(
    sampler: Sampler, x: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    sampler.launch(x, temperature, top_k, top_p, uniform, sampler.calls, *sampler.state)
    sampler.calls += 1
    return sampler.answer
