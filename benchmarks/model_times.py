"""Model every kernel whose time an H100 has given us, and keep the figures for `benchmarks.model_errors`.

    python -m benchmarks.model_times [--only PATTERN] [--set NAME=VALUE ...] [--slopes] [--out FILE]

Those times are of Triton 3.6.0's code, so put that release first on PYTHONPATH.
"""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import msgspec
import torch

from benchmarks.hardware.model_micro import card_with
from benchmarks.in_process import imported_alone
from grader import store
from grader.core import paths
from grader.core.modelled import KernelTime
from grader.core.record import Record
from grader.emulator import emulate
from grader.emulator.fake_gpu import H100
from grader.emulator.timing.cards import FITTED, Card
from grader.emulator.timing.timer import Timer
from grader.judge.problem import Problem
from grader.task import DEFAULT_TASK, load_task
from grader.wire.tensors import map_tensors

FIGURES = paths.RUNS / "model_times.jsonl"
FORMAT_1 = "b5aca97"  # the commit that has the sources of those records
STEP = 1.5  # by which a constant is raised, for its slope
PEAK_FLOPS = 989e12
SEED = b"model"
COLD_BYTES = 4 * H100.L2_cache_size  # a call that reads more finds nothing of the last one in L2
# What only repeats is cut short, for the slopes.
_SHORTER = {"recurrent-sequence": {"n_steps": 32}, "qwen3-generate": {"n_tokens": 1}}
_SHORTER |= {task: {"n_layers": 2} for task in ("decoder-step", "int4-decode")}
# Between CUDA events, from `benchmarks.gpu_interpreters` on the published sources.
_TUNINGS: list[tuple[dict[str, Any], int]] = [
    ({"ride": False}, 154),
    ({"keep": 0}, 161),
    ({"keep": 512}, 148),
    ({"warps": 2}, 147),
    ({"blocks_per_sm": 3}, 151),
    ({"tile_weights": 32768, "blocks_per_sm": 2}, 145),
]
_WIDER = {"triton_inorder": 1362, "triton_queue": 784, "triton_dataflow": 492}


class Case(NamedTuple):
    record: Record
    measured_us: float
    tuning: Mapping[str, Any] = {}
    cfg: Mapping[str, Any] = {}

    @property
    def name(self) -> str:
        changes = (f"{key}={value}" for key, value in {**self.tuning, **self.cfg}.items())
        return " ".join([self.record.solution, *["(format 1)"] * (self.record.format == 1), *changes])


class Figures(msgspec.Struct):
    task: str
    name: str
    is_setting: bool
    measured_us: float
    modelled_us: float
    roofline_us: float
    slopes: dict[str, float]  # the share of the time that follows each fitted constant


def all_cases() -> Iterator[Case]:
    same_source = defaultdict(list)
    for record in store.load_all([paths.PUBLISHED]).records:
        if record.device_us and record.solution not in ("eager", "compiled") and record.kernels_per_call == 1:
            same_source[record.task, record.shape, record.solution_sha256].append(record)
    for records in same_source.values():
        yield Case(first := records[0], median(each.device_us or 0 for each in records))
        is_dataflow = first.solution == "triton_dataflow"
        if is_dataflow and first.format > 1:
            yield from (Case(first, us, tuning) for tuning, us in _TUNINGS)
        if first.solution in _WIDER and is_dataflow == (first.format > 1):
            yield Case(first, _WIDER[first.solution], cfg={"d": 2048, "n_bank": 16})


def unpacked(record: Record, folder: Path) -> Path:
    """Its solution's entry file."""
    if record.format == 1:
        archive = subprocess.check_output(["git", "archive", FORMAT_1, "solutions"])
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        return folder / "solutions" / DEFAULT_TASK / f"{record.solution}.py"
    solution = store.load_source(record)
    for name, content in solution.files.items():
        (folder / name).write_bytes(content)
    return folder / solution.entry


def kernel_times(
    problem: Problem, entry: Path, cards: list[Card], is_cold: bool, tuning: Mapping[str, Any] = {}
) -> list[KernelTime]:
    """Each card times the same call, with L2 as another call has left it unless the call `is_cold`."""
    spec, given, times = problem.spec, (problem.weights, problem.kv_cache), []
    calls = [problem.inputs(turn) for turn in problem.turns(1 if is_cold else 2)]
    with (
        imported_alone(entry) as module,
        torch.no_grad(),
        emulate(0, sms=H100.multi_processor_count) as emulation,
    ):
        if tuning:
            vars(module)["Tuning"] = partial(module.Tuning, **tuning)
        build, step = getattr(module, spec.entry_build), getattr(module, spec.entry_step)
        handle = build(*map_tensors(torch.Tensor.cuda, given), dict(spec.cfg), spec.max_seq)
        for card in cards:
            emulation.is_timed, emulation.timer = True, Timer(card)
            for inputs in calls:
                step(handle, *map_tensors(torch.Tensor.cuda, inputs))
            assert emulation.last_time
            times.append(emulation.last_time)
    return times


def times_of(case: Case, cards: list[Card]) -> list[KernelTime]:
    record = case.record
    problem = Problem(load_task(record.task, shape=record.shape, settings=case.cfg), SEED)
    is_cold = (record.once_bytes or 0) > COLD_BYTES
    with tempfile.TemporaryDirectory() as folder:
        return kernel_times(problem, unpacked(record, Path(folder)), cards, is_cold, case.tuning)


def figures_of(case: Case, card: Card, with_slopes: bool) -> Figures:
    record, is_setting, slopes = case.record, bool(case.tuning or case.cfg), {}
    shorter = _SHORTER.get(record.task, {})
    if with_slopes and not is_setting:
        cards = [card, *(replace(card, **{name: getattr(card, name) * STEP}) for name in FITTED)]
        base, *raised = times_of(case._replace(cfg=shorter), cards)
        slopes = {
            name: (each.us / base.us - 1) / (STEP - 1) for name, each in zip(FITTED, raised, strict=True)
        }
    found = base if slopes and not shorter else times_of(case, [card])[0]
    print(
        *(f"{cause} {us:.0f}," for cause, us in found.by_cause.items()),
        f"DRAM {found.dram_bytes / 1e6:.0f} MB",
    )
    for line in found.lines[:5]:
        print(f"{line.us:12.1f} {line.cause} {line.place}")
    size = load_task(record.task, shape=record.shape, settings=case.cfg).spec.bytes_per_step
    roofline = 1e6 * max(size / (record.read_bandwidth or 1), (record.terms.flops or 0) / PEAK_FLOPS)
    return Figures(record.task, case.name, is_setting, case.measured_us, found.us, roofline, slopes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="only those whose names match")
    parser.add_argument("--set", action="append", default=[], help="change a constant of the card")
    parser.add_argument("--slopes", action="store_true", help="also with each fitted constant raised")
    parser.add_argument("--out", type=Path, default=FIGURES)
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("wb", buffering=0) as out:
        for case in all_cases():
            if re.search(options.only, case.name):
                found = figures_of(case, card_with(options.set), options.slopes)
                out.write(msgspec.json.encode(found) + b"\n")
                figures = f"modelled {found.modelled_us:.1f} µs, measured {found.measured_us:.1f} µs"
                print(f"{found.modelled_us / found.measured_us - 1:+5.0%} {case.name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
