"""RMSNorm of a vector that a block holds whole. Its gain is folded into the next matrix when that is packed."""

import triton
import triton.language as tl


@triton.jit
def normalise(x: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x) / x.numel + S.eps)
