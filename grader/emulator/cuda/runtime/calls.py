"""How a call from C++ reaches its function, and how that fails."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeVar

from grader.emulator.errors import KernelFault, Unsupported

Int = Annotated[int, "32 bits"]  # the rest of its word holds anything. A plain `int` is a pointer or a size
F = TypeVar("F", bound=Callable[..., int | None])
FORWARDED: list[str] = []  # the names that an extension can link to
_functions: dict[str, Callable[..., int | None]] = {}


class Code(Enum):
    """The members of cudaError_t that are met here, with CUDA's words for them."""

    SUCCESS = 0, "no error"
    INVALID_VALUE = 1, "invalid argument"
    OUT_OF_MEMORY = 2, "out of memory"
    INVALID_CONFIGURATION = 9, "invalid configuration argument"
    INVALID_SYMBOL = 13, "invalid device symbol"
    INVALID_FUNCTION = 98, "invalid device function"
    INVALID_DEVICE = 101, "invalid device ordinal"
    INVALID_HANDLE = 400, "invalid resource handle"
    OUT_OF_RESOURCES = 701, "too many resources requested for launch"
    GRID_TOO_LARGE = 720, "too many blocks in cooperative launch"


class CudaError(Exception):
    """The call returns this error's number, as CUDA's would."""

    def __init__(self, code: Code, cause: str) -> None:
        self.number, words = code.value
        super().__init__(cause if cause.startswith(words) else f"{words}: {cause}")


@dataclass
class State:
    last_error: int = 0
    texts: dict[int, str] = field(
        default_factory=lambda: dict(code.value for code in Code)
    )  # the latest for each
    refused: dict[int, CudaError] = field(
        default_factory=dict
    )  # by kernel, until the solution asks for the error
    objects: dict[int, Any] = field(
        default_factory=dict
    )  # allocations, events and graphs, by address or handle
    blocking_streams: set[int] = field(default_factory=set)

    def check_launches(self) -> None:
        """On a GPU, such a launch does nothing, and torch's next kernel raises its error."""
        if self.refused:
            raise KernelFault(
                f"CUDA refuses a launch, and the error is not checked: {self.refused.popitem()[1]}"
            )


_states: list[State] = []


@contextmanager
def fresh() -> Iterator[State]:
    _states.append(State())
    try:
        yield _states[-1]
    finally:
        _states.pop()


def state() -> State:
    if not _states:
        raise Unsupported("this extension was built for the fake GPU, and is used after leaving it")
    return _states[-1]


def helper(function: F) -> F:
    """For a function that `stand_in.cpp` calls by name."""
    _functions[function.__name__] = function
    return function


def exported(*other_names: str) -> Callable[[F], F]:
    """For one of CUDA's functions. It need not list the last parameters, if they make no difference."""

    def register(function: F) -> F:
        for name in (function.__name__, *other_names):
            _functions[name] = function
            FORWARDED.append(name)
        return function

    return register


def answer(name: str, *words: int) -> int:
    function = _functions[name]
    kinds = [kind for parameter, kind in function.__annotations__.items() if parameter != "return"]
    arguments = [
        ctypes.c_int(word).value if kind == Int else word for kind, word in zip(kinds, words, strict=False)
    ]
    try:
        return function(*arguments) or 0
    except CudaError as error:
        state().last_error, state().texts[error.number] = error.number, str(error)
        return error.number


def put(address: int, value: float, kind: Any = ctypes.c_size_t) -> None:
    if address:
        kind.from_address(address).value = value


def text_at(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def error_text(number: int) -> int:
    """The address of a text that lasts."""
    return ctypes.addressof(_lasting(state().texts.get(number, f"CUDA error {number}")))


@cache
def _lasting(text: str) -> Any:
    return ctypes.create_string_buffer(text.encode())


@exported()
def cudaPeekAtLastError() -> int:
    return state().last_error


@exported()
def cudaGetLastError() -> int:
    state().refused.clear()
    number, state().last_error = state().last_error, 0
    return number


@exported()
def cudaSetDevice(device: Int) -> None:
    if device:
        raise CudaError(Code.INVALID_DEVICE, f"there is one GPU, so no device {device}")


@exported()
def cudaGetDevice(result: int) -> None:
    put(result, 0, ctypes.c_int)


@exported()
def cudaGetDeviceCount(result: int) -> None:
    put(result, 1, ctypes.c_int)


@helper
def unknown_attribute(number: Int) -> None:
    raise Unsupported(f"the emulator's cudaDeviceGetAttribute lacks attribute {number}, so it needs a GPU")


@helper
def find_driver_function(name: int) -> None:
    if text_at(name) != "cuTensorMapEncodeTiled":
        raise Unsupported(f"it uses {text_at(name)}, which the emulator lacks, so it needs a GPU")


@exported(
    *(
        "cudaDeviceSetCacheConfig",
        "cudaFuncSetCacheConfig",
        "cudaDeviceSetSharedMemConfig",
        "cudaDeviceSetLimit",
    ),
    *("cudaStreamSetAttribute", "cudaCtxResetPersistingL2Cache", "cudaMemAdvise", "cudaMemPrefetchAsync"),
    *("cudaGraphUpload", "cudaProfilerStart", "cudaProfilerStop", "cuInit"),
)
def cudaSetDeviceFlags() -> None:
    """These are hints, which change no value."""
