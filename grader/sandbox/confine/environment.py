"""The variables that a worker may see: an allow-list, because a secret can have any name."""

import re
from collections.abc import Mapping

from grader.host import machine

_USUAL = re.compile(
    r"""
    PATH | LANG | LANGUAGE | LC_[A-Z]+ | TZ | VIRTUAL_ENV | CONDA_PREFIX | CONDA_BUILD_SYSROOT
    | PYTHON(PATH|HOME|USERBASE|NOUSERSITE|UTF8|HASHSEED|WARNINGS|DONTWRITEBYTECODE)
    | LD_LIBRARY_PATH | LD_PRELOAD | DYLD_(FALLBACK_)?LIBRARY_PATH | SDKROOT | DEVELOPER_DIR
    | CC | CXX | LD | AR | (C|CXX|CPP|LD)FLAGS | CPATH | C(PLUS)?_INCLUDE_PATH | LIBRARY_PATH
    | COMPILER_PATH | GCC_EXEC_PREFIX | MAX_JOBS | CUDACXX | CUDAHOSTCXX | CUDAFLAGS
    | NIX_(CC|BINTOOLS|CFLAGS|LDFLAGS)\w*
    | NVIDIA_(VISIBLE_DEVICES|TF32_OVERRIDE) | (CUDA|CUBLAS|CUBLASLT|CUDNN|NVCC)_\w+
    | (TORCH|PYTORCH|TORCHDYNAMO|TORCHINDUCTOR|ATEN|TRITON|NUMBA)_\w+
    | (OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|ONEDNN|DNNL)_\w+
    """,
    re.VERBOSE,
)
# The prefixes above are shared with other products, as in TRITON_AUTH_TOKEN.
_CREDENTIAL = re.compile(r"KEY|TOKEN|SECRET|PASS|AUTH|CRED|CERT|COOKIE|URL|URI|REMOTE|REDIS|USER(NAME)?$")


def worker_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Keep what Python, CUDA, the numerical libraries and the compilers need, and nothing else."""
    kept = {
        name: value
        for name, value in environ.items()
        if _USUAL.fullmatch(name) and not _CREDENTIAL.search(name)
    }
    kept.pop("TRITON_INTERPRET", None)  # it would run a GPU's kernels on the CPU
    # Each worker gets its own, and importing Dynamo sets the judge's.
    kept.pop("TORCHINDUCTOR_CACHE_DIR", None)
    kept["USER"] = machine.stand_in_user_name()  # a confined worker can't ask LDAP for the real one
    # torch.compile's process pool needs named semaphores in /dev/shm, which is closed to a worker.
    return kept | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
