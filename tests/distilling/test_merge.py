import json

import pytest

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN, sentences


def test_teacher_records_come_first_and_the_first_copy_wins(site):
    site.write("data/raw/math/b.jsonl", ["乙", "问\n答", "甲"])
    site.write("data/raw/math/a.jsonl", ["甲"])
    site.write("data/teacher_math.jsonl", [{"prompt": "问", "response": "答"}, {"question": "问", "answer": "答"}])
    release = site.build()
    assert site.texts() == ["问\n答", "甲", "乙"]
    assert [(d.file, d.line, d.detail) for d in release.dropped("math")] == [
        ("data/teacher_math.jsonl", 2, "same as data/teacher_math.jsonl:1"),
        ("data/raw/math/b.jsonl", 2, "same as data/teacher_math.jsonl:1"),
        ("data/raw/math/b.jsonl", 3, "same as data/raw/math/a.jsonl:1"),
    ]
    ledger = release.manifest["domains"]["math"]
    assert (ledger["read"], ledger["kept"], ledger["dropped"]) == (6, 3, {"duplicate": 3})


def test_the_same_text_with_other_train_flags_is_not_a_duplicate(site):
    def dialogue(*weights):
        turns = [
            [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a", "weight": w}] for w in weights
        ]
        return {"messages": [turn for pair in turns for turn in pair]}

    site.write("data/teacher_math.jsonl", [dialogue(1, 0), dialogue(0, 1), dialogue(0, 1)])
    site.build()
    assert site.drops() == [("data/teacher_math.jsonl", 3, "duplicate")]


def test_domains_do_not_dedup_against_each_other(pair):
    pair.write("data/raw/math/same.jsonl", sentences(20, 2))
    assert pair.build().manifest["domains"]["code"]["kept"] == 20
    assert pair.drops("math") == []


def test_the_split_follows_the_first_prompt_and_not_the_position(site):
    site.recipe("val_fraction = 0.25\n[domains.math]\n")
    rows = [{"prompt": prompt, "response": answer} for prompt in sentences(400) for answer in "甲乙"]
    site.write("data/teacher_math.jsonl", rows)
    site.build()
    train, val = ({text.split("\n")[0] for text in site.texts(suffix=suffix)} for suffix in (".bin", ".val.bin"))
    assert not train & val
    assert 70 < len(val) < 130
    site.write("data/teacher_math.jsonl", rows[::-2])
    site.build()
    assert {text.split("\n")[0] for text in site.texts(suffix=".val.bin")} == val


def test_a_domain_with_no_data_builds_as_empty_files_with_a_warning(site):
    site.recipe(ONE_DOMAIN + "[domains.law]\n")
    site.write("data/teacher_math.jsonl", ["甲"])
    site.build()
    assert [site.files()[f"law{suffix}"] for suffix in (".bin", ".val.bin", ".dropped.jsonl")] == [b""] * 3
    assert any(notice.startswith("law: has no training data") for notice in site.notices)


def test_a_file_that_matches_no_domain_is_named(site):
    site.write("data/teacher_math.jsonl", ["甲"])
    site.write("data/teacher_maths.jsonl", ["乙"])
    site.build()
    assert any(
        "teacher_maths.jsonl belongs to no domain" in n and "mean data/teacher_math.jsonl" in n for n in site.notices
    )


def test_a_declared_path_that_matches_nothing_is_an_error(site):
    site.recipe(ONE_DOMAIN + 'raw = ["corpora/*.parquet"]')
    with pytest.raises(MoleculeError, match=r'domains.math.raw: "corpora/\*.parquet" matches no file'):
        site.build()


def test_declared_paths_may_be_outside_the_project(site, tmp_path):
    (tmp_path / "wiki [1].txt").write_text("外面的文字")
    site.recipe(ONE_DOMAIN + f"raw = [{json.dumps(str(tmp_path / 'wiki*.txt'))}]")
    site.build()
    assert site.texts() == ["外面的文字"]


@pytest.mark.parametrize("content", [None, ""])
def test_a_project_with_no_data_stops_and_keeps_its_release(site, content):
    path = site.write("data/teacher_math.jsonl", ["甲"])
    before = site.build().id
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(MoleculeError, match="has no data"):
        site.build()
    assert site.current.name == before
