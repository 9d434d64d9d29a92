"""Oversized input, read by a process that may use 1 GiB of memory and a minute of CPU."""

import gzip
import json
import resource

import pytest

from molecule_assets import MoleculeError
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow
BUILD = "import sys, pathlib, tests.support as s; s.Site(pathlib.Path(sys.argv[1])).build()"


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def build_capped(site, status=0):
    return site.run("python", "-c", BUILD, site.root, cwd=REPOSITORY, preexec_fn=cap, status=status)


def bomb(before, mebibytes, after):
    return gzip.compress(before) + gzip.compress(b"a" * (1 << 20)) * mebibytes + gzip.compress(after)


def test_a_line_of_a_gigabyte_is_dropped_and_its_neighbours_kept(site):
    with site.write("data/teacher_math.jsonl", ["前", *map(str, range(999))]).open("r+b") as file:
        file.seek(1 << 30)
        file.write(b'\n{"text": "after"}\n')
    build_capped(site)
    assert (len(site.texts()), site.drops()) == (1001, [("data/teacher_math.jsonl", 1001, "too_large")])


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.jsonl.gz", b'{"text": "x"}\n{"text": "', b'"}\n{"text": "y"}\n'),
        ("a.json.gz", b'[{"text": "x"}, {"text": "', b'"}, {"text": "y"}]'),
        ("a.csv.gz", b"text\nx\n", b"\ny\n"),
        ("a.txt.gz", b"x\n", b"\ny\n"),
    ],
)
def test_a_small_archive_that_expands_to_one_huge_record_drops_it_naming_the_limit(site, name, before, after):
    site.write(f"data/raw/math/{name}", bomb(before, 1024, after))
    build_capped(site)
    assert site.texts() == ["x", "y"]
    assert "limit of 64 MiB" in (site.current / "math.dropped.jsonl").read_text()


def test_a_record_with_no_end_in_sight_stops_the_file(site):
    site.write("data/raw/math/a.jsonl.gz", bomb(b'{"text": "', 20_000, b""))
    assert "a.jsonl.gz: one record runs on for more than" in build_capped(site, status=1)


@pytest.mark.parametrize("as_array", [False, True])
def test_nesting_is_allowed_to_200_levels(site, as_array):
    rows = [f'{{"text": "{depth}", "x": {"[" * (depth - 1)}{"]" * (depth - 1)}}}' for depth in (200, 201, 50_000, 2)]
    site.write("data/teacher_math.json", f"[{','.join(rows)}]" if as_array else "\n".join(rows))
    build_capped(site)
    assert (site.texts(), [drop[1:] for drop in site.drops()]) == (["200", "2"], [(2, "too_deep"), (3, "too_deep")])


def test_brackets_without_end_are_refused(site):
    site.write("data/teacher_math.json", "[" * 10_000_000)
    with pytest.raises(MoleculeError, match="limit of 200 levels"):
        site.build()


def test_a_long_record_under_the_limit_is_kept(site):
    site.write("data/teacher_math.json", json.dumps([{"text": (text := "a book, " * 400_000)}]))
    site.build()
    assert site.texts() == [text]
