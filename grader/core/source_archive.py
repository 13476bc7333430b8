"""A solution's files as one plain tar file, with the entry file first.

Loose files would be a danger among records: a solution could bring a forged record of its own, or a conftest.py.
"""

import io
import tarfile
from pathlib import PurePosixPath

from grader.core.solution import MAX_BYTES, MAX_FILES, MAX_PYTHON_BYTES, Solution

MAX_ARCHIVE_BYTES = 2 * MAX_BYTES  # with room for the headers


def pack(solution: Solution) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", encoding="utf-8") as archive:
        for name in sorted(solution.files, key=lambda name: (name != solution.entry, name)):
            member = tarfile.TarInfo(name)
            member.size = len(solution.files[name])
            archive.addfile(member, io.BytesIO(solution.files[name]))
    return packed.getvalue()


def unpack(packed: bytes, name: str) -> Solution:
    """Raises ValueError unless it holds what could have been read from a solution's own folder."""
    files: dict[str, bytes] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:", encoding="utf-8") as archive:
            for member in archive:
                if member.type != tarfile.REGTYPE or member.issparse() or not _stays_inside(member.name):
                    raise ValueError(f"{member.name!a} is not a plain file within the solution's folder")
                if member.name in files or len(files) == MAX_FILES:
                    raise ValueError(f"it holds a file twice, or more than {MAX_FILES} files")
                files[member.name] = packed[member.offset_data : member.offset_data + member.size]
    except tarfile.TarError as error:
        raise ValueError(f"it is no whole tar file: {error}") from error
    if not files:
        raise ValueError("it is empty")
    entry = next(iter(files))
    if (
        sum(len(files[path]) for path in files if path == entry or path.endswith(".py"))
        > 2 * MAX_PYTHON_BYTES
    ):
        raise ValueError("it holds more Python than a solution may")
    return Solution(name, entry, files)


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    is_plain = bool(path.parts) and str(path) == name == name.encode(errors="replace").decode()
    return is_plain and not path.is_absolute() and ".." not in path.parts
