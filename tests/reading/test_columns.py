"""Values beside a record's text, and its sample number."""

import json

import datasets
import pytest

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN

TEACHER = "data/teacher_math.jsonl"
COLUMNS = ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", columns = ["id", "Score", "meta.ok", "tags"] }}]\n'


def traced(site, cli, line):
    return json.loads(cli("trace", site.root, "--file", TEACHER, "--line", line, "--json"))["records"]


def test_a_row_s_values_keep_their_types_and_changing_one_encodes_nothing(site, cli):
    site.recipe(COLUMNS)
    site.write(TEACHER, [{"text": "甲", "id": 7, "score": 0.5, "meta": {"ok": True}, "tags": ["a"]}, "乙"])
    site.build()
    assert traced(site, cli, 1)[0]["columns"] == {"id": 7, "Score": 0.5, "meta.ok": True, "tags": '["a"]'}
    assert traced(site, cli, 2)[0]["columns"] == {}
    site.write(TEACHER, [{"text": "甲", "id": "seven"}, "乙"])
    site.build()
    assert "id: seven" in cli("trace", site.root, "--file", TEACHER, "--line", 1)
    assert site.steps["domain_bin"]["math"].parts_made == 0


def test_a_filtered_record_s_columns_are_in_no_release(site, cli):
    site.recipe(COLUMNS + "[filter]\nmin_chars = 2")
    site.write(TEACHER, [{"text": "甲", "id": "hunter2"}, {"text": "乙乙", "id": "fine"}])
    site.build()
    assert not any(b"hunter2" in data for data in site.files().values())
    assert traced(site, cli, 2)[0]["columns"] == {"id": "fine"}


def test_several_records_of_one_line_are_told_apart_by_their_sample_numbers(site, cli):
    site.write("rules.py", "def words(row):\n    return row['text'].split()\n")
    site.append("molecule.toml", f'teacher = [{{ path = "{TEACHER}", prepare = "rules:words" }}]')
    site.write(TEACHER, ["甲 乙 甲", "丙"])
    assert [(drop.line, drop.sample) for drop in site.build().dropped("math")] == [(1, 2)]
    fates = [(one["sample"], one.get("text") or one["reason"]) for one in traced(site, cli, 1)]
    assert fates == [(0, "甲"), (1, "乙"), (2, "duplicate")]


def test_columns_go_out_with_their_records_in_show_and_the_exports(site, cli, tmp_path):
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "data", columns = ["id", "score", "ok", "line", "scroe"] }]')
    site.write("data/a.jsonl", [{"prompt": "问", "response": "答", "id": 7, "score": 1, "ok": True, "line": 9}])
    site.write("data/b.jsonl", [{"text": "文", "id": "b", "score": 0.5}])
    site.build()
    assert site.warnings() == ["scroe"]
    assert "id: 7" in cli("show", site.root, "--sft") and "score: 0.5" in cli("show", site.root, "--domain", "math")
    expected = {"id": ["7", "b"], "score": [1.0, 0.5], "ok": [True, None], "column_line": [9, None], "line": [1, 1]}
    for name in ("parquet", "datasets"):
        cli("export", site.root, "--format", name, "--out", tmp_path / name)
    for rows in (
        datasets.load_dataset(str(tmp_path / "parquet"), "text", cache_dir=tmp_path / "cache")["train"],
        datasets.load_from_disk(tmp_path / "datasets")["train"],
    ):
        assert {name: rows[:][name] for name in expected} == expected


@pytest.mark.parametrize(
    ("column", "value", "doubt"),
    [
        ("split", "test", "test split"),
        ("meta", {"split": "test"}, "test split"),
        ("verified", False, "answer is bad"),
        ("verified", [False], "answer is bad"),
        ("run", {"stop_reason": "length"}, "not finished"),
    ],
)
def test_a_column_stores_what_speaks_against_a_row_and_does_not_settle_it(site, column, value, doubt):
    rows = [{"prompt": "1+1?", "response": "2"}, {"prompt": "2+2?", "response": "4", column: value}]
    site.write(TEACHER, rows)
    source = f'path = "{TEACHER}", columns = ["{column}"]'
    site.recipe(ONE_DOMAIN + f"teacher = [{{ {source} }}]")
    with pytest.raises(MoleculeError, match=doubt):
        site.build()
    site.recipe(ONE_DOMAIN + f'teacher = [{{ {source}, ignore = ["{column}"] }}]')
    release = site.build()
    assert len(site.texts()) == 2 and column in release.columns(release.chunks("math")[0]).of(1)


def test_ranking_by_a_verdict_does_not_settle_it(site):
    site.write(TEACHER, [{"prompt": f"{n}+1?", "response": "2", "verified": n == 1} for n in range(2)])
    ranking = '[select]\nkeep = 1\nby = ["-verified"]\n'
    site.recipe(ONE_DOMAIN + ranking)
    with pytest.raises(MoleculeError, match="answer is bad"):
        site.build()
    site.recipe(ONE_DOMAIN + ranking + "[filter]\nwhere = { verified = true }")
    site.build()
    assert site.drops() == [(TEACHER, 1, "where")]


def test_the_offered_line_ignores_a_key_inside_a_cell(site):
    site.write("a.csv", 'prompt,response,meta\n1+1?,2,"{""split"": ""test""}"\n')
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "a.csv", columns = ["meta"] }]')
    with pytest.raises(MoleculeError, match=r'train on such rows anyway, .*ignore = \["meta.split"\]'):
        site.build()
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "a.csv", columns = ["meta"], ignore = ["meta.split"] }]')
    assert site.build().domain("math").kept == 1


def test_text_inside_a_column_is_no_doubt(site):
    site.write(TEACHER, [{"prompt": "1+1?", "response": "2", "meta": {"note": "Asked in the third week of term."}}])
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", columns = ["meta"] }}]')
    assert site.build().contents.warnings == []
