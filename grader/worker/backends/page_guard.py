"""Makes memory fault when the host touches it, as a GPU's does. Else NumPy could read it through `data_ptr()`."""

import ctypes
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class PageGuard:
    """For memory that has its pages to itself."""

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        self._is_on, self._users, self._lock = False, 0, threading.Lock()

    def turn(self, on: bool) -> None:
        with self._lock:
            self._is_on = on
            self._protect()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Around the device's own work, on any thread."""
        self._count_users(1)
        try:
            yield
        finally:
            self._count_users(-1)

    def _count_users(self, change: int) -> None:
        with self._lock:
            self._users += change
            self._protect()

    def _protect(self) -> None:
        access = _PROT_NONE if self._is_on and not self._users else mmap.PROT_READ | mmap.PROT_WRITE
        if _mprotect(self._address, self._size, access):
            raise OSError(ctypes.get_errno(), "the inputs' memory could not be protected")
