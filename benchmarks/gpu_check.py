"""Everything that needs a GPU, in parts of under ten minutes each. A step that fails doesn't stop the rest.

    python -m benchmarks.gpu_check [--only NAME ...] [--list] [--out DIR]

A NAME is a part, a step, or a task for all its shapes' parts. The records, charts and logs end up in one archive.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.in_process import suite
from grader.core import paths
from grader.host import machine

PART_SECONDS = 580  # the limits of a part's steps add up to no more
_PYTEST = "pytest -m gpu -n 0 -q --tb=short -p no:cacheprovider"
_ON_GPU = "--device cuda --results {out}/tools"


class Step(NamedTuple):
    part: str
    name: str
    seconds: int  # at most
    arguments: str  # to `python -m`
    says: str = ""  # what its output must hold, in place of an exit code of 0


def all_steps() -> list[Step]:
    """In order of worth."""
    return [
        Step("sealed", "tests", 400, f"{_PYTEST} -k 'not interpreters_on_gpu and not emulator_agrees'"),
        Step("sealed", "clock", 180, "benchmarks.gpu_clock"),
        *(
            Step(
                f"{task}:{shape}",
                task,
                PART_SECONDS,
                f"benchmarks.gpu_suite {task} --shape {shape} --jobs 4 --results {{out}}/records",
            )
            for task, shape in suite()
        ),
        Step("board", "board", 120, "grader leaderboard --results {out}/records --out {out}/board"),
        Step("emulator", "emulator", PART_SECONDS, f"{_PYTEST} tests/tasks/test_emulator_agrees.py"),
        Step("many", "batch", 300, "benchmarks.gpu_batch --completions {out}/completions.jsonl"),
        Step("many", "evaluate", 100, f"grader evaluate {{out}}/completions.jsonl {_ON_GPU}"),
        Step("many", "sweep", 180, f"grader sweep triton_dataflow --over n_instr=64,512,5120 {_ON_GPU}"),
        Step("tools", "regress", 280, "grader regress --task instruction-interpreter-dispatch --device cuda"),
        Step(
            "tools",
            "explain",
            100,
            "grader explain tests/samples/explain/no_wait.py --task tile-sum-squares --device cuda --json",
            says='"findings"',
        ),
        Step("tools", "profile", 200, f"grader profile gluon_rows --ncu {_ON_GPU}"),
        Step("kernels", "races", 400, f"{_PYTEST} tests/solutions/test_triton_interpreters_on_gpu.py"),
        Step("kernels", "interpreters", 180, "benchmarks.gpu_interpreters"),
    ]


def run_step(step: Step, out: Path, log: Path) -> str:
    arguments = [word.format(out=out) for word in shlex.split(step.arguments)]
    with log.open("wb") as file:
        try:
            command = [sys.executable, "-u", "-m", *arguments]
            done = subprocess.run(command, stdout=file, stderr=file, timeout=step.seconds, check=False)
        except subprocess.TimeoutExpired:
            return "ran out of time"
    succeeded = step.says in log.read_text(errors="replace") if step.says else not done.returncode
    return "ok" if succeeded else f"failed with code {done.returncode}"


def run_steps(steps: list[Step], out: Path) -> bool:
    """The summary grows step by step, so that parts can be run one at a time into the same folder."""
    out.mkdir(parents=True, exist_ok=True)
    outcomes = set()
    for step in steps:
        start, log = time.monotonic(), out / f"{step.part.replace(':', '.')}.{step.name}.log"
        outcomes.add(outcome := run_step(step, out, log))
        line = f"{step.part}, {step.name}: {outcome}, {time.monotonic() - start:.0f} s"
        print(f"{log.read_text(errors='replace')}\n{line}\n", flush=True)
        with (out / "summary.txt").open("a") as summary:
            print(line, file=summary)
    archive = shutil.make_archive(str(out), "gztar", out.parent, out.name)
    print(f"{(out / 'summary.txt').read_text()}archive: {archive}")
    return outcomes == {"ok"}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--out", type=Path, default=paths.RUNS / f"gpu-check-{datetime.now(UTC):%Y%m%dT%H%M%S}"
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", default=[])
    parser.add_argument("--list", action="store_true", help="print the parts and steps, and run none")
    options, steps = parser.parse_args(), all_steps()
    if unknown := set(options.only) - {name for step in steps for name in (step.part, step.name)}:
        parser.error(f"no part, step or task is named {', '.join(sorted(unknown))}; see --list")
    steps = [step for step in steps if not options.only or {step.part, step.name} & set(options.only)]
    if options.list:
        for step in steps:
            print(f"{step.part}, {step.name}: python -m {step.arguments}")
        return 0
    if not machine.has_gpu():
        parser.exit(1, "gpu-check needs an NVIDIA GPU, and there is none here\n")
    return int(not run_steps(steps, options.out))


if __name__ == "__main__":
    sys.exit(main())
