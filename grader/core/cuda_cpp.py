"""Whether a solution seems to hold CUDA C++. This picks a back end, and decides no verdict."""

import re
from collections.abc import Mapping

_CUDA = re.compile(rb"__global__|cuda_sources|\.cu\b")


def has_cuda_cpp(files: Mapping[str, bytes]) -> bool:
    sources = files.values()
    return any(b"cpp_extension" in source for source in sources) and any(map(_CUDA.search, sources))
