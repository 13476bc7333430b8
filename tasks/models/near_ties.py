"""For a task's `follow`: adopt a solution's discrete choices where they nearly tie with the reference's.

`chosen` may hold anything. A row that isn't adopted gets the reference's own choice, so the result is always safe to
index with, and the judge then finds that the solution's ids differ from it.
"""

import torch
from torch import Tensor


def adopt_top_k(scores: Tensor, chosen: Tensor, margin: float | Tensor) -> Tensor:
    """The ids of each row's k best `scores` (..., n), in the shape and dtype of `chosen` (..., k).

    A row of `chosen` is kept, in its own order, if its ids are distinct and in range, and no score that it leaves out
    is more than `margin` above one that it takes. `margin` is a number, or one for each row (...).
    """
    own = scores.topk(chosen.shape[-1]).indices
    ids = chosen.long().clamp(0, scores.shape[-1] - 1)
    in_range = (ids == chosen).all(dim=-1)
    distinct = (ids.sort().values.diff() != 0).all(dim=-1)
    worst_taken = scores.gather(-1, ids).amin(dim=-1)
    best_left = scores.scatter(-1, ids, -torch.inf).amax(dim=-1)
    adopted = in_range & distinct & (best_left <= worst_taken + margin)
    return ids.where(adopted[..., None], own).to(chosen.dtype)


def adopt_argmax(scores: Tensor, chosen: Tensor, margin: float | Tensor) -> Tensor:
    """The id of each row's best score: that in `chosen` (...), if its score is within `margin` of the best."""
    return adopt_top_k(scores, chosen[..., None], margin)[..., 0]
