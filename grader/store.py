"""Records on disk: one JSON file each, written whole or not at all, and never changed."""

import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from grader.core import paths
from grader.core.record import Record, RecordV1
from grader.core.verdict import UsageError

MAX_RECORD_BYTES = 64 << 20
_decoder = msgspec.json.Decoder(Record | RecordV1)


class DamagedRecord(ValueError):
    """A file is not a record that this version can read."""


@dataclass
class Found:
    records: list[Record] = field(default_factory=list)
    damaged: list[DamagedRecord] = field(default_factory=list)


def check_writable(folder: Path) -> None:
    """Refuse, before a grade is spent, a folder that its record couldn't go to."""
    if not paths.is_writable_folder(existing := paths.nearest_existing(folder)):
        raise UsageError(f"can't keep records in {folder}: {existing} is not a writable folder")


def to_json(record: Record) -> bytes:
    return msgspec.json.encode(record)


def save(record: Record, folder: Path) -> Path:
    label = re.sub(r"[^A-Za-z0-9_]+", "-", record.solution)[:60]
    path = folder / record.task / f"{record.created:%Y%m%dT%H%M%S}-{label}-{secrets.token_hex(4)}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with partial.open("xb") as file:
            file.write(to_json(record) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def load(path: str | Path) -> Record:
    path = Path(path)
    try:
        if not path.is_file() or path.stat().st_size > MAX_RECORD_BYTES:
            raise ValueError(f"not a plain file of at most {MAX_RECORD_BYTES >> 20} MiB")
        return _decode(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise DamagedRecord(f"{path}: {error}") from error


def _decode(text: str) -> Record:
    try:
        return _decoder.decode(text)
    except msgspec.ValidationError:
        match msgspec.json.decode(text):
            case {"format": int(number)} if number > Record.format:
                raise ValueError(
                    f"it has format {number}, from a later megaspec; upgrade to read it"
                ) from None
        raise


def load_all(folders: Iterable[Path]) -> Found:
    """Every record under the folders. A damaged one is listed, and hides no other."""
    found = Found()
    for path in sorted({path for folder in folders for path in folder.resolve().rglob("*.json")}, key=str):
        try:
            found.records.append(load(path))
        except DamagedRecord as damage:
            found.damaged.append(damage)
    return found
