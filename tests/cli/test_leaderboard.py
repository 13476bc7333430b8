import csv
import json
import os
import re
import subprocess
import sys
from html import unescape
from xml.etree import ElementTree

import pytest

from grader import UsageError, store
from grader.core import paths
from grader.host import machine
from grader.judge.job import shipped_for
from grader.tools.batch import shipped
from tests.support.commands import command
from tests.support.grading import ROOT, megaspec
from tests.support.product import with_message
from tests.support.records import make_record

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "a|b",
    r"$\frac{x$",
    "\x1b[31mred\x07",
    "[bold]x[/]",
    "_hidden",
]
SHOWN = [name.replace("\x1b", r"\x1b").replace("\x07", r"\x07") for name in HOSTILE]


def save_all(folder, records):
    return [store.save(record, folder) for record in records]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """What the command prints and writes for awkward names, each of which is also a reason."""
    folder = tmp_path_factory.mktemp("with space")
    records = [
        make_record(name, 100 + 20 * n, "gate", reason=name, author=f"={name}")
        for n, name in enumerate(HOSTILE)
    ]
    records += [
        make_record(HOSTILE[3], 400, source="second", author=f"={HOSTILE[3]}"),
        make_record("eager", 5000, "gate"),
    ]
    save_all(folder / "runs", records)
    done = megaspec("leaderboard", "--results", "runs", "--no-published", "--out", "out", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout, folder / "out"


def test_names_and_reasons_stay_text_on_the_terminal(hostile):
    assert "\x1b" not in hostile[0]
    assert all(f"gate: {name}" in hostile[0] and f" ={name} " in hostile[0] for name in SHOWN)


def test_names_and_reasons_stay_text_in_the_page_which_needs_no_other_file(hostile):
    page = (hostile[1] / "index.html").read_text()
    assert page.count("<script") == 1
    assert all(f">gate: {name}</td>" in unescape(page) for name in SHOWN)
    assert all(f">={name}</td>" in unescape(page) for name in SHOWN)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_names_stay_text_in_the_csv_and_the_markdown(hostile):
    with (hostile[1] / "leaderboard.csv").open() as file:
        rows = {row["solution"]: row for row in csv.DictReader(file) if row["hardware"] == "Some GPU"}
    assert float(rows["'=1+1"]["call_us"]) == pytest.approx(120)
    assert rows["a|b"]["author"] == "'=a|b"
    markdown = (hostile[1] / "leaderboard.md").read_text()
    assert all(text in markdown for text in ("&lt;script&gt;", r"| =a\|b |", r"\$\\frac{x\$"))
    assert "<script" not in markdown


@pytest.mark.parametrize("kind", ["speed", "spread", "host-device", "history"])
def test_each_chart_is_written_twice_with_its_names_as_text(hostile, kind):
    (svg,) = [path for path in hostile[1].glob(f"charts/*-{kind}.svg") if "Some GPU" in path.read_text()]
    assert svg.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    texts = "\n".join(ElementTree.parse(svg).getroot().itertext())
    assert all(name in texts for name in (SHOWN[3:4] if kind == "history" else SHOWN))


def test_a_damaged_record_is_named_and_hides_no_other(tmp_path):
    good, bad = save_all(tmp_path, [make_record("good"), make_record("bad")])
    bad.write_bytes(bad.read_bytes()[:100])
    good.write_bytes(b"\xef\xbb\xbf" + good.read_bytes().replace(b"\n", b"\r\n"))
    done = megaspec("leaderboard", "--results", tmp_path, "--json", cwd=tmp_path)
    (board,) = [board for board in json.loads(done.stdout)["boards"] if not board["published"]]
    assert (done.returncode, [row["solution"] for row in board["rows"]]) == (0, ["good"])
    assert bad.name in done.stderr


def test_reading_records_never_imports_torch(tmp_path):
    save_all(tmp_path, [make_record()])
    arguments = "--results", tmp_path, "--task", "Instruction_Interpreter_Dispatch"
    done = megaspec("leaderboard", *arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "mine" in done.stdout
    assert "grader.store" in done.stderr
    assert " torch" not in done.stderr


def test_the_published_gpu_board_is_shown_or_said_to_be_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "PUBLISHED", tmp_path / "published")
    save_all(tmp_path / "runs", [make_record("local", cfg={"d": 8})])
    assert "no published GPU board" in command("leaderboard", "--results", "runs", cwd=tmp_path).output
    save_all(paths.PUBLISHED, [make_record("ours")])
    printed = command("leaderboard", "--results", "runs", "--json", "--chart", "docs/speed.svg", cwd=tmp_path)
    found = json.loads(printed.output)
    assert [board["rows"][0]["solution"] for board in found["boards"]] == ["local", "ours"]
    assert "local" in (tmp_path / "docs" / "speed.svg").read_text() and not found["remarks"]


def test_a_shape_filters_the_boards_and_leaves_out_the_suite(tmp_path):
    save_all(tmp_path, [make_record(), make_record(shape="wide")])

    def shown(shape):
        printed = command(
            "leaderboard", "--results", ".", "--no-published", "--json", "--shape", shape, cwd=tmp_path
        )
        found = json.loads(printed.output)
        return [board["shape"] for board in found["boards"]], len(found["suite"])

    expected = [(["wide"], 0), (["default"], 0), ([], 0), (["default", "wide"], 1)]
    assert [*map(shown, [" Wide", "default", "narrow", "all"])] == expected


def test_a_board_is_older_once_its_task_has_changed_but_not_once_it_is_reworded(tmp_path):
    def marks():
        return "older version of the task" in command("leaderboard", "--no-published", cwd=tmp_path).output

    task = with_message(tmp_path / "task.py", "one wording")
    command("grade", "eager", "--task", task, "--device", "cpu", cwd=tmp_path)
    with_message(task, "another")
    assert not marks()
    task.write_text(task.read_text().replace("tol=0.04", "tol=0.05"))
    assert marks()


def test_the_published_boards_can_be_left_out_and_never_stand_in_for_ones_own_chart(tmp_path):
    save_all(tmp_path / "results" / "runs", [make_record("local", None, device="emulator", target_gpu="l4")])

    def boards(*flags):
        printed = json.loads(command("leaderboard", "--json", *flags, cwd=tmp_path).output)
        return [(board["published"], board["hardware"]) for board in printed["boards"]]

    assert boards("--no-published") == [(False, "the emulator, for the L4")]
    assert boards() == boards("--no-published") + boards("--published")
    with pytest.raises(UsageError, match="yours are all untimed"):
        boards("--chart", "speed.png")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--results", "nowhere"], "no folder nowhere"),
        (["--task", "nothing"], "no task"),
        (["--repeat", "2"], "need --grade"),
        (["--shape", "round"], "no shape is named 'round'"),
        (["--out", "site", "--records-url", "javascript:alert(1)"], "starts with https://"),
        (["--chart", "speed.gif"], ".png or .svg"),
        (["--out", "/dev/null/out"], "not a writable folder"),
    ],
)
def test_a_wrong_command_line_gets_one_line_and_writes_nothing(tmp_path, arguments, cause):
    done = megaspec("leaderboard", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_make_leaderboard_grades_the_shipped_solutions_and_writes_the_page(tmp_path):
    arguments = f"ARGS=--no-published --device cpu --repeat 2 --results '{tmp_path}' --out '{tmp_path}/out'"
    command = ["make", "-s", "leaderboard", f"PYTHON={sys.executable}", "TASK=tile-sum-squares", arguments]
    uncompiled = os.environ | {"TORCHDYNAMO_DISABLE": "1"}  # else `compiled` takes most of a minute
    done = subprocess.run(command, cwd=ROOT, env=uncompiled, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [record.solution for record in store.load_all([tmp_path]).records].count("eager") == 2
    assert "tiles/s" in done.stdout
    assert "eager" in (tmp_path / "out" / "index.html").read_text()


@pytest.mark.triton
def test_without_a_gpu_a_modelled_board_ranks_the_kernels_with_eager_beside_them(
    tmp_path, monkeypatch, real_size
):
    monkeypatch.setattr(machine, "has_gpu", lambda: False)
    monkeypatch.setattr(
        shipped, "shipped_for", lambda *given: [s for s in shipped_for(*given) if s.name != "compiled"]
    )
    how = ("--task", "tile-sum-squares", "--no-published", "--out", "out", "--json")
    done = command("leaderboard", "--grade", *how, cwd=tmp_path)
    measured, modelled = json.loads(done.output)["boards"]
    assert [(row["solution"], row["modelled_us"]) for row in measured["rows"]] == [("eager", None)]
    rows = {
        row["solution"]: (row["rank"], row["call_us"], row["modelled_us"] > 0) for row in modelled["rows"]
    }
    assert rows == {
        "split_reduce": (1, None, True),
        "eager": (None, None, True),
        "per_tile": (None, None, True),
    }
    assert "modelled" in modelled["title"] and "modelled" not in measured["title"]
    (chart,) = (tmp_path / "out" / "charts").glob("*emulator*.svg")
    assert "Modelled tiles/s" in chart.read_text() and "typically" in chart.read_text()
