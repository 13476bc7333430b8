"""The tile task's inputs, reference and exact check."""

from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "many": {"n_tiles": 1000, "n_workers": 32},
    "ragged": {"n_tiles": 37, "side": 50, "n_workers": 5},
}
AXES = [("row", "column")]
LARGEST = 2  # in an ordinary tile
MOST_LARGE_TILES = 3
# A large tile holds up to 11 times 16. The square of such a number is still exact in bf16, but a sum is not.
LARGE_STEPS, LARGE_STEP = 11, 16

Cfg = dict[str, Any]


def SMALL(settings: Cfg) -> Cfg:
    return {"n_tiles": min(settings["n_tiles"] * 5 // 12, 70), "side": settings["side"] // 2}


def check_cfg(cfg: Cfg) -> None:
    for key in ("n_tiles", "side", "n_workers"):
        if cfg[key] < 1:
            raise ValueError(f"{key} must be at least 1, not {cfg[key]}")
    most = (2**24 - MOST_LARGE_TILES * (LARGE_STEPS * LARGE_STEP) ** 2) // LARGEST**2
    if cfg["n_tiles"] > most:
        raise ValueError(f"n_tiles must be at most {most}, or the sums are not exact in fp32")


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    tiles, area = cfg["n_tiles"], cfg["side"] ** 2
    return {
        "work": tiles,
        "bytes": tiles * area * 2 + area * 4,
        "flops": tiles * area * 2,
        "unfused_kernels": tiles,
        "weight_bytes": 0,
        "answer_bytes": area * 4,
    }


def make_weights(cfg: Cfg, generator: Generator) -> dict[str, Tensor]:
    return {}


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> tuple[Tensor]:
    shape = cfg["n_tiles"], cfg["side"], cfg["side"]
    tiles = torch.randint(-LARGEST, LARGEST + 1, shape, generator=generator, dtype=torch.bfloat16)
    count = int(torch.randint(MOST_LARGE_TILES + 1, (), generator=generator))
    for tile in torch.randint(len(tiles), (count,), generator=generator).tolist():
        tiles[tile] = LARGE_STEP * torch.randint(
            -LARGE_STEPS, LARGE_STEPS + 1, shape[1:], generator=generator
        )
    return (tiles,)


def build_summer(weights: dict[str, Tensor], kv_cache: list, cfg: Cfg, max_seq_len: int) -> None:
    """The reference keeps nothing between calls."""


def sum_squares(handle: None, tiles: Tensor) -> Tensor:
    return tiles.float().square().sum(dim=0)


def check_answer(
    handle: None, inputs: tuple[Tensor], answer: Tensor, expected: Tensor, tol: float
) -> str | None:
    """Every element must be equal. Name the tile that was lost or counted twice, if one explains it all."""
    wrong = (answer != expected).nonzero()
    if not len(wrong):
        return None
    squares = inputs[0].float().square()
    for sign, fate in ((-1, "is missing from the sum"), (1, "is counted twice")):
        culprits = (expected + sign * squares == answer).flatten(1).all(dim=1).nonzero()
        if len(culprits):
            return f"tile {int(culprits[0])} {fate}"
    row, column = wrong[0].tolist()
    return (
        f"row {row}, column {column}: {answer[row, column]:.9g}, not {expected[row, column]:g}"
        f" ({len(wrong)} of {answer.numel()} elements differ)"
    )
