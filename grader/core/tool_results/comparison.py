"""A comparison as plain data. docs/commands.md lists its keys."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from grader.core.record import DeviceName
from grader.core.verdict import Status

Verdict = Literal["faster", "slower", "same", "unclear"]
CONFIDENCE = 0.99  # of a comparison's interval
NOT_MODELLED = "the two have no modelled times at one size; --size full gives them"


class Side(Struct, kw_only=True):
    solution: str
    solution_sha256: str
    status: Status
    reason: str
    rate: float | None = None
    call_us: float | None = None
    device_us: float | None = None
    bandwidth_share: float | None = None
    flops_share: float | None = None
    kernels_per_call: float | None = None
    rel_error: float | None = None
    modelled_us: float | None = None


class Comparison(Struct, kw_only=True):
    verdict: Verdict = "unclear"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    modelled: bool = False  # the verdict, the ratio and the interval come from modelled times
    model_is_checked: bool | None = None  # on `target_gpu`
    # What was changed for those times, if the real size is past the emulator's budget.
    cut_to: dict[str, Any] = {}
    bitwise_identical: bool | None = None
    pair_ratios: list[float] = []
    old: Side
    new: Side
    task: str
    cfg: dict[str, Any]
    metric: str
    device: DeviceName
    hardware: str
    target_gpu: str | None = None  # the card that the emulator stood for
    toolchain: dict[str, str]

    @property
    def exit_code(self) -> int:
        """0 if the sides could be compared, whichever won."""
        return max(0 if side.status.is_right else side.status.exit_code for side in (self.old, self.new))


class RegressResult(Struct, kw_only=True):
    """What `regress` says of one solution."""

    task: str = ""
    solution: str = ""
    verdict: str
    detail: str = ""
    failed: bool = False
    rate: float | None = None
    comparison: Comparison | None = None

    @property
    def exit_code(self) -> int:
        return Status.ERROR.exit_code if self.verdict == Status.ERROR else int(self.failed)


def why_nothing_was_checked(results: Sequence[RegressResult]) -> str | None:
    """Such a run of `regress` fails, since it would stay green whatever broke."""
    skipped = [
        each for each in results if each.verdict in (Status.UNSUPPORTED, "removed") and not each.failed
    ]
    if len(skipped) < len(results):
        return None
    kinds = " or ".join(sorted({each.verdict for each in skipped}))
    return f"nothing could be checked: every solution is {kinds}"
