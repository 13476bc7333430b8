"""What the fake GPU doesn't offer is `Unsupported`, since it is no fault of the solution."""

import re
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from grader.emulator.errors import Unsupported

# How torch and ctypes say that CUDA itself is missing.
_NO_CUDA = (
    r"not compiled with CUDA|No CUDA GPUs|no NVIDIA driver|requires CUDA support|dummy base class",
    r"without ATen_cuda|not linked with support for cuda|type torch\.cuda\.\w+ not available",
    r"Cannot access accelerator|cpu backend doesn't support events|deserialize object on a CUDA device",
    r"'torch\._C' has no attribute '_(cuda|cudnn|nccl)|cannot import name '_cuda|__cuda_array_interface__",
    r"driver version is insufficient|no CUDA-capable device",
    r"NCCL built in|NCCL is only supported|NVML Shared Library|No viable backend for scaled_dot",
    r"libcuda(rt)?\.so\S*:? cannot|libcudart functions unavailable",
    r"checkpoint: Recomputed values",  # its hooks see the CPU in one pass, and the fake GPU in the other
)


class _UnsupportedAttribute(Unsupported, AttributeError):
    """`hasattr` and `getattr` with a default still work."""


class Partial:
    """A stand-in that has only some of the real thing's attributes."""

    def __getattr__(self, name: str) -> Any:
        raise _UnsupportedAttribute(f"the emulator's {type(self).__name__} has no {name}; that needs a GPU")


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(f"{what} needs a GPU")

    return refuse


def start_cuda() -> NoReturn:
    """Stands in for what torch calls before any real use of CUDA."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    in_cuda = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("torch.cuda")]
    what = f"torch.cuda.{in_cuda[-1].f_code.co_qualname}" if in_cuda else "this use of CUDA"
    raise Unsupported(f"{what} needs a GPU")


def lacks_cuda(error: BaseException) -> bool:
    said = traceback.format_exception_only(error)[0]  # which, unlike `str`, can't raise
    return not isinstance(error, Unsupported) and any(re.search(words, said) for words in _NO_CUDA)
