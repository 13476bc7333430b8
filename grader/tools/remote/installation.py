"""Which code this megaspec is, and how a host gets the same. Run as a module, it prints itself as a wheel."""

import base64
import csv
import hashlib
import io
import re
import shlex
import sys
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

from grader.core import paths

ENVIRONMENT = "~/.megaspec"  # on the host
_NOT_SOURCE = re.compile(r"(^|/)(\.|__pycache__/)")


def _files(folder: Path, place: str) -> dict[str, Path]:
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {f"{place}/{name}": path for name, path in found.items() if not _NOT_SOURCE.search(name)}


def _code() -> dict[str, Path]:
    """By their places in a wheel."""
    found = _files(paths.PACKAGE, "grader") | {"spec.py": paths.PACKAGE.parent / "spec.py"}
    return {name: path for name, path in found.items() if not name.startswith("grader/shipped/")}


@cache
def version() -> str:
    """The release's number and a hash of the grader's code, since one number covers many commits.

    Tasks and solutions are left out of it: each request brings its own.
    """
    digest = hashlib.sha256()
    for name, path in sorted(_code().items()):
        if name.endswith(".py"):
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{metadata.version('megaspec').partition('+')[0]}+h{digest.hexdigest()[:12]}"


def install_command(ssh: list[str]) -> str:
    """For the user's shell. The host's part suits any login shell, and reuses a torch that its python3 has."""
    file = f"{ENVIRONMENT}/megaspec-{version()}-py3-none-any.whl"
    there = (
        f"test -x {ENVIRONMENT}/bin/python || python3 -m venv --system-site-packages {ENVIRONMENT}"
        f" && cat > {file} && {ENVIRONMENT}/bin/python -m pip install {file} && rm {file}"
    )
    return f"{shlex.join([sys.executable, '-m', __name__])} | {shlex.join([*ssh, there])}"


def wheel() -> bytes:
    """Made from the installed files, since an installation need not have the source tree that built it."""
    files = _code()
    for folder in (paths.TASKS, paths.SOLUTIONS, paths.PUBLISHED):
        files |= _files(folder, f"grader/shipped/{folder.relative_to(paths.SHIPPED).as_posix()}")
    contents = {name: path.read_bytes() for name, path in files.items()}
    info = f"megaspec-{version()}.dist-info"
    contents |= {f"{info}/{name}": "\n".join([*lines, ""]).encode() for name, lines in _about().items()}
    contents[f"{info}/RECORD"] = _listing(contents, f"{info}/RECORD")
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _about() -> dict[str, list[str]]:
    own = metadata.metadata("megaspec")
    kept = ("Requires-Python", "Requires-Dist", "Provides-Extra")
    needs = [f"{key}: {value}" for key in kept for value in own.get_all(key, [])]
    return {
        "METADATA": ["Metadata-Version: 2.1", "Name: megaspec", f"Version: {version()}", *needs],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "megaspec = grader.cli:main"],
    }


def _listing(contents: dict[str, bytes], own_name: str) -> bytes:
    rows = csv.writer(text := io.StringIO())
    for name, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


if __name__ == "__main__":
    sys.stdout.buffer.write(wheel())
