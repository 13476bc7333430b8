"""What a task's model must define, and what it may. docs/writing-a-task.md says what each hook is for."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from grader.core.record import ALL_SHAPES, DEFAULT_SHAPE
from grader.task.settings import Cfg, mistakes_in_changes

if TYPE_CHECKING:
    from torch import Generator

    from grader.task.modules.hooks import ModuleHooks
    from spec import MegaSpec

WeightNests = dict[str, Any]  # a tensor under each name, or a nest of them
Inputs = tuple[Any, ...]
Handle = Any
Answer = Any
Complaint = str | None
BUILD_PARAMETERS = "weights, kv_cache, cfg, max_seq_len"
# Of the hooks that have fixed ones.
PARAMETERS = {
    "make_weights": "cfg, generator",
    "make_inputs": "cfg, batch, position, generator",
    "build": BUILD_PARAMETERS,
    "make_kv_cache": "cfg, batch, prefill_len, max_seq, generator",
    "cost": "cfg, batch",
    "check_cfg": "cfg",
    "check_answer": "handle, inputs, answer, expected, tol",
    "step_many": "handle, calls",
    "check_many": "handle, calls, answers, expected, tol",
    "expected_given": "handle, inputs, answer",
    "diagnose": "handle, inputs, answer, previous, tol",
    "make_probes": "cfg, generator",
    "check_probe": "handle, name, inputs, answer",
}
_REQUIRED = ("make_weights", "make_inputs", "build", "step")


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each goes by its name in the model, except `build` and `step`, which the spec names."""

    make_weights: "Callable[[Cfg, Generator], WeightNests]"
    make_inputs: "Callable[[Cfg, int, int, Generator], Inputs]"
    build: Callable[[WeightNests, list[Any], Cfg, int], Handle]
    step: Callable[..., Answer]  # of the handle and a call's inputs
    make_kv_cache: "Callable[[Cfg, int, int, int, Generator], list[Any]] | None" = None
    cost: Callable[[Cfg, int], dict[str, float]] | None = None
    check_cfg: Callable[[Cfg], None] | None = None
    check_answer: Callable[[Handle, Inputs, Answer, Answer, float], Complaint] | None = None
    step_many: Callable[[Handle, list[Inputs]], list[Answer]] | None = None
    check_many: (
        Callable[[Handle, list[Inputs], list[Answer], list[Answer], float], list[Complaint]] | None
    ) = None
    follow: Callable[..., Answer] | None = None  # of the handle, a solution's answer and the inputs
    expected_given: Callable[[Handle, Inputs, Answer], Answer] | None = None
    diagnose: Callable[[Handle, Inputs, Answer, Answer, float], dict[str, str]] | None = None
    make_probes: "Callable[[Cfg, Generator], tuple[WeightNests, dict[str, Inputs]]] | None" = None
    check_probe: Callable[[Handle, str, Inputs, Answer], Complaint] | None = None
    SMALL: Cfg | Callable[[Cfg], Cfg] | None = None
    SHAPES: dict[str, Cfg] = field(default_factory=dict)
    AXES: Sequence[Sequence[str]] = ()
    module: "ModuleHooks | None" = None  # if the model was made from a file that defines a `Model`

    @classmethod
    def of(cls, model: ModuleType, spec: "MegaSpec") -> Self:
        defined = {each.name: _name_in_model(each.name, spec) for each in fields(cls)}
        found = dict.fromkeys(_REQUIRED) | {
            hook: vars(model)[name] for hook, name in defined.items() if name in vars(model)
        }
        return cls(**found)  # type: ignore[arg-type]

    def name_of(self, function: object, spec: "MegaSpec") -> str:
        """What the model calls one of its hooks."""
        return next(_name_in_model(name, spec) for name, hook in vars(self).items() if hook is function)

    def mistakes(self, spec: "MegaSpec", settings: Cfg) -> Iterator[str]:
        """What can be seen to be wrong before any hook is called."""
        for name, parameters in PARAMETERS.items():
            try:
                if (hook := getattr(self, name)) is not None or name in _REQUIRED:
                    inspect.signature(hook).bind(*parameters.split(", "))
            except TypeError:
                yield f"{_name_in_model(name, spec)} must be a top-level function of ({parameters})"
        if not callable(self.step):
            yield f"{spec.entry_step} must be a top-level function of (handle, *inputs)"
        if self.SMALL is not None and not callable(self.SMALL):
            yield from mistakes_in_changes("SMALL", self.SMALL, settings)
        yield from _mistakes_in_shapes(self.SHAPES, settings)


def _name_in_model(hook: str, spec: "MegaSpec") -> str:
    return {"build": spec.entry_build, "step": spec.entry_step, "module": "_module_hooks"}.get(hook, hook)


def _mistakes_in_shapes(shapes: object, known: dict[str, Any]) -> Iterator[str]:
    if not isinstance(shapes, dict):
        yield f"SHAPES must be a dict of changes by name, not {type(shapes).__name__}"
        return
    taken = {ALL_SHAPES, DEFAULT_SHAPE}
    for name, changes in shapes.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name)):
            yield f"a shape's name must be letters, digits, '.', '_' and '-', not {name!r}"
        elif name.lower() in taken and (name, changes) != (DEFAULT_SHAPE, {}):
            yield f"the shape's name {name!r} is taken; choose another"
        taken.add(str(name).lower())
        yield from mistakes_in_changes(f"the shape {name!r}", changes, known)
