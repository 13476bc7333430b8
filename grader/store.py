"""Records on disk, one JSON file each, and the source of each solution. A file is written whole or not at all."""

import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from grader.core import paths, source_archive
from grader.core.record import Record, RecordV1
from grader.core.solution import Baseline, Solution
from grader.core.verdict import UsageError

MAX_RECORD_BYTES = 64 << 20
SOURCES = "sources"
_decoder = msgspec.json.Decoder(Record | RecordV1)


class DamagedRecord(ValueError):
    """A file is not a record that this version can read."""


class NoSource(ValueError):
    """A record's source was not kept, or is not what was graded."""


class AlteredSource(NoSource):
    """There is a file, but it does not hold what was graded."""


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
    """Store the record, and first its source, unless that is there already."""
    # A baseline that the grader wrote is made again from its task.
    if (solution := record.origin.solution) and not isinstance(solution, Baseline):
        _save_source(solution, folder)
    label = re.sub(r"[^A-Za-z0-9_]+", "-", record.solution)[:60]
    path = folder / record.task / f"{record.created:%Y%m%dT%H%M%S}-{label}-{secrets.token_hex(4)}.json"
    paths.write_whole(path, to_json(record) + b"\n")
    return path


def _save_source(solution: Solution, folder: Path) -> None:
    """Writers that race write the same solution, so any may win. A damaged copy is replaced."""
    path = _source_path(folder, solution.sha256)
    with suppress(NoSource):
        _read_source(path, solution.name)
        return
    paths.write_whole(path, source_archive.pack(solution))


def load(path: str | Path) -> Record:
    path = Path(path)
    try:
        if not path.is_file() or path.stat().st_size > MAX_RECORD_BYTES:
            raise ValueError(f"not a plain file of at most {MAX_RECORD_BYTES >> 20} MiB")
        record = _decode(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise DamagedRecord(f"{path}: {error}") from error
    record.origin.path = path
    return record


def load_asked(path: str | Path) -> Record:
    """One that the user has named, so a damaged one is a wrong request."""
    try:
        return load(path)
    except DamagedRecord as damage:
        raise UsageError(f"this is no sound record: {damage}") from damage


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


def load_source(record: Record) -> Solution:
    """The source beside a loaded record, or beside its task's folder. Raises NoSource unless it has the hash."""
    if (file := record.origin.path) and re.fullmatch("[0-9a-f]{64}", record.solution_sha256):
        for folder in file.resolve().parents[:2]:
            if os.path.lexists(path := _source_path(folder, record.solution_sha256)):
                return _read_source(path, record.solution)
    raise NoSource(f"its source, {SOURCES}/{record.solution_sha256[:64]}.tar, is not among the records")


def _source_path(folder: Path, sha256: str) -> Path:
    return folder / SOURCES / f"{sha256}.tar"


def _read_source(path: Path, name: str) -> Solution:
    try:
        if not path.is_file() or path.stat().st_size > source_archive.MAX_ARCHIVE_BYTES:
            raise ValueError("it is no plain file of a solution's size")
        solution = source_archive.unpack(path.read_bytes(), name)
        if solution.sha256 != path.stem:
            raise ValueError("its files have another hash")
    except (OSError, ValueError, RecursionError) as error:
        raise AlteredSource(f"the source in {path} is not what was graded: {error}") from error
    return solution
