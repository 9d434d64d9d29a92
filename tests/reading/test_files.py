"""Which files are data, which split each is, and the formats that need more than a stream of rows."""

import datetime
import glob
import json

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN, jsonl, sentences

FOLDER = "data/raw/math"


def splits(site):
    return site.texts(), site.texts(suffix=".val.bin"), [drop[2] for drop in site.drops()]


@pytest.mark.parametrize("path", [FOLDER, f"{FOLDER}/**/*"])
def test_oddly_named_folders_are_read_and_images_are_named(site, path):
    texts = {"C#/a.cs": "c sharp", "F#/a.md": "f sharp", "wiki.orig/a.txt": "wiki", "x/state.md": "state"}
    for name, text in (texts | {"#a.md#": "backup", "a.md.orig": "backup"}).items():
        site.write(f"{FOLDER}/{name}", text)
    site.write(f"{FOLDER}/logo.png", bytes(range(256)))
    site.write(f"{FOLDER}/b.jsonl.part", '{"text": "ha')
    site.recipe(ONE_DOMAIN + f'raw = ["{path}"]')
    site.build()
    assert (site.texts(), site.warnings()) == (list(texts.values()), ["passed_over"] * 2)
    assert [name for name in ("logo.png", "b.jsonl.part") if name in "".join(site.notices)] == [
        "logo.png",
        "b.jsonl.part",
    ]
    assert not any("belongs to no domain" in notice for notice in site.notices)


def test_a_jsonl_beside_a_state_json_is_read(site):
    datasets.Dataset.from_dict({"text": ["saved"]}).save_to_disk(site.root / FOLDER)
    site.write(f"{FOLDER}/extra.jsonl", ["extra"])
    site.build()
    assert (site.texts(), site.warnings()) == (["saved", "extra"], [])


def test_a_dataset_dict_keeps_its_own_splits(site):
    parts = {"train": [*sentences(40), "both"], "validation": ["both", "held out"], "test": ["unseen"]}
    datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"text": rows}) for name, rows in parts.items()}
    ).save_to_disk(site.root / FOLDER)
    site.recipe("val_fraction = 0.5\n[domains.math]\n")
    site.build()
    assert splits(site) == (sentences(40), ["both", "held out"], ["test_split", "held_out"])
    assert not any(b"unseen" in data for data in site.files().values())
    assert any("validation split has 2 records" in notice for notice in site.notices)
    site.recipe(ONE_DOMAIN + f'raw = [{{ path = "{FOLDER}", use = "train" }}]')
    site.build()
    assert {"unseen", "held out"} < set(site.texts())


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "dev.jsonl", "test.jsonl"],
        [
            "data/train-00000-of-00001-2a1df75c6bce91ab.jsonl",
            "data/validation-00000-of-00001.jsonl",
            "data/test-00001.jsonl",
        ],
        ["gsm_train.jsonl", "gsm_val.jsonl", "gsm_test.jsonl"],
        ["train/a.jsonl", "valid/a.jsonl", "test/b/a.jsonl"],
    ],
)
def test_files_named_as_splits_and_a_readme_that_is_not_data(site, names):
    for name, text in zip(names, "甲乙丙", strict=True):
        site.write(f"{FOLDER}/{name}", [text])
    site.write(f"{FOLDER}/README.md", "# About this data set")
    site.write(f"{FOLDER}/dataset_infos.json", '{"default": {"description": "about"}}')
    site.build()
    assert splits(site) == (["甲"], ["乙"], ["test_split"])
    assert "README.md" in "".join(site.notices)


@pytest.mark.parametrize(
    "names",
    [
        ["latest.jsonl", "HumanEval.jsonl", "dev.jsonl"],
        ["test/CMakeLists.txt", "requirements-test.txt", "test_a.py"],
        ["train.py", "test.py", "README.md"],
        ["train/a.md", "test/a.md"],
        ["train_times.txt", "blood_test.txt"],
    ],
)
def test_other_files_with_such_names_are_ordinary(site, names):
    for name in names:
        site.write(f"{FOLDER}/{name}", [name] if name.endswith("jsonl") else name)
    site.build()
    assert splits(site) == (sorted(names), [], [])


def test_no_copy_near_copy_or_other_answer_of_a_validation_record_is_trained_on(site):
    long = " ".join(sentences(20))
    site.write("a.jsonl", ["same", long + " more", {"prompt": "问", "response": "乙"}, "other"])
    site.write("z.jsonl", ["same", long, {"prompt": "问", "response": "甲"}])
    site.recipe(ONE_DOMAIN + 'teacher = ["a.jsonl"]\nraw = [{ path = "z.jsonl", use = "val" }]\n[dedup]\nnear = true')
    site.build()
    assert splits(site) == (["other"], ["same", long, "问\n甲"], ["held_out"] * 3)


@pytest.mark.parametrize(("records", "warns"), [(200, True), (3000, False)])
def test_a_validation_split_too_small_to_mean_anything_is_warned_of(site, records, warns):
    site.recipe("[domains.math]\n[tokenizer]\nvocab_size = 300")
    site.write(f"{FOLDER}/a.jsonl", sentences(records))
    site.build()
    assert any("too few for a loss to mean anything" in notice for notice in site.notices) == warns


