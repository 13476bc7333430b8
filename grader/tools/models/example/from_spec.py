"""For each row of x, the sum of the positive numbers in gain * x + shift."""

from pathlib import Path

import torch
from torch import Generator, Tensor

from spec import MegaSpec


def make_weights(cfg: dict, generator: Generator) -> dict[str, Tensor]:
    return {name: torch.randn(cfg["width"], generator=generator) for name in ("gain", "shift")}


def make_inputs(cfg: dict, batch: int, position: int, generator: Generator) -> tuple[Tensor]:
    return (torch.randn(cfg["rows"], cfg["width"], generator=generator),)


def build_example(weights: dict, kv_cache: list, cfg: dict, max_seq_len: int) -> dict:
    return weights


def run_example(handle: dict, x: Tensor) -> Tensor:
    return (handle["gain"] * x + handle["shift"]).relu().sum(dim=1)


SPEC = MegaSpec(
    name="example",
    title="Sum the positive part of each row",
    cfg={"rows": 4, "width": 100},
    model_src=Path(__file__).read_text(encoding="utf-8"),
    entry_build="build_example",
    entry_step="run_example",
    tol=1e-4,
).validate()
