"""An interpreter for the PTX in `tl.inline_asm_elementwise`, which runs all lanes of a tensor at once.

A lane is one run of the snippet, on `pack` elements. `parse` turns the text into statements, `instructions`
turns each statement into a step, and `snippet` runs the steps. What can't be run faithfully is `Unsupported`.
"""

from grader.emulator.ptx.lanes import Device
from grader.emulator.ptx.snippet import Snippet

__all__ = ["Device", "Snippet"]
