"""A matrix times a vector. The small size has 4 rows, and the full one more than an H100 holds large blocks."""

from spec import MegaSpec

MODEL = """
import torch

SMALL = {"rows": 4, "d": 64}

def cost(cfg, batch):
    return {"work": 1, "weight_bytes": 2 * cfg["rows"] * cfg["d"], "answer_bytes": 4 * cfg["rows"]}

def make_weights(cfg, generator):
    return {"w": torch.randn(cfg["rows"], cfg["d"], generator=generator).bfloat16()}

def make_inputs(cfg, batch, position, generator):
    return (torch.randn(cfg["d"], generator=generator),)

def build(weights, kv_cache, cfg, max_seq_len):
    return weights["w"].float()

def step(w, x):
    return w @ x
"""

SPEC = MegaSpec(
    name="rows",
    title="A matrix times a vector",
    cfg={"rows": 300, "d": 16384},
    model_src=MODEL,
    entry_build="build",
    entry_step="step",
    correct_steps=2,
    prof_steps=2,
    tol=0.01,
    bytes_per_step=0,
    reward_metric="products/s",
    reward_work=1,
).validate()
