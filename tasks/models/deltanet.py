"""Gated DeltaNet layers for one token: the weights, the states, the reference and a check of each head."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from finer_checks import Check, element_errors, first_failure, row_errors
from hard_inputs import chance, massive_channel
from layers import layer_weights, rms_norm
from quiet_channel import quiet_rows, weight_for
from random_weights import channel_scales, matrices, norm_gains, normal, widened
from torch import Generator, Tensor
from torch.nn.functional import linear, pad, silu, softplus

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "narrow": {"d": 1024, "n_heads": 16, "n_layers": 18},
    "batch-4": {"d": 1024, "n_key_heads": 8, "batch": 4},
}
AXES = [("sequence", "element"), ("layer", "sequence", "head", "element")]

# The limits of the finer checks, as multiples of `tol`: the worst of many parts lies out in the tail.
HEAD_SLACK, ELEMENT_SLACK = 1.5, 3
# The heads' rates of decay. A head that forgot everything would answer (q . k) v, which often nearly cancels.
SLOWEST, FASTEST = 0.002, 0.05
# Each layer's last head does forget quickly, and starts with a large state, so it matters that the decay comes before
# the correction. Its query is like its key, which shows the correction in the answer and keeps q . k from cancelling.
FORGETFUL_RATE, FORGETFUL_STATE = 1.0, 4.0
LIKENESS = 3.0  # the size of what that query shares with its key, over that of what it doesn't
HUGE_STEP = 120.0  # the slowest head's `a` on a massive row; its exponential overflows
FAINT = (
    0.01  # times sqrt(eps): the taps of one query in each layer, so that both of its norms need their `eps`
)
LARGE_GATES, GATE_SIZE = 1 / 32, 16.0  # this share of z is this much larger
OUT_GAIN = 0.6

Cfg = dict[str, Any]
Weights = dict[str, Tensor]
Answer = tuple[Tensor, Tensor]


class DeltaNet(NamedTuple):
    weights: Weights  # widened to fp32
    cache: list[tuple[Tensor, Tensor]]  # each layer's window and state
    cfg: Cfg


def SMALL(settings: Cfg) -> Cfg:
    """In a narrower head, the output now and then nearly cancels, and bf16's error is then several times the usual."""
    return {
        "d": 128,
        "n_layers": 2,
        "n_heads": 2 * min(2, settings["n_heads"] // settings["n_key_heads"]),
        "n_key_heads": 2,
        "head_dim": 64,
        "batch": min(settings["batch"], 2),
    }


def check_cfg(cfg: Cfg) -> None:
    for key in ("n_layers", "n_heads", "n_key_heads", "eps"):
        if cfg[key] <= 0:
            raise ValueError(f"{key} must be above 0, not {cfg[key]}")
    for key, least in (("d", 64), ("head_dim", 16), ("n_taps", 2)):
        if cfg[key] < least or cfg[key].bit_count() != 1:
            raise ValueError(f"{key} must be a power of two and at least {least}, not {cfg[key]}")
    if cfg["n_heads"] % cfg["n_key_heads"]:
        raise ValueError(f"n_key_heads must divide n_heads ({cfg['n_heads']}), but is {cfg['n_key_heads']}")
    if _widths(cfg)[2] % cfg["d"]:
        raise ValueError(f"d must divide n_heads * head_dim ({_widths(cfg)[2]}), but is {cfg['d']}")


def _widths(cfg: Cfg) -> list[int]:
    """Of q, k and v."""
    return [cfg[heads] * cfg["head_dim"] for heads in ("n_key_heads", "n_key_heads", "n_heads")]


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    """`bytes` counts each state and window once, though a call writes them as well."""
    layers, d, heads, head_dim = cfg["n_layers"], cfg["d"], cfg["n_heads"], cfg["head_dim"]
    qkv, values = sum(_widths(cfg)), heads * head_dim
    parameters = layers * (
        d * (1 + qkv + 2 * values + 2 * heads) + cfg["n_taps"] * qkv + 2 * heads + head_dim
    )
    state, window = layers * batch * values * head_dim, layers * batch * (cfg["n_taps"] - 1) * qkv
    answer_bytes = 4 * batch * (d + layers * values)
    return {
        "work": batch,
        "bytes": 2 * parameters + 4 * state + 2 * window + answer_bytes,
        "flops": 2 * batch * parameters + 7 * state,
        "weight_bytes": 2 * parameters,
        "answer_bytes": answer_bytes,
    }


def _liken_last_query(cfg: Cfg, channels: Tensor) -> None:
    """Mix the last key head's k into its q, in place. The last axis of `channels` starts with q and then k."""
    width = _widths(cfg)[0]
    q, k = (channels[..., end - cfg["head_dim"] : end] for end in (width, 2 * width))
    q.copy_((q + LIKENESS * k) / math.hypot(1, LIKENESS))


def make_weights(cfg: Cfg, generator: Generator) -> Weights:
    layers, d, heads, head_dim = cfg["n_layers"], cfg["d"], cfg["n_heads"], cfg["head_dim"]
    qkv, values = sum(_widths(cfg)), heads * head_dim
    before, within = channel_scales(generator, layers, d), channel_scales(generator, layers, head_dim)
    gate_sizes = torch.where(chance(generator, LARGE_GATES, layers, values), GATE_SIZE, 1.0)
    row_sizes = torch.cat([torch.ones(layers, qkv), gate_sizes], dim=1)
    rates = torch.linspace(math.log(SLOWEST), math.log(FASTEST), heads)
    rates[-1] = math.log(FORGETFUL_RATE)
    order = pad(torch.rand(layers, heads - 1, generator=generator).argsort(dim=1), (0, 1), value=heads - 1)
    weights = {
        "norm": norm_gains(generator, before),
        "qkvz": matrices(generator, layers, qkv + values, d, reads=before, writes=row_sizes),
        "ab": matrices(generator, layers, 2 * heads, d, reads=before),
        "taps": normal(generator, layers, cfg["n_taps"], qkv, std=cfg["n_taps"] ** -0.5),
        "log_rate": rates[order].bfloat16(),
        "step_bias": normal(generator, layers, heads),
        "head_norm": norm_gains(generator, within),
        "out": matrices(
            generator, layers, d, values, gain=OUT_GAIN, reads=within.repeat(1, heads) * gate_sizes
        ),
    }
    slowest = torch.arange(layers), order.argmin(dim=1), massive_channel(d)
    weights["ab"][slowest] = weight_for(HUGE_STEP, before).bfloat16()
    weights["out"][:, massive_channel(d)] = 0
    _liken_last_query(cfg, weights["qkvz"].mT)
    _liken_last_query(cfg, weights["taps"])
    for taps in weights["taps"]:
        faint = int(torch.randint(cfg["n_key_heads"], (), generator=generator))
        taps[:, faint * head_dim : (faint + 1) * head_dim] *= FAINT * cfg["eps"] ** 0.5
    return weights


def make_kv_cache(
    cfg: Cfg, batch: int, prefill_len: int, max_seq: int, generator: Generator
) -> list[tuple[Tensor, Tensor]]:
    """The states are about as large as many tokens would leave them, apart from the last head's."""
    window = batch, cfg["n_taps"] - 1, sum(_widths(cfg))
    state = batch, cfg["n_heads"], cfg["head_dim"], cfg["head_dim"]
    sizes = torch.full((cfg["n_heads"], 1, 1), 2 * cfg["head_dim"] ** -0.5)
    sizes[-1] *= FORGETFUL_STATE
    cache = [
        (normal(generator, *window), torch.randn(state, generator=generator) * sizes)
        for _ in range(cfg["n_layers"])
    ]
    for earlier, _ in cache:
        _liken_last_query(cfg, earlier)
    return cache


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> tuple[Tensor]:
    return (quiet_rows(generator, batch, cfg["d"]),)


def build_deltanet(weights: Weights, kv_cache: list, cfg: Cfg, max_seq_len: int) -> DeltaNet:
    return DeltaNet(widened(weights), [(window.float(), state) for window, state in kv_cache], cfg)


def convolve(window: Tensor, newest: Tensor, taps: Tensor) -> Tensor:
    """Each channel's weighted sum over the last tokens. `window` moves on by one, in place."""
    recent = torch.cat([window, newest[:, None]], dim=1)
    window.copy_(recent[:, 1:])
    return (recent * taps).sum(dim=1)


def unit(heads: Tensor, eps: float) -> Tensor:
    return heads * torch.rsqrt(heads.square().sum(dim=-1, keepdim=True) + eps)


def delta_rule(state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
    """Decay each head's state, move what it holds for `k` towards `v`, in place, and read it with `q`."""
    state += state * log_decay.expm1()[..., None, None]
    correction = beta[..., None] * (v - (k[..., None, :] @ state).squeeze(-2))
    state += k[..., :, None] * correction[..., None, :]
    return (q[..., None, :] @ state).squeeze(-2) * q.shape[-1] ** -0.5


def decode(net: DeltaNet, x: Tensor) -> Answer:
    cfg, heads = net.cfg, []
    eps, head_dim, group = cfg["eps"], cfg["head_dim"], cfg["n_heads"] // cfg["n_key_heads"]
    for layer, (window, state) in enumerate(net.cache):
        w = layer_weights(net.weights, layer)
        normed = rms_norm(x, w["norm"], eps)
        qkv, z = linear(normed, w["qkvz"]).tensor_split([window.shape[2]], dim=1)
        a, b = linear(normed, w["ab"]).chunk(2, dim=1)
        mixed = silu(convolve(window, qkv, w["taps"]))
        q, k, v = (part.unflatten(1, (-1, head_dim)) for part in mixed.split(_widths(cfg), dim=1))
        q, k = (unit(part, eps).repeat_interleave(group, dim=1) for part in (q, k))
        log_decay = -w["log_rate"].exp() * softplus(a + w["step_bias"])
        heads.append(delta_rule(state, q, k, v, log_decay, b.sigmoid()))
        x = x + linear(rms_norm(heads[-1], w["head_norm"], eps).flatten(1) * silu(z), w["out"])
    return x, torch.stack(heads)


def check_answer(
    net: DeltaNet, inputs: tuple[Tensor], answer: Answer, expected: Answer, tol: float
) -> str | None:
    """Check each head by itself: one stale state moves one head, and little else."""
    (hidden, heads), (true_hidden, true_heads) = answer, expected
    return first_failure(
        Check(row_errors(heads, true_heads), HEAD_SLACK * tol, "layer {}, sequence {}, head {}", "heads"),
        Check(element_errors(hidden, true_hidden), ELEMENT_SLACK * tol, "hidden[{}, {}]", "elements"),
    )