def test_every_sheet_of_a_workbook_is_read(site):
    book = openpyxl.Workbook()
    for row in (["My questions"], [], [None, "Question", "Answer"], [None, "6×7?", 42], [None, "0.1+0.2?", 0.1 + 0.2]):
        book.active.append(row)
    second = book.create_sheet()
    for row in (
        ["问题", "prompt", "response"],
        [None, "When?", datetime.date(2020, 1, 2)],
        [None, "Two\nlines?", True],
    ):
        second.append(row)
    book.create_sheet()
    book.save(site.write("data/teacher_math.xlsx", b""))
    release = site.build()
    assert site.texts() == ["6×7?\n42", "0.1+0.2?\n0.3", "When?\n2020-01-02", "Two\nlines?\ntrue"]
    assert release.documents("math").index["line"].tolist() == [4, 5, 7, 8]


def test_a_notebook_is_its_cells_without_their_outputs(site):
    cells = [
        {"cell_type": "markdown", "source": ["# 标题\n", "正文"]},
        {"cell_type": "code", "source": "print(1)\n", "outputs": [{"data": {"image/png": "AAAA"}}]},
        {"cell_type": "code", "source": []},
    ]
    site.write(
        f"{FOLDER}/a.ipynb", json.dumps({"cells": cells, "metadata": {"language_info": {"name": "python"}}}, indent=1)
    )
    site.build()
    assert site.texts() == ["# 标题\n正文\n\n```python\nprint(1)\n```"]


@pytest.mark.parametrize("header", ["question | answer", "| question | answer |", "question,answer"])
def test_a_table_inside_a_one_column_csv_s_first_cell_is_text(site, header):
    table = "\n".join(["About:", header, *(header.replace("question", f"q{n}") for n in range(300))])
    site.write(f"{FOLDER}/a.csv", f'text\n"{table}"\nsecond\n')
    site.build()
    assert site.texts() == [table, "second"]


def test_a_quoted_tsv_cell_with_an_indented_line_stays_one_cell(site):
    site.write(f"{FOLDER}/a.tsv", 'prompt\tresponse\nWrite f.\t"def f():\n\treturn 1"\n')
    site.build()
    assert site.texts() == ["Write f.\ndef f():\n\treturn 1"]


def test_a_cell_that_says_text_makes_no_header_of_its_row(site):
    site.write(f"{FOLDER}/a.csv", "What is a picture?,image\nWhat is a book made of?,text\nWhat is a song?,sound\n")
    with pytest.raises(MoleculeError, match="no header row"):
        site.build()


def test_parquet_s_short_floats_keep_their_spelling_and_an_unused_time_is_not_decoded(site):
    far = pa.array([2**62, 0], pa.timestamp("us"))
    table = {
        "question": ["a", "b"],
        "answer": pa.array([0.1, 2], pa.float32()),
        "when": far,
        "meta": pa.StructArray.from_arrays([far], ["at"]),
    }
    pq.write_table(pa.table(table), site.write(f"{FOLDER}/a.parquet", b""))
    site.build()
    assert site.texts() == ["a\n0.1", "b\n2.0"]


@pytest.mark.parametrize(("good", "bad", "stops"), [(1, 4, True), (2, 3, True), (3, 3, False), (1, 2, False)])
def test_a_small_file_that_is_mostly_broken_stops_the_build_unless_the_recipe_sets_limits(site, good, bad, stops):
    site.write("data/teacher_math.jsonl", jsonl(sentences(good)) + "{oops}\n" * bad)
    if stops:
        with pytest.raises(MoleculeError, match=f"{bad} of its {good + bad} records are unreadable"):
            site.build()
        site.append("molecule.toml", "[read]\nmax_unreadable = 10")
    assert site.build().manifest["domains"]["math"]["kept"] == good


def test_a_request_that_is_not_json_does_not_stop_its_job(site):
    from tests.reading.test_batches import request, result

    site.write(
        "data/teacher_math/in.jsonl",
        jsonl([request(n, f"{n}?") for n in range(40)]) + '{"custom_id": "request-40", "bo\n',
    )
    site.write("data/teacher_math/out.jsonl", [result(n, "好") for n in range(40)])
    site.build()
    assert (len(site.texts()), [drop[2] for drop in site.drops()]) == (40, ["bad_json"])


@pytest.mark.parametrize("prefix", ["texts/a", "texts//a.", "./texts/a", "{root}/texts/a", "top"])
def test_a_glob_that_is_a_prefix_reads_what_the_shell_would_list(site, prefix):
    for name in ("texts/a.txt", "texts/a[1].txt", "texts/ab/c.txt", "texts/ba.txt", "texts/A.txt", "top.txt"):
        site.write(name, name)
    site.write("texts/.a.txt", "hidden")
    pattern = prefix.format(root=site.root) + "*"
    site.write("molecule.toml", f'[domains.math]\nraw = ["{pattern}", "top.txt"]\n')
    listed = [site.root / name for name in glob.glob(pattern, root_dir=site.root)]
    files = {path for match in listed for path in (match, *match.rglob("*")) if path.is_file()}
    site.build()
    assert set(site.texts()) == {path.read_text() for path in files} | {"top.txt"}
