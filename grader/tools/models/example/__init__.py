"""The worked example of every prompt. It is no shipped task, so it gives away no solution."""

from pathlib import Path

from grader.tools.templates import rendered

_FOLDER = Path(__file__).parent


def task_file(is_module: bool = False) -> Path:
    return _FOLDER / ("from_module.py" if is_module else "from_spec.py")


def solution_source(on_cpu: bool, is_module: bool = False, in_cuda: bool = False) -> str:
    """In Triton or CUDA C++; or in NumPy for the `cpu` back end, where neither can run."""
    name = "cuda_solution.py" if in_cuda else "solution.py"
    return rendered(f"models/example/{name}", on_cpu=on_cpu, is_module=is_module)
