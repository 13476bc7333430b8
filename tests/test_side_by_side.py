"""Commands that run side by side stand still while one of them times its calls."""

import sys

from benchmarks.side_by_side import run_side_by_side

TICKS = "import time\nend = time.time() + 2\nwhile time.time() < end:\n    print(time.time())\n    time.sleep(0.01)"
TIMES = """
import time
from grader.host import locks
time.sleep(0.3)
with locks.alone():
    print(time.time())
    time.sleep(0.3)
    print(time.time())
"""


def test_the_others_are_stopped_for_just_the_timed_part(tmp_path):
    logs = tmp_path / "ticks", tmp_path / "times"
    commands = [
        ([sys.executable, "-u", "-c", code], log) for code, log in zip((TICKS, TIMES), logs, strict=True)
    ]
    assert [command.process.returncode for command in run_side_by_side(commands, 2)] == [0, 0]
    ticks, (start, end) = ([float(line) for line in log.read_text().split()] for log in logs)
    assert ticks and not [tick for tick in ticks if start < tick < end]
