"""The grader's own kernels, compiled once for each kind of GPU and kept where no solution can write.

Triton reads dozens of environment variables, some at its import and some from C++, and the judge's other
threads share its environment. So a short-lived child of the judge compiles, with almost none.
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import msgspec

from grader.core import paths
from grader.sandbox import remembered
from grader.wire.sealing import Binary

_SOURCES = (paths.PACKAGE / "wire/sealing.py", paths.PACKAGE / "wire/sealing_kernels.py", Path(__file__))
_KEPT_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "CONDA_PREFIX")
_COMPILE_SECONDS = 300
# Imports from this very package, whatever else is called `grader`, and skips its `__init__`.
_BOOT = """
import sys, types
sys.modules["grader"] = types.ModuleType("grader")
sys.modules["grader"].__path__ = [sys.argv[1]]
from grader.judge.clock.own_kernels import write_binaries
write_binaries((int(sys.argv[2]), int(sys.argv[3])), sys.argv[4])
"""
_lock = threading.Lock()


def compiled_for(capability: tuple[int, int]) -> dict[str, Binary]:
    """The kernels by name. Raises if Triton is missing, or can't compile them for this GPU."""
    key = f"kernels-sm{capability[0]}{capability[1]}-{_fingerprint()}"
    with _lock:
        # A damaged cubin could still decode, and even load, so a checksum is kept with it.
        checksum, encoded = remembered.recall(key, tuple[str, bytes]) or ("", b"")
        if hashlib.sha256(encoded).hexdigest() != checksum:
            encoded = _compile(capability)
            remembered.keep(key, (hashlib.sha256(encoded).hexdigest(), encoded))
    return msgspec.msgpack.decode(encoded, type=dict[str, Binary])


def write_binaries(capability: tuple[int, int], path: str) -> None:
    """What the child runs."""
    from grader.wire.sealing_kernels import KERNELS

    binaries = {name: kernel.binary(kernel.compile(capability)) for name, kernel in KERNELS.items()}
    Path(path).write_bytes(msgspec.msgpack.encode(binaries))


def _fingerprint() -> str:
    # Triton's `__init__` holds its version, whatever its distribution is called.
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise RuntimeError("the grader's own kernels need Triton, which is not installed")
    sources = b"".join(path.read_bytes() for path in (*_SOURCES, Path(triton.origin)))
    return hashlib.sha256(sources).hexdigest()[:32]


def _compile(capability: tuple[int, int]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="megaspec-kernels-") as folder:
        result = Path(folder, "binaries")
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ} | {
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry),
            "TMPDIR": folder,
            "TRITON_CACHE_DIR": folder,
            "TRITON_DISABLE_LINE_INFO": "1",
        }
        child = subprocess.run(
            [sys.executable, "-P", "-c", _BOOT, paths.PACKAGE, *map(str, capability), result],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            cwd=folder,
            timeout=_COMPILE_SECONDS,
        )
        if child.returncode:
            reason = child.stderr.decode(errors="replace").strip()[-500:] or f"exit status {child.returncode}"
            raise RuntimeError(f"Triton can't compile the grader's own kernels for {capability}: {reason}")
        return result.read_bytes()
