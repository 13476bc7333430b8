"""Which code this megaspec is, and how a host gets the same. Run as a module, it prints itself as a wheel."""

import hashlib
import shlex
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from grader.core import paths
from grader.tools import own_code

ENVIRONMENT = "~/.megaspec"  # on the host


@cache
def version() -> str:
    """The release's number and a hash of the grader's code, since one number covers many commits.

    Tasks and solutions are left out of it: each request brings its own.
    """
    digest = hashlib.sha256()
    for name, path in sorted(own_code.code_files().items()):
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
    """Built from the installed files, since an installation need not have the source tree that built it."""
    from hatchling.builders.wheel import WheelBuilder

    files = own_code.code_files()
    for folder in (paths.TASKS, paths.SOLUTIONS, paths.PUBLISHED):
        files |= own_code.files_in(folder, f"grader/shipped/{folder.relative_to(paths.SHIPPED).as_posix()}")
    project = {
        "name": "megaspec",
        "version": version(),
        "requires-python": metadata.metadata("megaspec")["Requires-Python"],
        "dependencies": own_code.requirements(),
        "scripts": {"megaspec": "grader.cli:main"},
    }
    build = {"bypass-selection": True, "force-include": {str(path): name for name, path in files.items()}}
    config = {"project": project, "tool": {"hatch": {"build": {"targets": {"wheel": build}}}}}
    with tempfile.TemporaryDirectory() as empty:
        (built,) = WheelBuilder(empty, config=config).build(directory=empty, versions=["standard"])
        return Path(built).read_bytes()


if __name__ == "__main__":
    sys.stdout.buffer.write(wheel())
