"""A task whose cache depends on a choice that nearly ties on every call: rows 0 and 1 score almost alike."""

from pathlib import Path

import torch

from spec import MegaSpec

MARGIN = 0.01


def make_weights(cfg, generator):
    return {"rows": torch.randn(4, 32, generator=generator)}


def make_kv_cache(cfg, batch, prefill_len, max_seq, generator):
    return [torch.randn(32, generator=generator)]


def make_inputs(cfg, batch, position, generator):
    scores = torch.tensor([1.001, 1.0, 0.5, 0.0]) + torch.randn(1, generator=generator)
    return scores, torch.randn(32, generator=generator)


def build(weights, kv_cache, cfg, max_seq_len):
    return weights["rows"], kv_cache[0]


def take(handle, row, x):
    rows, state = handle
    return state.add_(rows[row] + x), row


def step(handle, scores, x):
    return take(handle, scores.argmax(), x)


def follow(handle, answer, scores, x):
    """Careless on purpose: it raises on an id that is out of range, and lets a NaN through."""
    near = scores[answer[1]] >= scores.max() - MARGIN and answer[1] >= 0
    state, row = take(handle, answer[1] if near else scores.argmax(), x)
    return state + 0 * answer[0], row


def check_answer(handle, inputs, answer, expected, tol):
    assert torch.equal(handle[1], expected[0]), "the handle must be the one that followed this call"


SPEC = MegaSpec(
    name="walk",
    title="Add the best row to a state",
    cfg={},
    model_src=Path(__file__).read_text(encoding="utf-8"),
    entry_build="build",
    entry_step="step",
    max_seq=4,
    correct_steps=5,
    decode_steps=5,
    prof_steps=1,
    tol=1e-3,
    max_kernels_per_step=50,
    min_dominant_share=0,
    bytes_per_step=0,
    reward_metric="calls/s",
    reward_work=1,
)
