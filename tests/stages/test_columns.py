"""Values beside a record's text, and its sample number."""

import json

from molecule_assets.stages.read import parse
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


def test_several_records_of_one_line_are_told_apart_by_their_sample_numbers(site, cli, monkeypatch):
    def one_for_each_word(self, values):
        for line, value in values:
            yield from (parse.Entry(line, "words", word, n) for n, word in enumerate(value["text"].split()))

    monkeypatch.setattr(parse.RowReader, "entries", one_for_each_word)
    site.write(TEACHER, ["甲 乙 甲", "丙"])
    assert [(drop.line, drop.sample) for drop in site.build().dropped("math")] == [(1, 2)]
    fates = [(one["sample"], one.get("text") or one["reason"]) for one in traced(site, cli, 1)]
    assert fates == [(0, "甲"), (1, "乙"), (2, "duplicate")]
