"""The code on a doc page, so that tests run what readers see."""

import re

from tests.support.grading import ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def write_dense(folder):
    """Save the module of writing-a-task.md and its solution, and return their paths."""
    return _write([folder / "dense.py", folder / "one_kernel.py"], blocks("writing-a-task.md", "python")[:2])


def write_affine(folder):
    """Likewise for that page's spec."""
    return _write([folder / "affine.py", folder / "fused.py"], blocks("writing-a-task.md", "python")[2:])


def _write(paths, sources):
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source, encoding="utf-8")
    return paths
