"""Sweep the GPU interpreters' settings on a GPU, checking every variant's answers.

All variants run the same programs, in interleaved rounds. Calls are queued ahead of the device, so these times
leave the host out.
"""

import argparse
import sys
from dataclasses import dataclass, field
from importlib import import_module
from statistics import fmean, median
from typing import Any

import torch

from grader.core import paths
from grader.judge.checks.tensor_error import relative_error
from grader.judge.problem import Problem
from grader.task import DEFAULT_TASK, load_task
from grader.worker.bandwidth import read_bandwidth

PROGRAMS = 16
ROUNDS = 5
# Under the task's tolerance, which would hide a stale number or two. Only `gluon_rows` passes slots on as bf16.
FP32_ERROR, BF16_ERROR = 1e-3, 2e-2

# Changes to each solution's own Tuning. The first, with none, is what ships.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "triton_inorder": [{}, {"warps": 2}, {"tile_weights": 8192, "warps": 2}, {"tile_weights": 8192}],
    "triton_queue": [
        {},
        {"blocks_per_sm": 3},
        {"blocks_per_sm": 4},
        {"tile_weights": 8192, "blocks_per_sm": 4},
    ],
    "triton_dataflow": [
        {},
        {"ride": False},
        {"keep": 0},
        {"keep": 70},
        {"keep": 160},
        {"keep": 512},
        {"warps": 2},
        {"blocks_per_sm": 3},
        {"tile_weights": 32768, "blocks_per_sm": 2},
    ],
    "gluon_rows": [{}, {"flight": 1}, {"flight": 2}, {"flight": 6}, {"cheap_warps": 7}],
}


@dataclass
class Variant:
    name: str
    changes: dict[str, Any]
    handle: Any
    rounds_us: list[float] = field(default_factory=list)
    error: float = 0.0

    @property
    def is_wrong(self) -> bool:
        return not self.error <= (BF16_ERROR if self.name == "gluon_rows" else FP32_ERROR)

    def run_round(self, calls: list[tuple[torch.Tensor, ...]], expected: torch.Tensor) -> None:
        answers = torch.empty_like(expected)
        events = [[torch.Event("cuda", enable_timing=True) for _ in range(2)] for _ in calls]
        self.handle.run(*calls[-1])
        torch.cuda._sleep(4_000_000)  # about 2 ms, in which the host gets ahead
        for inputs, answer, (start, end) in zip(calls, answers, events, strict=True):
            start.record()
            slots = self.handle.run(*inputs)
            end.record()
            answer.copy_(slots)
        self.error = max(self.error, *map(relative_error, answers, expected))
        self.rounds_us.append(fmean(start.elapsed_time(end) * 1000 for start, end in events))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change the cfg")
    parser.add_argument("--shipped", action="store_true", help="time only the shipped settings")
    options = parser.parse_args()
    problem = Problem(load_task(settings=options.set), seed=b"sweep")
    turns, spec = problem.turns(PROGRAMS), problem.spec
    calls = [tuple(tensor.cuda() for tensor in problem.inputs(turn)) for turn in turns]
    expected, bank = torch.stack(problem.expected(turns)).cuda(), problem.weights["bank"].cuda()

    sys.path.insert(0, str(paths.SOLUTIONS / DEFAULT_TASK))
    variants = []
    for name, settings in VARIANTS.items():
        module = import_module(name)
        for changes in settings[: 1 if options.shipped else None]:
            tuning = module.Tuning(**changes)
            if name != "gluon_rows":
                variants.append(
                    Variant(name, changes, module.Interpreter(module.set_up, bank, spec.cfg, tuning))
                )
            elif module.fits(spec.cfg, card := torch.cuda.get_device_properties()):
                handle = module.RowsInterpreter(bank, spec.cfg, card.multi_processor_count, tuning)
                variants.append(Variant(name, changes, handle))
    bandwidths = []
    for _ in range(ROUNDS):
        bandwidths.append(read_bandwidth(bank.device))
        for variant in variants:
            variant.run_round(calls, expected)

    streaming_us = spec.bytes_per_step / median(bandwidths) * 1e6
    print(f"{torch.cuda.get_device_name()}, {spec.cfg}")
    print(f"read bandwidth {median(bandwidths) / 1e9:,.0f} GB/s, streaming time {streaming_us:.1f} µs")
    print(f"{'µs':>8} {'of streaming':>13} {'error':>8} {'registers':>10} {'spills':>7}")
    for variant in variants:
        us, code = median(variant.rounds_us), variant.handle.compiled
        label = " ".join(f"{key}={value}" for key, value in variant.changes.items())
        figures = (
            f"{us:8.1f} {us / streaming_us:13.2f} {variant.error:8.1e} {code.n_regs:10} {code.n_spills:7}"
        )
        print(f"{figures}  {variant.name} {label}{' WRONG' * variant.is_wrong}")
    return int(any(variant.is_wrong for variant in variants))


if __name__ == "__main__":
    sys.exit(main())
