"""Grade GPU megakernels: check a solution's answers, count its kernels, time it."""

import sys

if sys.platform == "win32":  # here, since the command imports this file first, and the lines below need fcntl
    sys.exit("megaspec: Windows is not supported. Use WSL: run `wsl --install`, and install megaspec there.")

from grader.api import grade, grade_batch
from grader.core.all_shapes import AllShapes
from grader.core.record import Record
from grader.core.verdict import Status, UsageError

__all__ = ["AllShapes", "Record", "Status", "UsageError", "grade", "grade_batch"]
