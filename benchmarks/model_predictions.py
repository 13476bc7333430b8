"""Predict each shipped kernel's time on an H100 at every shape, and hold the predictions to the published records.

    python -m benchmarks.model_predictions [TASK ...] [--shape NAME]

Commit `results/predictions.csv` before measuring. A row is made once for each source, and then stays as it is, so the
model can't be fitted to the measurement. The default shapes are no such test: the model was fitted to their records.
Put the release of Triton that the GPU will use first on PYTHONPATH.
"""

import pandas as pd
import triton

from benchmarks.in_process import parse_suite, suite_parser
from benchmarks.model_times import COLD_BYTES, SEED, kernel_times
from benchmarks.suite_check import single_launch_solutions
from grader import store
from grader.core import paths
from grader.core.solution import read_solution, shipped_paths
from grader.emulator.fake_gpu import H100
from grader.emulator.timing.cards import Card
from grader.judge.problem import Problem
from grader.task import load_task

PREDICTIONS = paths.PUBLISHED.parent / "predictions.csv"
KEY = ["task", "shape", "solution"]


def predict(task_name: str, shape: str, name: str) -> None:
    table, entry = pd.read_csv(PREDICTIONS, index_col=KEY), shipped_paths(task_name)[name]
    sha256 = read_solution(entry).sha256
    if table.solution_sha256.get((task_name, shape, name)) != sha256:
        problem = Problem(load_task(task_name, shape=shape), SEED)
        (time,) = kernel_times(problem, entry, [Card(H100)], is_cold=problem.least_bytes > COLD_BYTES)
        table.loc[(task_name, shape, name), :] = round(time.us, 1), triton.__version__, sha256
        table.sort_index().to_csv(PREDICTIONS)


def beside_measurements() -> pd.DataFrame:
    columns = [*KEY, "solution_sha256"]
    records = [each for each in store.load_all([paths.PUBLISHED]).records if "H100" in each.hardware.name]
    measured = pd.DataFrame(
        {name: getattr(each, name) for name in [*columns, "device_us"]} for each in records
    )
    table = pd.read_csv(PREDICTIONS).join(measured.groupby(columns).median(), on=columns)
    return table.assign(error=table.modelled_us / table.device_us - 1).drop(columns="solution_sha256")


def main() -> None:
    for task, shape in parse_suite(suite_parser(__doc__))[1]:
        for name in single_launch_solutions(task):
            predict(task, shape, name)
    table = beside_measurements()
    print(table.round(2).to_string(index=False, na_rep=""))
    errors = table.error.abs()
    print(
        f"{errors.count()} are measured: the median error is {errors.median():.0%}, the worst {errors.max():.0%}"
    )


if __name__ == "__main__":
    main()
