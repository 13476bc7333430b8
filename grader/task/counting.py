"""Count the bytes and FLOPs of a call, by running a task's reference on tensors that have shapes and no values."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import flop_registry

from grader.task.hooks import Hooks
from grader.task.modules.small import Shapes
from grader.task.shapes_only import META, NeedsValues, ShapesOnly, depends_on_values
from grader.task.torch_modes import EagerDispatchMode, OnCpu

if TYPE_CHECKING:
    from spec import MegaSpec

aten = torch.ops.aten
MAX_REAL_BYTES = 1 << 30  # of all the tensors that are made, for a reference that needs their values
MAX_OPERATORS = 200_000  # in the build or the call; counting them takes about ten seconds
# These read only as much of their first argument as they return.
_GATHERS = (aten.embedding, aten.index, aten.index_select, aten.gather)
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
# A module may take its constants from these, so short ones keep their values.
_RANGES = (aten.arange, aten.linspace, aten.lift_fresh)
_MAX_RANGE = 1 << 16


class Count(NamedTuple):
    cost: dict[str, float]  # what a `cost` hook would give, as far as it could be found
    failed: bool  # the reference seems to be broken at this cfg, and not just hard to count
    shapes: Shapes


def count(model_on: Callable[[str], Hooks], spec: "MegaSpec", real_bytes: int = MAX_REAL_BYTES) -> Count:
    """Count without values, or else on real tensors if they are small enough.

    `model_on` gives a copy of the model for each device, since a model may keep tensors in its globals.
    """
    found: dict[str, float] = {}
    failed, shapes = False, (list[Any](), list[Any]())
    for device in ("meta", "cpu"):
        counter = _Counter(device, real_bytes)
        try:
            _count_into(found, shapes, model_on(device), spec, counter)
            return Count(found, False, shapes)
        except (Exception, SystemExit) as error:  # the grade will say why, if it fails there too
            failed |= not isinstance(error, MemoryError | NeedsValues)
        if found.get("bytes", 0) > real_bytes:
            break
    return Count(found, failed, shapes)


def _count_into(
    found: dict[str, float], shapes: Shapes, model: Hooks, spec: "MegaSpec", counter: "_Counter"
) -> None:
    cfg, generator = copy.deepcopy(spec.cfg), torch.Generator()
    with torch.no_grad(), OnCpu(), _FirstStepOnly(counter), counter:
        weights, cache = model.make_weights(cfg, generator), []
        if make_cache := model.make_kv_cache:
            cache = make_cache(cfg, spec.batch, spec.prefill_len, spec.max_seq, generator)
        inputs = model.make_inputs(cfg, spec.batch, spec.prefill_len, generator)
        found["weight_bytes"], found["input_bytes"] = _bytes(weights), _bytes(inputs)
        for kept, nest in zip(shapes, (weights, (cache, inputs)), strict=True):
            kept[:] = [tuple(tensor.shape) for tensor in _tensors(nest)]
        found["bytes"] = given = _bytes((weights, cache, inputs))
        handle = model.build(weights, cache, cfg, spec.max_seq)
        counter.start_call()
        answer = model.step(handle, *inputs)
    shapes[1].extend(tuple(tensor.shape) for tensor in _tensors(answer))
    found["answer_bytes"], found["largest_bytes"] = _bytes(answer), counter.largest
    # A handle may hold wider copies of the weights, which no solution needs.
    found["bytes"] = min(given, sum(counter.read.values())) + found["answer_bytes"]
    found["flops"], found["written_bytes"] = counter.flops, counter.written


class _Counter(EagerDispatchMode):
    """Runs each operator on `device`. Of the call's, it adds up the FLOPs and the bytes read from older tensors."""

    def __init__(self, device: str, real_bytes: int) -> None:
        super().__init__()
        self._meta, self._room = ShapesOnly() if device == "meta" else None, real_bytes
        self.start_call()

    def start_call(self) -> None:
        self.flops = self.largest = self.written = self._operators = 0
        self.read: dict[torch.UntypedStorage, int] = {}
        self._made: WeakSet[torch.UntypedStorage] = WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._operators += 1
        if self._operators > MAX_OPERATORS:
            raise MemoryError("the reference is too long to be counted")
        given = _tensors((args, kwargs := kwargs or {}))
        result = self._run(func, args, kwargs, given)
        if not func.is_view:
            self._note(func, given, _tensors(result))
            if formula := FLOP_FORMULAS.get(func.overloadpacket):
                self.flops += formula(*args, **kwargs, out_val=result)
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any], given: list[Tensor]) -> Any:
        if not self._meta or _is_constant(func, args, kwargs, given):
            return func(*args, **kwargs)
        try:
            return self._meta.result(func, args, kwargs)
        except Exception as error:
            if isinstance(error, NotImplementedError) or depends_on_values(func):
                raise NeedsValues from error
            raise

    def _note(self, func: Any, given: list[Tensor], results: list[Tensor]) -> None:
        for place, tensor in enumerate(given):
            if (storage := tensor.untyped_storage()) not in self._made:
                amount = _bytes(results if func.overloadpacket in _GATHERS and not place else tensor)
                self.read[storage] = min(storage.nbytes(), self.read.get(storage, 0) + amount)
        self.written += _bytes(results) if torch.Tag.pointwise in func.tags else 0
        for tensor in results if not func._schema.is_mutable else ():
            self._made.add(tensor.untyped_storage())
            self.largest = max(self.largest, tensor.nbytes)
            self._room -= 0 if self._meta else tensor.nbytes
        if self._room < 0:
            raise MemoryError("the reference is too large to be counted on real tensors")


class _FirstStepOnly(TorchFunctionMode):
    """torch would take a recurrent layer through every step of a sequence, which are all alike."""

    def __init__(self, counter: _Counter) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # For a sequence that isn't packed, the last argument is `batch_first`, and the third is the weights.
        if not (func in _RECURRENT and args[0].is_meta and isinstance(args[2], list) and args[0].dim() == 3):
            return func(*args, **kwargs or {})
        sequence, axis, before = args[0], int(args[-1]), self._counter.flops
        first, *states = func(sequence.clone().narrow(axis, 0, 1), *args[1:])
        self._counter.flops += (self._counter.flops - before) * (sequence.shape[axis] - 1)
        return torch.cat([first] * sequence.shape[axis], axis), *states


def _is_constant(func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> bool:
    """Whether it makes a short range or a literal, or works on nothing else."""
    if tensors:
        return kwargs.get("device") != META and not any(tensor.is_meta for tensor in tensors)
    numbers = (each for each in args if isinstance(each, int | float))
    return func.overloadpacket in _RANGES and max(map(abs, numbers)) <= _MAX_RANGE


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, Tensor)]


def _bytes(nest: Any) -> int:
    return sum(tensor.nbytes for tensor in _tensors(nest))


def _rnn_layer_flops(steps: Tensor, input_weight: Tensor, hidden_weight: Tensor, *_: Any, **__: Any) -> int:
    return 2 * steps.shape[:-1].numel() * (input_weight.numel() + hidden_weight.numel())


# As is usual, only products count: matrices, convolutions and attention. torch's table lacks vectors and the CPU's own.
FLOP_FORMULAS: dict[Any, Callable[..., int]] = {
    **flop_registry,
    aten.dot: lambda vector, *_, **__: 2 * vector.numel(),
    aten.mv: lambda matrix, *_, **__: 2 * matrix.numel(),
    aten.addmv: lambda bias, matrix, *_, **__: 2 * matrix.numel(),
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten.mkldnn_rnn_layer: _rnn_layer_flops,
}
