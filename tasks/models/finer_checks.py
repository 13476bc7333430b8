"""The parts of a `check_answer` that says where an answer is wrong."""

from typing import NamedTuple

from torch import Tensor

MEDIAN_TO_RMS = 1.48  # for normal numbers


class Check(NamedTuple):
    errors: Tensor  # one for each part of the answer
    limit: float
    place: str  # with a {} for each axis of `errors`, as in "layer {}, head {}"
    parts: str = "parts"  # what each error is of, as in "heads"


def row_errors(answer: Tensor, expected: Tensor, least_norm: float | Tensor = 1e-30) -> Tensor:
    """The relative error of each row, which is along the last axis. A smaller row counts as `least_norm`."""
    answer, expected = answer.float(), expected.float()
    return (answer - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=least_norm)


def element_errors(answer: Tensor, expected: Tensor) -> Tensor:
    """Each number's error, relative to its own size or to a typical one's in its row, whichever is larger.

    What is typical comes from the median, so that a massive activation doesn't hide the rest of its row.
    """
    sizes = expected.float().abs()
    typical = MEDIAN_TO_RMS * sizes.median(dim=-1, keepdim=True).values
    return (answer.float() - expected.float()).abs() / sizes.maximum(typical).clamp(min=1e-30)


def first_failure(*checks: Check) -> str | None:
    """The first place that is over its limit, in the first check that has one; or None."""
    for errors, limit, place, parts in checks:
        failed = (~(errors <= limit)).nonzero()  # NaN fails too
        if len(failed):
            first = failed[0].tolist()
            error = errors[tuple(first)]
            cause = over_limit(float(error), limit) if error.isfinite() else "holds NaN or infinity"
            return f"{place.format(*first)}: {cause} ({len(failed)} of {errors.numel()} {parts} fail)"
    return None


def first_difference(answer: Tensor, expected: Tensor, place: str) -> str | None:
    """The first whole number that differs; or None. `place` has a {} for each axis."""
    for first in (answer != expected).nonzero()[:1].tolist():
        return f"{place.format(*first)}: {int(answer[tuple(first)])}, but should be {int(expected[tuple(first)])}"
    return None


def over_limit(error: float, limit: float) -> str:
    """The error has as many digits as it needs to read as larger than the limit."""
    shown_limit = f"{limit:.6g}"
    shown = (f"{error:.{digits}g}" for digits in range(2, 18))
    return f"error {next((text for text in shown if float(text) > float(shown_limit)), error)}, limit {shown_limit}"
