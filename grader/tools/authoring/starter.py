"""A working solution, copied for someone to change."""

import codecs
import os
from importlib.util import find_spec
from pathlib import Path

from grader.core import paths
from grader.core.cuda_cpp import has_cuda_cpp
from grader.core.solution import Baseline, Solution
from grader.core.verdict import UsageError
from grader.judge.job import shipped_for
from grader.options import Options
from grader.task import Task
from grader.task.modules.source import module_in
from grader.task.neighbours import find_neighbours
from grader.tools.templates import rendered

REFERENCE = "reference"


def simplest(options: Options, language: str = "triton") -> Solution:
    """The plainest shipped solution that passes here. Failing that, a baseline, or the task's reference."""

    def order(solution: Solution) -> tuple[bool, int, int]:
        preference = solution.literal("PREFERENCE", 0)
        return not preference, preference, sum(map(len, solution.files.values()))

    shipped = (each for each in shipped_for(options.task, options.device) if not isinstance(each, Baseline))
    in_language = (each for each in shipped if has_cuda_cpp(each.files) == (language == "cuda"))
    runnable = [each for each in in_language if find_spec("triton") or not each.has_gpu_kernels]
    if runnable:
        return min(runnable, key=order)
    if language == "cuda":
        return cuda_skeleton(options.load_task())
    return reference_solution(
        options.load_task(), in_triton=options.device != "cpu" and bool(find_spec("triton"))
    )


def reference_solution(task: Task, in_triton: bool = False) -> Solution:
    """A module's gets a `ModelNew`; and `in_triton`, an empty kernel with the building blocks that suit the module."""
    files = task.spec.neighbours | {f"{REFERENCE}.py": task.spec.model_src.rstrip() + "\n"}
    if module := module_in(task.spec.model_src):
        blocks = {"launcher": "sm_count", "phases": "end_phase"}
        blocks |= {"tile_product": "tile_product"} if task.cost.get("flops") else {}
        blocks |= {"top_k": "top_k as largest"} if "topk" in module else {}
        source = rendered("authoring/skeleton.py", module=module.rstrip(), blocks=in_triton and blocks)
        files[f"{REFERENCE}.py"] = source
        files = find_neighbours(source.removeprefix(module.rstrip()), [paths.SOLUTIONS / "common"]) | files
    return _solution(files)


def cuda_skeleton(task: Task) -> Solution:
    """The task's reference, and an empty kernel in CUDA C++ that is launched before it."""
    module = module_in(task.spec.model_src)
    reference, step = (module, None) if module else (task.spec.model_src, task.spec.entry_step)
    source = rendered("authoring/cuda_skeleton.py", reference=reference.rstrip(), step=step)
    return _solution(task.spec.neighbours | {f"{REFERENCE}.py": source})


def _solution(files: dict[str, str]) -> Solution:
    return Solution(REFERENCE, f"{REFERENCE}.py", {path: text.encode() for path, text in files.items()})


def target_for(name: str) -> Path:
    """The file that NAME stands for, if it is free."""
    path = paths.expanded(name.strip())
    stem = path.stem if path.suffix.lower() == ".py" else path.name
    if not stem.strip(".") or name.strip().endswith("/"):
        raise UsageError(f"NAME is the new file's name, such as mine; not {name!r}")
    target = path.with_name(f"{stem}.py")
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and is left as it is; choose another name")
    if stem.isidentifier() and (module := find_spec(stem)) and module.origin:
        raise UsageError(f"{target.name} would hide Python's module {stem}; choose another name")
    return target


def copy_to(solution: Solution, target: Path) -> list[Path]:
    """Write the entry file to `target` with its siblings beside it, or nothing. Return the files written."""
    siblings = {
        target.parent / path: content for path, content in solution.files.items() if path != solution.entry
    }
    if target.name.lower() in {path.name.lower() for path in siblings}:
        raise UsageError(f"{solution.name} imports a sibling called {target.name}; choose another name")
    files = {target: solution.files[solution.entry]}
    for path, content in siblings.items():
        if not os.path.lexists(path):
            files[path] = content
        elif not path.is_file() or _lines(path.read_bytes()) != _lines(content):
            raise UsageError(f"{solution.name} needs a {path.name}, and {path} is another; use a new folder")
    written: list[Path] = []
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(content)
    except BaseException:
        for path in written:
            path.unlink()
        raise
    return written


def _lines(content: bytes) -> list[bytes]:
    return content.removeprefix(codecs.BOM_UTF8).splitlines()
