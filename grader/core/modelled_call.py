"""The modelled time of a whole call, and how far it can be trusted."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from grader.core.modelled import PUBLIC_ERROR, SHIPPED_ERROR, Figure, KernelTime

MOST_KERNELS = 4
PAIR_ERROR = 0.1  # of the ratio of two solutions' modelled times; a smaller difference proves nothing


class CallTime(Struct, frozen=True):
    """From the start of a call's first kernel to the end of its last. A copy on the device counts as one."""

    us: Annotated[float, Meta(gt=0, le=1e30)]
    dram_bytes: Figure  # of the solution's own kernels, as is the next
    l2_bytes: Figure
    card_sms: Annotated[int, Meta(ge=1, le=1024)]
    is_checked: bool  # the model, against real times from that card
    # The longest launch of each of its longest own kernels, the longest first.
    kernels: Annotated[list[KernelTime], Meta(max_length=MOST_KERNELS)]


class Modelled(Struct, frozen=True):
    """A call's time, with the size that it is for. That is less than the real size if the budget cut it."""

    call: CallTime
    settings: dict[str, Any]
    least_bytes: float  # that the task needs at that size


def known_error(card: str | None, is_checked: bool | None) -> str:
    """What goes beside every modelled time."""
    errors = f"{SHIPPED_ERROR:.0%} for the shipped solutions, and by {PUBLIC_ERROR:.0%} for other kernels"
    if is_checked:
        return f"the model is typically off by {errors}"
    return (
        f"the model is unchecked on the {(card or '').upper()}; on the H100 it is typically off by {errors}"
    )
