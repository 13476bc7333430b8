"""The hooks of a task's model, for a file that defines `Model`, `get_inputs` and `get_init_inputs`."""

import copy
import hashlib
import json
import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.utils import _pytree as pytree

from grader.core.python_source import imported_names
from grader.task.modules import gains, spreads, weights
from grader.task.modules.draws import AS_WRITTEN, Draws, Jitter, Spread, seeding_python_and_numpy
from grader.task.modules.numbers import Executed, execute
from grader.task.modules.source import DEFAULT_TOL, TRAINING, module_in
from grader.task.settings import Cfg
from grader.task.torch_modes import OnCpu, ThroughFp32, has_values

FIXED_SEED = 0  # for what is the same in every grade
_NOT_FOR_MODULES = ("cost", "make_kv_cache", "step_many")
RANDOM_SHARE = 0.1  # of the tolerance: how far the random numbers that `forward` draws may move its answer


class Arguments(NamedTuple):
    """For a solution's `ModelNew`."""

    init: list[Any] | None  # None if they hold the file's own classes or functions, which no pickle can carry
    changed: dict[str, tuple[Any, Any]]  # each top-level number as it is written and as it is now
    training: bool
    dtype: torch.dtype | None  # the default that the file sets


class ModuleHooks:
    """Made while the model is imported, from its globals. The file is run again for each cfg."""

    def __init__(self, model: dict[str, Any]) -> None:
        self._filename = str(Path(model["__file__"]).with_name(f"{model['__name__']}.py"))
        self._source = module_in(Path(model["__file__"]).read_text(encoding="utf-8"))
        self._given = {name: model[name] for name in ("__name__", "__file__", "__builtins__")}
        for name in _NOT_FOR_MODULES:  # the file may use such a name for something else
            model.pop(name, None)
        self._tol, self._dtype = model.get("TOL", DEFAULT_TOL), OnCpu.current().dtype
        self._draws_elsewhere = bool({"random", "numpy"} & imported_names(self._source.encode()))
        self._executed = lru_cache(maxsize=16)(self._execute)
        self._safe_spreads = lru_cache(maxsize=None)(self._try_spreads)
        self._checked_cfgs: set[str] = set()
        self._checked_classes: set[type] = set()

    def numbers(self, cfg: Cfg) -> tuple[Cfg, Cfg]:
        """The top-level numbers at this cfg: those that the file spells out, and those that follow from them."""
        executed = self._executed(json.dumps(cfg))
        return copy.deepcopy((executed.stated, {TRAINING: False} | executed.derived))

    def arguments(self, cfg: Cfg) -> Arguments:
        written, now, init = self._names({}), self._names(cfg), None
        names = [name for group in self.numbers({}) for name in group if name in written and name in now]
        changed = {name: (written[name], now[name]) for name in names if written[name] != now[name]}
        made = self.init_inputs(cfg, {})
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            init = None if now["__name__"].encode() in pickle.dumps(made) else made
        return Arguments(init, changed, bool(cfg.get(TRAINING)), self._dtype)

    def init_inputs(self, cfg: Cfg, replaced: dict[str, Any]) -> list[Any]:
        """With other values for some of the file's globals."""
        (names := self._names(cfg)).update(replaced)
        with self._drawing(FIXED_SEED):
            return list(names["get_init_inputs"]())

    def make_weights(self, cfg: Cfg, generator: Generator) -> weights.Weights:
        module, draws, used = self._new_module(cfg, seed := _seed_from(generator))
        own = weights.weights_of(module)
        constants, found = gains.constants_in(own, used), {name: each.detach() for name, each in own.items()}
        gains.vary(found, constants, Generator().manual_seed(seed + 1))
        if not module.training and all(map(has_values, found.values())):
            found |= self._statistics(cfg, found, list(constants), seed + 2)
        if constants:
            listed = [constants.get(name, math.nan) for name in found]
            found[weights.CONSTANTS] = torch.tensor(listed, dtype=torch.double)
        return found | ({weights.DRAWS: torch.tensor([seed, draws.digest])} if draws.made else {})

    def _statistics(self, cfg: Cfg, given: weights.Weights, varied: list[str], seed: int) -> weights.Weights:
        """From a call of another copy of the module, since a call may change its state."""
        if not any(name.endswith("running_var") for name in varied):
            return {}
        module, (inputs, _) = self.build(given, [], cfg, 1), self._inputs(cfg, seed)
        return gains.fit_statistics(module, varied, partial(self._forward, module, inputs, FIXED_SEED))

    def make_inputs(self, cfg: Cfg, batch: int, position: int, generator: Generator) -> tuple[Any, ...]:
        seed, key = _seed_from(generator), json.dumps(cfg)
        spread = spreads.spread_for(position, partial(self._safe_spreads, key), seed)
        inputs, _ = self._inputs(cfg, seed, spread)
        if self._draws_elsewhere and key not in self._checked_cfgs:
            # The judge draws a call's inputs twice, once for the solution and once for the reference.
            if spreads.distance(self._inputs(cfg, seed, spread)[0], inputs):
                raise ValueError(
                    "get_inputs draws from a generator that can't be seeded; use torch.rand and its kin"
                )
            self._checked_cfgs.add(key)
        return inputs

    def _try_spreads(self, key: str) -> list[Spread]:
        if not self._inputs(cfg := json.loads(key), FIXED_SEED)[1].has_normal:
            return []
        module = self.build(self.make_weights(cfg, Generator()), [], cfg, 1)

        def answers(spread: Spread) -> tuple[Any, Any]:
            inputs, _ = self._inputs(cfg, FIXED_SEED, spread)
            exact, _ = self._forward(copy.deepcopy(module), inputs, FIXED_SEED)
            return exact, self.rough_answer(module, inputs, self._tol, FIXED_SEED)

        return spreads.safe_spreads(answers, self._tol)

    def rough_answer(
        self, module: nn.Module, inputs: tuple[Any, ...], tol: float, seed: int, has_state: bool = False
    ) -> Any:
        """With the noise of honest rounding, which state brings from earlier calls too. The module is left as it is."""
        module = copy.deepcopy(module)
        held = weights.weights_of(module).values() if has_state else ()
        state = [each for each in held if type(each) is Tensor and each.is_floating_point()]
        with torch.no_grad(), (jitter := Jitter((inputs, state), tol, seed)):
            for tensor in state:
                tensor.data = tensor.clone()  # which the jitter moves
        return self._forward(module, inputs, FIXED_SEED, jitter)[0]

    def build(self, given: weights.Weights, kv_cache: list[Any], cfg: Cfg, max_seq_len: int) -> nn.Module:
        """The module, with a copy of the given weights, on their device."""
        module, *_ = self._new_module(cfg, FIXED_SEED)
        pairs = weights.pair_by_name(weights.weights_of(module), given)
        if pairs:
            weights.move(module, given[min(pairs)].device)
        for name, tensor in weights.weights_of(module).items():
            if name in pairs:
                weights.fill(tensor, given[name])
        return module

    def call(self, module: nn.Module, *inputs: Any) -> Any:
        answer, draws = self._forward(module, inputs, FIXED_SEED)
        if draws.made and type(module) not in self._checked_classes:
            one, other = (self._forward(copy.deepcopy(module), inputs, seed)[0] for seed in (1, 2))
            if (distance := spreads.distance(one, other)) > RANDOM_SHARE * self._tol:
                raise ValueError(
                    f"Model.forward draws random numbers ({draws.made[0].split()[0]}) that move its answer by"
                    f" {distance:.2g}, so no solution could match it; "
                    + ("set any dropout to 0, or " if module.training else "")
                    + "draw them in get_inputs, and pass them in"
                )
            self._checked_classes.add(type(module))
        return answer

    def _forward(
        self, module: nn.Module, inputs: tuple[Any, ...], seed: int, jitter: Jitter | None = None
    ) -> tuple[Any, Draws]:
        """On copies of the inputs, since a module may work in place."""
        with self._drawing(seed) as draws, jitter or nullcontext():
            return module(*pytree.tree_map_only(Tensor, torch.clone, inputs)), draws

    def _new_module(self, cfg: Cfg, seed: int) -> tuple[nn.Module, Draws, gains.Used]:
        names = self._names(cfg)
        with self._drawing(seed) as draws:
            with gains.Used() as used:
                module = names["Model"](*names["get_init_inputs"]())
            if not isinstance(module, nn.Module):
                raise TypeError(f"Model must be a torch.nn.Module, not {type(module).__name__}")
            if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
                module.eval()(*names["get_inputs"]())  # a lazy layer gets its weights in its first call
        module.train(bool(cfg.get(TRAINING)))
        return module, draws, used

    def _inputs(self, cfg: Cfg, seed: int, spread: Spread = AS_WRITTEN) -> tuple[tuple[Any, ...], Draws]:
        get_inputs = self._names(cfg)["get_inputs"]
        with self._drawing(seed, spread) as draws:
            inputs = get_inputs()
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"get_inputs must return a list of arguments, not {type(inputs).__name__}")
        return tuple(inputs), draws

    def _names(self, cfg: Cfg) -> dict[str, Any]:
        return self._executed(json.dumps(cfg)).names

    def _execute(self, cfg: str) -> Executed:
        with self._drawing(FIXED_SEED):
            return execute(self._source, self._filename, self._given, json.loads(cfg))

    @contextmanager
    def _drawing(self, seed: int, spread: Spread | None = None) -> Iterator[Draws]:
        others = seeding_python_and_numpy(seed) if self._draws_elsewhere else nullcontext()
        with others, torch.no_grad(), OnCpu(self._dtype), ThroughFp32(), Draws(seed, spread) as draws:
            yield draws


def _seed_from(generator: Generator) -> int:
    """A hash of its state. A draw from it would have no value while a task is only being counted."""
    return int.from_bytes(hashlib.sha256(generator.get_state().numpy().tobytes()).digest()[:7])
