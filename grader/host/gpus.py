"""The GPUs that this process may use, found through NVML, which doesn't start CUDA.

CUDA numbers GPUs differently from NVML, so a lock and a worker always name a GPU by its UUID.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

DEVICE_FOLDER = Path("/dev")
UNKNOWN_NAME, UNKNOWN_CAPABILITY = "unknown NVIDIA GPU", (0, 0)  # for a card that NVML can't describe
# FP32 cores, from the throughput table of the CUDA C++ Programming Guide. Every later card has 128.
_CORES_PER_SM = {(7, 0): 64, (7, 5): 64, (8, 0): 64}


@dataclass(frozen=True)
class InstalledGpu:
    """A card, or one instance of a card that MIG has divided."""

    name: str
    uuid: str  # what to put in CUDA_VISIBLE_DEVICES
    capability: tuple[int, int]


def chosen(uuid: str | None) -> InstalledGpu | None:
    """The GPU that a job runs on: the visible one with this UUID, or by default the first."""
    return next((gpu for gpu in visible() if uuid in (None, gpu.uuid)), None)


def visible() -> list[InstalledGpu]:
    """CUDA_VISIBLE_DEVICES is read as CUDA reads it: up to the first entry that names no GPU."""
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(dict.fromkeys(_installed().values()))
    named = takewhile(bool, (_named(entry.strip()) for entry in variable.split(",")))
    return list(dict.fromkeys(filter(None, named)))


def any_installed() -> bool:
    """Whether there is a GPU that we may open, even one that CUDA_VISIBLE_DEVICES hides."""
    return bool(_installed())


def driver_cuda() -> tuple[int, int] | None:
    """The newest version of CUDA that the driver runs, if NVML can tell."""
    import pynvml

    with suppress(pynvml.NVMLError), _nvml_started(pynvml):
        return divmod(pynvml.nvmlSystemGetCudaDriverVersion() // 10, 100)  # 12040 is 12.4
    return None


@cache
def sm_count(gpu: InstalledGpu) -> int | None:
    """NVML counts the SMs of a MIG instance, but only the cores of a whole card. None if it can't tell."""
    import pynvml

    with suppress(pynvml.NVMLError), _nvml_started(pynvml):
        device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        if gpu.uuid.startswith("MIG-"):
            return int(pynvml.nvmlDeviceGetAttributes(device).multiprocessorCount)
        return int(pynvml.nvmlDeviceGetNumGpuCores(device)) // _CORES_PER_SM.get(gpu.capability, 128)
    return None


def _named(entry: str) -> InstalledGpu | None:
    """An entry is an index, a UUID, or enough of the start of a UUID to tell which."""
    installed = _installed()
    if entry in installed or not entry.startswith(("GPU-", "MIG-")):
        return installed.get(entry)
    if installed and all(map(str.isdecimal, installed)):  # NVML gave no UUIDs, so leave the entry to CUDA
        return _unknown(entry)
    matches = {gpu for spelling, gpu in installed.items() if spelling.startswith(entry)}
    return matches.pop() if len(matches) == 1 else None


@cache
def _installed() -> dict[str, InstalledGpu]:
    """Each GPU that we may open, under every spelling that CUDA_VISIBLE_DEVICES has for it."""
    import pynvml

    try:
        with _nvml_started(pynvml):
            return dict(_cards(pynvml))
    except pynvml.NVMLError_NoPermission:
        return {}
    except pynvml.NVMLError:
        # A card whose driver is broken must end in an error, not in `unsupported`, so it still counts.
        cards = list(DEVICE_FOLDER.glob("nvidia[0-9]*"))
        return {str(index): _unknown(str(index)) for index in range(len(cards))}


@contextmanager
def _nvml_started(nvml: Any) -> Iterator[None]:
    nvml.nvmlInit()
    try:
        yield
    finally:
        nvml.nvmlShutdown()


def _cards(nvml: Any) -> Iterator[tuple[str, InstalledGpu]]:
    """An index counts only the cards that we may open, as in nvidia-smi and under Slurm's cgroups."""
    index = 0
    for position in range(nvml.nvmlDeviceGetCount()):
        try:
            spellings = _spellings(nvml, nvml.nvmlDeviceGetHandleByIndex(position))
        except nvml.NVMLError_NoPermission:
            continue
        except nvml.NVMLError:
            # A made-up UUID makes a grade on this card end in an error. With an index, CUDA might use another card.
            yield str(index), _unknown(f"GPU-broken-{index}")
        else:
            yield str(index), next(iter(spellings.values()))
            yield from spellings.items()
        index += 1


def _spellings(nvml: Any, card: Any) -> dict[str, InstalledGpu]:
    """A card that MIG has divided stands for its first instance, since a process can use only one."""
    uuid, capability = nvml.nvmlDeviceGetUUID(card), nvml.nvmlDeviceGetCudaComputeCapability(card)
    found: dict[str, InstalledGpu] = {}
    for instance in _mig_instances(nvml, card):
        gpu = InstalledGpu(nvml.nvmlDeviceGetName(instance), nvml.nvmlDeviceGetUUID(instance), capability)
        ids = nvml.nvmlDeviceGetGpuInstanceId(instance), nvml.nvmlDeviceGetComputeInstanceId(instance)
        found[gpu.uuid] = found[f"MIG-{uuid}/{ids[0]}/{ids[1]}"] = gpu
    return found | {
        uuid: next(iter(found.values()), InstalledGpu(nvml.nvmlDeviceGetName(card), uuid, capability))
    }


def _mig_instances(nvml: Any, card: Any) -> Iterator[Any]:
    with suppress(nvml.NVMLError):  # most cards have no MIG
        for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(nvml.NVMLError):  # the slot is empty, or another user's
                yield nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot)


def _unknown(uuid: str) -> InstalledGpu:
    return InstalledGpu(UNKNOWN_NAME, uuid, UNKNOWN_CAPABILITY)
