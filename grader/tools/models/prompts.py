"""What a model is sent. An export's instruction starts with the same text."""

import math
from dataclasses import replace
from functools import partial

from grader.host import machine
from grader.options import Options, language_of
from grader.task import read_task, shipped_tasks
from grader.task.settings import changed_from
from grader.tools.authoring.statement import fenced, listed, statement
from grader.tools.models import example
from grader.tools.models.computation import computation
from grader.tools.templates import rendered

MOST_CHARACTERS = 16_000
_LIBRARIES = {"torch": "PyTorch", "triton": "Triton", "numpy": "NumPy", "numba": "Numba"}


def prompt_for(options: Options, language: str = "triton") -> str:
    """It names the card of `options.gpu`, since prompts are often made on another machine than the one that grades."""
    task, on_cpu = options.load_task(), options.device == "cpu"
    in_cuda = language_of(language, options.device) == "cuda"
    small = replace(options, size="small").load_task().settings
    versions = machine.toolchain()
    render = partial(
        rendered,
        "models/prompt.md",
        task=task,
        example_task=computation(read_task(example.task_file(task.is_module))),
        example_solution=fenced(example.solution_source(on_cpu, task.is_module, in_cuda)),
        on_cpu=on_cpu,
        in_cuda=in_cuda,
        gpu=card_name(options.gpu),
        libraries=[
            f"{title} {versions[name].partition('+')[0]}"
            for name, title in _LIBRARIES.items()
            if name in versions
        ],
        small=listed(changed_from(task.settings, small)),
    )
    # A shipped task's prose states all of its computation, so its code may be cut short. Another's may not.
    room = MOST_CHARACTERS - len(render(statement=statement(task, computation(task, 0))))
    return render(
        statement=statement(task, computation(task, room if task.name in shipped_tasks() else math.inf))
    )


def card_name(gpu: str) -> str:
    """As in "H100" and "RTX-4090"."""
    return gpu.upper().replace("RTX", "RTX-")
