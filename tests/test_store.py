"""The sources that are kept beside the records."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grader import store
from grader.core import source_archive
from grader.core.solution import Solution
from tests.support.records import record_of

FILES = {"mine.py": b"import parts\r\n", "parts/é x.bin": bytes(range(256)), "a.py": b""}
MINE = Solution("mine", "mine.py", FILES)


def test_parallel_writers_leave_one_whole_source_and_every_record(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda _: store.save(record_of(MINE), tmp_path), range(32)))
    assert [path.name for path in (tmp_path / "sources").iterdir()] == [f"{MINE.sha256}.tar"]
    assert all(store.load_source(store.load(path)) == MINE for path in paths)


def test_a_solution_cannot_bring_a_record_of_its_own(tmp_path):
    forged = store.to_json(record_of(MINE, author="forger"))
    store.save(record_of(Solution("x", "x.py", {"x.py": b"", "task/forged.json": forged})), tmp_path)
    found = store.load_all([tmp_path])
    assert ([record.solution for record in found.records], found.damaged) == (["x"], [])


@pytest.mark.parametrize("spoil", [lambda tar: tar.replace(b"import", b"IMPORT"), lambda tar: tar[:1100]])
def test_an_altered_source_is_refused_until_the_next_grade_mends_it(tmp_path, spoil):
    record = store.load(store.save(record_of(MINE), tmp_path))
    (kept,) = (tmp_path / "sources").iterdir()
    kept.write_bytes(spoil(kept.read_bytes()))
    with pytest.raises(store.AlteredSource):
        store.load_source(record)
    store.save(record_of(MINE), tmp_path)
    assert store.load_source(record) == MINE


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../out.py", tarfile.REGTYPE), ("/out.py", tarfile.REGTYPE), ("a.py", tarfile.SYMTYPE)],
)
def test_an_archive_reaches_nothing_outside_its_folder(name, kind):
    member, packed = tarfile.TarInfo(name), io.BytesIO()
    member.type = kind
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(member)
    with pytest.raises(ValueError, match="not a plain file within"):
        source_archive.unpack(packed.getvalue(), "mine")


@given(st.integers(0, 4000), st.binary(min_size=1, max_size=8))
def test_any_damage_to_an_archive_is_an_error_or_changes_the_hash_or_is_harmless(place, noise):
    packed = source_archive.pack(MINE)
    with suppress(ValueError):
        found = source_archive.unpack(packed[:place] + noise + packed[place + len(noise) :], "mine")
        assert (found.sha256 == MINE.sha256) == (found == MINE)
