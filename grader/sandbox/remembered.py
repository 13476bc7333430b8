"""Small results that the judge keeps between grades, in a folder that no worker can read or write."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from grader.core import paths

MAX_RESULTS = 256
MAX_BYTES_EACH = 4 << 20
T = TypeVar("T")


def _folder() -> Path:
    return paths.cache_home() / "remembered"


def recall(key: str, kind: type[T]) -> T | None:
    try:
        with suppress(OSError):
            os.utime(_folder() / key)
        return msgspec.json.decode((_folder() / key).read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def keep(key: str, result: object) -> None:
    """The results that have gone longest unused make room for it."""
    if len(encoded := msgspec.json.encode(result)) > MAX_BYTES_EACH:
        return
    with suppress(OSError):  # a cache is never worth a verdict
        (folder := _folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        paths.write_whole(folder / key, encoded)
        for old in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns)[MAX_RESULTS:]:
            old.unlink()
