"""`torch.autocast("cuda")` for tensors that are really on the CPU.

The CPU's autocast lowers nearly the same operators as CUDA's. The rest are listed here, from ATen's autocast_mode.h.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_LOWERED = set("addmv addr mv einsum chain_matmul linalg_multi_dot".split())  # noqa: SIM905
_SUMMED_IN_FLOAT32 = set("softmax log_softmax sum prod cumsum cumprod linalg_vector_norm".split())  # noqa: SIM905
_IN_FLOAT32 = set(
    """
    __pow__ __rpow__ __rdiv__ __rtruediv__ acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 pow
    reciprocal rsqrt softplus softmin logsumexp layer_norm rms_norm group_norm norm normalize renorm dist cdist
    pdist cosine_similarity
    """.split()  # noqa: SIM905
)


def call_with_autocast(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    low = torch.get_autocast_dtype("cuda")
    if name in _SUMMED_IN_FLOAT32 and args and _may_be_cast(args[0]):
        has_dtype = kwargs.get("dtype") or any(isinstance(arg, torch.dtype) for arg in args)
        kwargs = kwargs if has_dtype else kwargs | {"dtype": torch.float32}
    elif name in _LOWERED or name in _IN_FLOAT32:
        dtype = low if name in _LOWERED else torch.float32
        args, kwargs = pytree.tree_map(
            lambda arg: arg.to(dtype) if _may_be_cast(arg) else arg, (args, kwargs)
        )
    with torch.autocast("cpu", low):
        return function(*args, **kwargs)


def _may_be_cast(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64
