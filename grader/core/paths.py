"""Where the shipped files and the user's cache are."""

import itertools
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them inside the package, and a checkout beside it.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent
TASKS = SHIPPED / "tasks"
SOLUTIONS = SHIPPED / "solutions"
PUBLISHED = SHIPPED / "results" / "published"
RUNS = Path("results", "runs")


def expanded(path: str | Path) -> Path:
    """With `~` spelt out, or left as it is where there is no such home. `Path.expanduser` raises there."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path.absolute(), *path.absolute().parents) if os.path.lexists(each))


def is_writable_folder(path: Path) -> bool:
    return os.access(path, os.W_OK | os.X_OK) and path.is_dir()


def cache_home() -> Path:
    """In the user's cache; or, where that is missing or read-only, in the temporary folder."""
    home = expanded("~")
    cache = os.environ.get("XDG_CACHE_HOME") or (os.path.isdir(home) and home / ".cache")  # noqa: PTH112
    if cache and is_writable_folder(nearest_existing(usual := Path(os.path.realpath(cache), "megaspec"))):
        return usual
    return _private_folder(Path(tempfile.gettempdir()).resolve())


def _private_folder(shared: Path) -> Path:
    """The same one each time. A cache holds code that will run, so pass over whatever another user could plant."""
    numbers = itertools.count()
    while True:
        folder = shared / f"megaspec-cache-{os.geteuid()}-{next(numbers)}"
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
            return folder


def write_whole(path: Path, content: bytes) -> None:
    """A reader finds the old file or the new one, and never a part, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
