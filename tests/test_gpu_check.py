"""`make gpu-check` can't run here, but its plan can be checked."""

from collections import Counter

from benchmarks.gpu_check import Step, all_steps, run_steps


def test_each_part_takes_under_ten_minutes():
    seconds = Counter()
    for step in all_steps():
        seconds[step.part] += step.seconds
    assert max(seconds.values()) < 600


def test_a_step_that_fails_does_not_stop_the_rest(tmp_path):
    steps = [Step("a:b", "first", 60, "json.tool {out}/missing"), Step("a:b", "second", 60, "platform")]
    assert not run_steps(steps, tmp_path / "out")
    first, second = (tmp_path / "out" / "summary.txt").read_text().splitlines()
    assert first.startswith("a:b, first: failed with code") and second.startswith("a:b, second: ok")
    assert (tmp_path / "out.tar.gz").is_file()
