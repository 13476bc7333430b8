"""Grade every shipped solution and baseline on a GPU, and keep the records.

    python -m benchmarks.gpu_suite [TASK ...] [--shape NAME] [--repeat 3] [--results DIR]

It fails unless each single-launch solution passes with sealed calls, and each baseline is right. The share of a call
outside its kernels bounds what a cheat that does the same work could save.
"""

import sys
from pathlib import Path

import grader
from benchmarks.in_process import parse_suite, suite_parser
from benchmarks.suite_check import UNFUSED
from grader.core import paths
from grader.judge.job import shipped_for


def as_expected(record: grader.Record) -> bool:
    if record.solution in UNFUSED:
        return record.status in ("gate", "pass")
    return record.status == "pass" and (record.hand_over == "sealed" or record.device != "cuda")


def described(record: grader.Record) -> str:
    figures = [f"{record.status} {record.reason}".strip()]
    if record.call_us:
        figures += [
            f"{record.hand_over} call {record.call_us:,.1f} µs",
            f"empty call {record.empty_call_us:,.1f} µs",
        ]
    if record.call_us and record.device_us:
        figures.append(f"{1 - record.device_us / record.call_us:.1%} outside its kernels")
    return f"{record.task}, {record.shape}, {record.solution}: {', '.join(figures)}"


def main() -> int:
    parser = suite_parser(__doc__, size="full")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--results", type=Path, default=paths.RUNS)
    options, picked = parse_suite(parser)
    chosen = {"size": options.size, "device": options.device, "results": options.results}
    failures = 0
    for task, shape in picked:
        # torch.compile can take minutes, so it comes last: a run that is cut short loses nothing else.
        names = [solution.name for solution in shipped_for(task, options.device)] * options.repeat
        for name in sorted(names, key=lambda name: name == "compiled"):
            record = grader.grade(name, task=task, shape=shape, **chosen)
            failures += not as_expected(record)
            print(f"{'ok' if as_expected(record) else 'FAILED':6} {described(record)}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
