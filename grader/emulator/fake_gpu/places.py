"""Where each tensor is said to be. All are really on the CPU; the place belongs to the storage, so views follow."""

import gc
import weakref
from collections.abc import Iterable
from enum import Enum
from typing import Any

import torch
from torch import Tensor

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_BLOCK_BYTES = 512  # torch's CUDA allocator rounds up to this


class Place(Enum):
    DEVICE = "device"
    HOST = "host"
    PINNED = "pinned"  # on the host, where a kernel can reach it
    EITHER = "either"  # counts as on the device, but may be used as if on the host too

    @property
    def on_device(self) -> bool:
        return self is Place.DEVICE or self is Place.EITHER


class Places:
    """Use it with torch function modes off. Unless it is `strict`, no tensor is refused for its place."""

    def __init__(self) -> None:
        self.strict = False
        self.unmarked = Place.EITHER  # of a tensor whose making the fake GPU didn't see
        self.device_bytes = self.most_device_bytes = 0
        self._marks: weakref.WeakKeyDictionary[torch.UntypedStorage, Place] = weakref.WeakKeyDictionary()

    def of(self, tensor: Tensor) -> Place:
        if not torch._C._has_storage(tensor):
            return Place.EITHER
        place = self._marks.get(tensor.untyped_storage(), self.unmarked)
        return place if self.strict or place is Place.PINNED else Place.EITHER

    def of_result(self, tensors: Iterable[Tensor]) -> Place | None:
        """Where what is computed from these goes. None if there are none."""
        places = {self.of(tensor) for tensor in tensors}
        for place in (Place.DEVICE, Place.EITHER):
            if place in places:
                return place
        return Place.HOST if places else None

    def put(self, tensor: Tensor, place: Place) -> None:
        """A storage stays where it was first put."""
        if not torch._C._has_storage(tensor) or (storage := tensor.untyped_storage()) in self._marks:
            return
        self._marks[storage] = place
        if place is Place.DEVICE:
            size = -(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES
            self._allocate(size)
            weakref.finalize(storage, self._allocate, -size)

    def reachable(self) -> list[torch.UntypedStorage]:
        """All that a kernel could be given. Unless it is strict, that is every tensor of the process."""
        if self.strict:
            return [storage for storage, place in list(self._marks.items()) if place is not Place.HOST]
        found = (each for each in gc.get_objects() if type(each) in (Tensor, torch.nn.Parameter))
        return [each.untyped_storage() for each in found if each.is_cpu and torch._C._has_storage(each)]

    def is_host_address(self, address: int) -> bool:
        return self.strict and any(
            place is Place.HOST and 0 <= address - storage.data_ptr() < storage.nbytes()
            for storage, place in list(self._marks.items())
        )

    def _allocate(self, size: int) -> None:
        self.device_bytes += size
        self.most_device_bytes = max(self.most_device_bytes, self.device_bytes)


def place_named(device: Any) -> Place:
    """The place that a `device=` argument stands for."""
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if named.type == "cuda" and named.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal; there is one GPU, so no {named}")
    return Place.DEVICE if named.type == "cuda" else Place.HOST
