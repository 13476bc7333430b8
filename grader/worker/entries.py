"""Import a solution from its staged copy, and find the two functions of it that the worker calls."""

import copy
import pickle
import sys
from collections.abc import Callable
from enum import EnumType
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from grader.core.verdict import Failure, Status
from grader.task.files import import_model
from grader.task.importing import import_file
from grader.task.modules.numbers import is_numeric
from grader.task.modules.weights import CONSTANTS, DRAWS
from grader.wire.protocol import Start
from grader.worker.model_new import make_module


class Entries(NamedTuple):
    build: Callable[..., Any]
    step: Callable[..., Any]


def import_solution(path: Path) -> ModuleType:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    # Under its own name, a sibling that imports it gets this same module.
    free = path.stem.isidentifier() and path.stem not in {*sys.modules, *sys.stdlib_module_names}
    return import_file(path.stem if free else "megaspec_solution", path)


def entries_of(solution: ModuleType, path: Path, setup: Start) -> Entries:
    module, source = pickle.loads(setup.module_arguments) or (None, None)
    missing = [
        name for name in (setup.entry_build, setup.entry_step) if not callable(getattr(solution, name, None))
    ]
    if not missing:
        entries = Entries(getattr(solution, setup.entry_build), getattr(solution, setup.entry_step))
    elif module and (kind := getattr(solution, "ModelNew", getattr(solution, "Model", None))):
        device = "cpu" if setup.device == "cpu" else "cuda"
        init = _init_inputs(solution, source, setup.cfg) if module.init is None else module.init

        def build(weights: dict[str, Any], *_: Any) -> Any:
            (made := make_module(kind, copy.deepcopy(init), weights, device)).train(module.training)
            return made

        entries = Entries(build, lambda made, *inputs: made(*inputs))
    else:
        wanted = f"class ModelNew, and no function {missing[0]}" if module else f"function {missing[0]}"
        raise Failure(Status.CRASH, f"{path.name} defines no {wanted}; check that --task names its task")
    if not module:
        return entries
    _follow_the_cfg(solution, module.changed)
    if module.dtype:
        torch.set_default_dtype(module.dtype)
    torch.set_grad_enabled(False)  # once, since a guard around each call would be on the clock
    return entries if missing else entries._replace(build=partial(_with_weights_alone, entries.build))


def _init_inputs(solution: ModuleType, source: Any, cfg: dict[str, Any]) -> list[Any]:
    """From the task's own file. The solution's copy of an enum takes its place, or no member would equal its own."""
    enums = {name: value for name, value in vars(solution).items() if isinstance(value, EnumType)}
    return import_model(*source)._module_hooks.init_inputs(cfg, enums)


def _follow_the_cfg(solution: ModuleType, changed: dict[str, tuple[Any, Any]]) -> None:
    """A solution often starts as a copy of the module's file. The numbers that it has copied change with the task's."""
    for name, (written, now) in changed.items():
        if is_numeric(own := getattr(solution, name, None)) and own == written:
            setattr(solution, name, now)


def _with_weights_alone(build: Callable[..., Any], weights: dict[str, Any], *others: Any) -> Any:
    return build(
        {name: tensor for name, tensor in weights.items() if name not in (DRAWS, CONSTANTS)}, *others
    )
