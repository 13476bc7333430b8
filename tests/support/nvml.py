"""Gives pynvml a made-up list of cards. Its error classes stay the real ones."""

from types import SimpleNamespace
from typing import NamedTuple

import pynvml


class Card(NamedTuple):
    name: str
    uuid: str
    capability: tuple = (9, 0)
    instances: tuple | None = None  # MIG's slots, of which an empty one is None
    ids: tuple = ()  # of a MIG instance
    cores: int | None = None  # of a whole card
    sms: int | None = None  # of a MIG instance


def fake_nvml(put, cards, start_error=None, cuda=13000):
    """`put` is setattr, or monkeypatch's. An NVML error code in place of a card is raised on opening it."""

    def given(value, otherwise=None):
        if isinstance(value, int) or (value is None and otherwise):
            raise pynvml.NVMLError(value or otherwise)
        return value

    functions = {
        "Init": lambda: given(start_error),
        "Shutdown": lambda: None,
        "SystemGetCudaDriverVersion": lambda: cuda,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": lambda index: given(cards[index]),
        "DeviceGetHandleByUUID": lambda uuid: next(
            each for card in cards for each in (card, *(card.instances or ())) if each and each.uuid == uuid
        ),
        "DeviceGetNumGpuCores": lambda card: card.cores or given(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "DeviceGetAttributes": lambda instance: SimpleNamespace(multiprocessorCount=instance.sms),
        "DeviceGetName": lambda card: card.name,
        "DeviceGetUUID": lambda card: card.uuid,
        "DeviceGetCudaComputeCapability": lambda card: card.capability,
        "DeviceGetMaxMigDeviceCount": lambda card: len(
            given(card.instances, pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
        "DeviceGetMigDeviceHandleByIndex": lambda card, slot: given(
            card.instances[slot], pynvml.NVML_ERROR_NOT_FOUND
        ),
        "DeviceGetGpuInstanceId": lambda instance: instance.ids[0],
        "DeviceGetComputeInstanceId": lambda instance: instance.ids[1],
    }
    for name, function in functions.items():
        put(pynvml, f"nvml{name}", function)
