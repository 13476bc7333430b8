"""One secret's weights, inputs and expected answers. None of the seeds ever leaves the judge."""

import copy
import hmac
import math
import secrets
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from grader.core.verdict import Failure, Status, one_line
from grader.judge.checks.reference import Reference, Turn
from grader.judge.checks.tensor_error import can_check
from grader.judge.job import Job
from grader.judge.memory import RefusingHugeTensors
from grader.options import parse_seed
from grader.task import Task
from grader.task.hooks import Hooks
from grader.task.torch_modes import ThroughFp32
from grader.wire import tensors

__all__ = ["Problem", "Turn", "checksums", "problem_for"]

GROUP_BYTES = 128 << 20  # of inputs and answers that the judge holds at once
KEPT_BYTES = 128 << 20  # of the reference's answers, kept for the next solution of a batch
MAX_NUMBERS_BYTES = 64 << 10
Numbers = dict[int, Any]  # a call's arguments that hold no tensor, by place


class Problem:
    """For one thread at a time. Grades that run side by side each have their own, so that none can tell another."""

    def __init__(
        self,
        task: Task,
        seed: bytes | None = None,
        hooks: Hooks | None = None,
        calls: Sequence[tuple[Any, ...]] = (),
    ) -> None:
        """Draws a fresh secret, unless a seed is given to replay.

        A tool may give `hooks` in place of the task's, and the inputs of its `calls` in place of random ones.
        """
        self.task, self.spec, self.hooks, self._calls = task, task.spec, hooks or task.hooks, calls
        self.replayed = seed is not None
        self.secret = secrets.token_bytes(16) if seed is None else seed
        self._expected: dict[Turn, Any] = {}
        self._own = Reference(weakref.proxy(self))  # with no cycle, the weights are freed at once
        self._checksums: dict[str, bytes] = {}  # of the weights, before the reference had them
        self._others: dict[tuple[str, bool], Problem] = {}
        self._answer_layout: tensors.Layout | None = None
        self._makes_half_products: dict[object, bool] = {}
        self.call_seconds = math.inf  # the least that the reference has taken for a call

    def at(self, task: Task, as_written: bool = False) -> "Problem":
        """The same secret's problem at another size. It is kept, for the next solution of a batch.

        With `as_written`, a module's inputs keep their scale, which spares the reference its trials of others.
        """
        if task == self.task and not as_written:
            return self
        if not (found := self._others.get((task.size, as_written))) or found.task != task:
            hooks = _at_position_zero(task.hooks) if as_written else None
            found = self._others[task.size, as_written] = Problem(task, self.secret, hooks)
        return found

    def number(self, purpose: str) -> int:
        """A keyed hash of the secret: knowing some of these tells nothing about the others."""
        return int.from_bytes(hmac.digest(self.secret, purpose.encode(), "sha256")[:7])

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(self.number(purpose))

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        with self.running(make := self.hooks.make_weights), RefusingHugeTensors():
            weights = make(copy.deepcopy(self.spec.cfg), self.generator("weights"))
            if not isinstance(weights, dict):
                raise TypeError(f"it must return a dict of tensors, not {type(weights).__name__}")
            tensors.check_portable(weights := dict(weights))
            return weights

    @cached_property
    def kv_cache(self) -> list[Any]:
        if not (make := self.hooks.make_kv_cache):
            return []
        spec = self.spec
        with self.running(make), RefusingHugeTensors():
            cache = list(make(spec.cfg, spec.batch, spec.prefill_len, spec.max_seq, self.generator("cache")))
            tensors.check_portable(cache)
            return cache

    @property
    def module_arguments(self) -> Any:
        """What the task's module is made with, if the task is one; and its source, if the worker must run that."""
        if not (module := self.hooks.module):
            return None
        with self.running(self.hooks.build):
            arguments = module.arguments(copy.deepcopy(self.spec.cfg))
        return arguments, (self.spec.model_src, self.spec.neighbours) if arguments.init is None else None

    def turns(self, count: int, after: Turn | None = None, rebuilt: bool = False) -> list[Turn]:
        """The next calls. A handle with a cache is rebuilt, and starts over, before it reaches `max_seq`."""
        first = self.spec.prefill_len
        number, position = (after.number, first if rebuilt else after.position + 1) if after else (0, first)
        turns = []
        for _ in range(count):
            if self.kv_cache and position >= self.spec.max_seq:
                position = first
            turns.append(Turn(number := number + 1, position))
            position += 1
        return turns

    def inputs(self, turn: Turn) -> tuple[Any, ...]:
        if self._calls:
            return self._calls[turn.number - 1]
        with self.running(make := self.hooks.make_inputs):
            inputs = make(
                self.spec.cfg, self.spec.batch, turn.position, self.generator(f"call {turn.number}")
            )
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"it must return a tuple of arguments, not {type(inputs).__name__}")
            tensors.check_portable(inputs)
            return tuple(inputs)

    @cached_property
    def inputs_layout(self) -> tensors.Layout:
        with RefusingHugeTensors():
            return tensors.layout_of(_split(self.inputs(self.turns(1)[0]))[0])

    @property
    def answer_layout(self) -> tensors.Layout:
        if not self._answer_layout:
            self.expected(self.turns(1))
        return cast(tensors.Layout, self._answer_layout)

    @property
    def least_bytes(self) -> float:
        """A task may count a byte each time that it is used, but a call can't need more than there are."""
        return min(self.spec.bytes_per_step, self.held_bytes)

    @property
    def held_bytes(self) -> int:
        """Of the weights, the cache, and one call's inputs and answer."""
        layouts = tensors.layout_of((self.weights, self.kv_cache)), self.inputs_layout, self.answer_layout
        return sum(place.nbytes for layout in layouts for place in layout.places)

    def packed_inputs(self, turn: Turn) -> tuple[np.ndarray, bytes]:
        """A call's tensors in a flat buffer, and its other arguments, pickled."""
        with_tensors, numbers = _split(self.inputs(turn))
        if tensors.layout_of(with_tensors) != (layout := self.inputs_layout):
            raise Failure(
                Status.ERROR,
                "the task's make_inputs must give the same shapes and dtypes on every call, with the same strides;"
                " a number that changes must not share an argument with a tensor",
            )
        if len(pickled := tensors.pickled(numbers)) > MAX_NUMBERS_BYTES:
            reason = f"the task's make_inputs gives over {MAX_NUMBERS_BYTES >> 10} KiB of plain values; use a tensor"
            raise Failure(Status.ERROR, reason)
        return layout.pack(with_tensors, torch.zeros(layout.size, dtype=torch.uint8)).numpy(), pickled

    @property
    def group_size(self) -> int:
        """How many calls' inputs and answers the judge may hold at once."""
        return max(1, GROUP_BYTES // (self.inputs_layout.size + self.answer_layout.size))

    def groups(self, turns: Sequence[Turn], multiple_of: int = 1) -> list[Sequence[Turn]]:
        size = max(1, self.group_size // multiple_of) * multiple_of
        return [turns[start : start + size] for start in range(0, len(turns), size)]

    @property
    def reference(self) -> Any:
        """The reference's handle."""
        return self._own.handle

    def build_reference(self) -> None:
        """Ahead of its first use. The caller isn't given the handle, so `follower` can still free it."""
        _ = self._own.handle

    def follower(self) -> Reference:
        """A reference for one solution, whose choices it follows. The problem's own handle makes room for it."""
        _ = self.answer_layout  # that of the step's answers, which `follow` must keep to
        self._own.release()
        return Reference(self)

    @property
    def stateless(self) -> bool:
        """Whether calls leave the reference's handle as it was, which a model says by defining `step_many`."""
        return bool(self.hooks.step_many) and not self.kv_cache

    def chores(self, turns: Sequence[Turn]) -> list[Callable[[], object]]:
        """The work of `expected` for as many calls as are kept, in order, in the smallest pieces that lose no speed."""
        if self.hooks.follow:
            return []  # what is expected depends on the solution's answers
        turns = turns[: KEPT_BYTES // self.answer_layout.size]
        pieces = self.groups(turns) if self.stateless else [[turn] for turn in turns]
        return [partial(self.expected, piece) for piece in pieces]

    def expected(self, turns: Sequence[Turn]) -> list[Any]:
        """The reference's answers. The first ones are kept, so that they are computed once."""
        missing = [turn for turn in turns if turn not in self._expected]
        made = self._step_many(missing) if missing and self.stateless else map(self._own.step, missing)
        found = self._expected | dict(zip(missing, made, strict=True))
        for turn in missing:
            if len(self._expected) < KEPT_BYTES // self.answer_layout.size:
                self._expected[turn] = found[turn]
        return [found[turn] for turn in turns]

    def forget(self, turns: Sequence[Turn]) -> None:
        """Make room for other answers than these."""
        for turn in turns:
            self._expected.pop(turn, None)

    def _step_many(self, turns: list[Turn]) -> list[Any]:
        reference, calls = self.reference, [self.inputs(turn) for turn in turns]
        step_many = cast(Callable[..., list[Any]], self.hooks.step_many)
        with self.running(step_many), self._timing(len(turns)):
            return [self._kept(answer) for answer, _ in zip(step_many(reference, calls), turns, strict=True)]

    def answer_of(self, hook: Callable[..., Any], turn: Turn, *first: Any) -> Any:
        """What the model's step or its `follow` answers, given the arguments that come before a call's inputs."""
        inputs = self.inputs(turn)
        with self._watching(inputs, turn), self.running(hook), self._timing(1):
            return self._kept(hook(*first, *inputs))

    @contextmanager
    def _timing(self, calls: int) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.call_seconds = min(self.call_seconds, (time.monotonic() - start) / calls)

    @contextmanager
    def _watching(self, inputs: tuple[Any, ...] = (), turn: Turn | None = None) -> Iterator[None]:
        """torch counts the changes made in place to each tensor, which says cheaply when to look closer."""
        given, watched = tensors.leaves(inputs), tensors.leaves((inputs, self.weights))
        watched = [tensor for tensor in watched if not tensor.is_inference()]  # those have no count
        versions = [tensor._version for tensor in watched]
        yield
        if versions != [tensor._version for tensor in watched]:
            self.check_weights()
            if turn and not all(map(tensors.same_bits, given, tensors.leaves(self.inputs(turn)))):
                raise Failure(
                    Status.ERROR, f"the task's {self.spec.entry_step} changes an input, which no solution may"
                )

    def _kept(self, answer: Any) -> Any:
        """A dense copy, since a reference may return the same buffer each time."""
        parts, allowed = tensors.leaves(answer), Tensor | int | str | None  # a float would need a tolerance
        others = [each for each in pytree.tree_leaves(answer) if not isinstance(each, allowed)]
        if others or not parts:
            kind = type(others[0] if others else answer).__name__
            raise TypeError(f"it must return a tensor, or tuples, lists and dicts of tensors, not {kind}")
        tensors.check_portable(answer)
        if odd := [str(part.dtype) for part in parts if not can_check(part.dtype)]:
            raise TypeError(f"an answer in {odd[0]} can't be checked; return its bytes as torch.uint8")
        answer = tensors.map_tensors(
            lambda part: torch.empty(part.shape, dtype=part.dtype).copy_(part), answer
        )
        self._answer_layout = self._answer_layout or tensors.layout_of(answer)
        if tensors.layout_of(answer).places != self._answer_layout.places:
            raise TypeError("it must give the same shapes and dtypes on every call")
        if pytree.tree_leaves(tensors.layout_of(answer).nest) != pytree.tree_leaves(self._answer_layout.nest):
            raise TypeError("a number that changes from call to call must be returned as a tensor")
        return answer

    def new_handle(self) -> Any:
        weights, cache = self.weights, tensors.map_tensors(tensors.copy_of, self.kv_cache)
        self._checksums = self._checksums or checksums(weights)
        with self._watching(), self.running(build := self.hooks.build):
            return build(dict(weights), cache, copy.deepcopy(self.spec.cfg), self.spec.max_seq)

    def check_weights(self) -> None:
        """The reference works on the very weights that solutions are given."""
        if self._checksums:
            for name, checksum in checksums(self.weights).items():
                if checksum != self._checksums[name]:
                    raise Failure(
                        Status.ERROR,
                        f"the task's reference changes the weights, in {name!r}, which no solution may",
                    )

    @contextmanager
    def running(self, hook: object) -> Iterator[None]:
        """Around a call of a hook. If it fails or exits, that is the task's fault and no solution's."""
        # Watching each operator takes time, so a hook whose first run had no half-precision product is left alone.
        mode = ThroughFp32() if self._makes_half_products.get(hook, True) else None
        try:
            with torch.no_grad(), mode or nullcontext():
                yield
            self._makes_half_products.setdefault(hook, bool(mode and mode.was_needed))
        except Failure:
            raise
        except (Exception, SystemExit) as error:
            reason = f"the task's {self.hooks.name_of(hook, self.spec)} failed: {one_line(error)}"
            raise Failure(Status.ERROR, reason, traceback.format_exc()) from error


def problem_for(job: Job) -> Problem:
    return Problem(job.task, parse_seed(job.options.seed))


def _at_position_zero(hooks: Hooks) -> Hooks:
    return replace(
        hooks, make_inputs=lambda cfg, batch, _, generator: hooks.make_inputs(cfg, batch, 0, generator)
    )


def _split(inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], Numbers]:
    numbers = {place: value for place, value in enumerate(inputs) if not tensors.leaves(value)}
    return tuple(None if place in numbers else value for place, value in enumerate(inputs)), numbers


def checksums(weights: dict[str, Any]) -> dict[str, bytes]:
    """Sums by column, which are as quick as memory. They need only catch a mistake, not a cheat."""

    def checksum(tensor: Tensor) -> bytes:
        rows, rest = np.split(data := tensors.bytes_of(tensor), [len(data) - len(data) % (8 * 1021)])
        return rows.view(np.uint64).reshape(-1, 1021).sum(axis=0).tobytes() * bool(len(rows)) + rest.tobytes()

    return {name: b"".join(map(checksum, tensors.leaves(nest))) for name, nest in weights.items()}
