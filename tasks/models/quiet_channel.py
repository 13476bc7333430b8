"""Logits in the hundreds behind a norm, on some rows only.

A norm's output is bounded, so such a logit needs a weight that would swamp every ordinary row. So the massive channel
is kept *quiet*: it is zero unless it is massive, and no layer writes to it. A weight on it then acts only on those
rows.
"""

from hard_inputs import hard_rows, massive_channel
from torch import Generator, Tensor


def quiet_rows(generator: Generator, *shape: int) -> Tensor:
    """`hard_rows`, with the massive channel zeroed where it isn't massive."""
    rows = hard_rows(generator, *shape)
    channel = rows[..., massive_channel(shape[-1])]
    channel *= channel > 0.95 * rows.norm(dim=-1)
    return rows


def weight_for(logit: float, scales: Tensor) -> Tensor:
    """The weight on the massive channel that gives this logit, after norms with the channel scales (..., d)."""
    d = scales.shape[-1]
    return logit / d**0.5 / scales[..., massive_channel(d)]
