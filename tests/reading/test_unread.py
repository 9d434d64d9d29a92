"""Every key is read, or known to be a label, or named; and the advice that we print is right."""

import copy
import json
import random
import re
import string

import dagster as dg
import pytest

from molecule_assets import MoleculeError
from molecule_assets.core.records import drop_of
from molecule_assets.defs.instance import open_instance
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.rows.unread import KeyAudit, pieces_of
from molecule_assets.reading.shapes import to_records
from molecule_assets.reading.stages.warnings import named_keys
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.objects import Store
from tests.reading.test_more_shapes import CASES as MORE
from tests.support import CASES, ONE_DOMAIN, SHAPES, Site, jsonl, sentences

TEACHER = "data/teacher_math.jsonl"
HINTED = [{"question": text, "answer": "好", "hint": f"A hint for {text[::-1]}"} for text in sentences(5)]


def every_row():
    paths = sorted([*SHAPES.glob("*.jsonl"), *CASES.glob("[rp]*/**/*.jsonl")])
    rows = [json.loads(line) for path in paths for line in path.read_text().splitlines()[:13]]
    return rows + [row for row, _ in MORE.values()]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


@pytest.mark.parametrize("seed", range(5))
def test_a_key_with_text_is_in_the_record_or_named_wherever_it_is_added(seed):
    rng, tried = random.Random(seed), 0
    for original in every_row():
        row = copy.deepcopy(original)
        name = "".join(rng.choices(string.ascii_letters, k=rng.randint(3, 12)))
        text = rng.choice(
            ["A thought that nobody should lose, number {}.", "这是一句不该丢掉的话，编号是{}，请留意。"]
        ).format(seed)
        messages = [one for one in objects_in(row) if "role" in one]
        rng.choice([row, rng.choice(messages or [row])])[name] = rng.choice([text, [text], {"inner": text}])
        records, audit = to_records(row, None)[1], KeyAudit()
        audit.add_row(1, row, records, ())
        if pieces := [piece for record in records for _, piece in pieces_of(record)]:
            named = named_keys(audit, Source("a", CASES, SourceSettings("a")))
            assert any(text in piece for piece in pieces) or any(name in key for key in named), row
            tried += 1
        else:
            assert all(drop_of(getattr(record, "answer", getattr(record, "prompt", record))) for record in records)
    assert tried > 120


def test_the_warning_is_in_the_terminal_a_check_the_manifest_and_the_report(site, cli, tmp_path):
    site.write(TEACHER, HINTED)
    printed = site.run("molecule-assets", "build")
    assert re.search(
        r'warning: data/teacher_math.jsonl: the key hint was not read, and holds \d\d% .*"A hint for', printed
    )
    assert site.warnings() == ["hint"]
    cli("report", site.root, "--out", tmp_path / "report.html")
    assert "the key hint was not read" in (tmp_path / "report.html").read_text()
    with open_instance(Store.of(site.root)) as instance:
        events = instance.all_logs(instance.get_runs()[0].run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    failed = [one for event in events if not (one := event.dagster_event.event_specific_data).passed]
    assert [(one.asset_key.path, one.check_name, one.severity.value) for one in failed] == [
        (["teacher_corpus"], "fully_read", "WARN")
    ]


def test_strict_stops_the_build_until_the_printed_line_acknowledges_the_key(site):
    site.write(TEACHER, HINTED)
    site.write("data/teacher_math/more.jsonl", ["another file, which must stay in"])
    before = site.build().tokens("math").tolist()
    site.append("molecule.toml", "[read]\nstrict = true\n")
    with pytest.raises(MoleculeError, match=r"(?s)the key hint was not read.*read\.strict") as stopped:
        site.build()
    site.recipe(ONE_DOMAIN + re.search(r"teacher = .*", str(stopped.value))[0] + "\n[read]\nstrict = true\n")
    assert (site.build().tokens("math").tolist(), site.warnings()) == (before, [])


@pytest.mark.parametrize(
    ("more", "warned"),
    [
        ({"url": "https://example.org/a?b=c", "timestamp": "2019-04-25T12:57:54Z", "id": "<urn:uuid:39a2>"}, []),
        ({"date": "Tue, 3 Mar 2020", "created": 1750000000, "meta": {"pile_set_name": "Pile-CC", "lang": "en"}}, []),
        ({"source": "wiki", "category": "Science & Nature", "language_score": 0.9, "label": 3, "tokens": 40}, []),
        ({"score": 0.2}, ["score"]),
        ({"meta": {"quality_score": "0.2"}}, ["meta.quality_score"]),
        ({"offset": 1.5, "duration": 2}, ["offset", "duration"]),
        ({"source": "The sentence that this one was translated from, at length."}, ["source"]),
        ({"prompt": "Write."}, ["prompt"]),
        ({f"part{n}": f"p {n} q" for n in range(30)}, None),
    ],
)
def test_ids_dates_and_urls_are_no_cause_to_warn_but_verdicts_times_and_text_are(site, more, warned):
    site.write("data/raw/math/a.jsonl", [{"text": text, **more} for text in sentences(3, words=30)])
    site.build()
    assert site.warnings() == warned if warned is not None else len(site.warnings()) > 20


def test_a_speech_row_s_second_start_is_named(starter):
    starter.append(
        "data/speech_general.jsonl", [{"audio": "speech/weather_a.flac", "text": "今", "start": 0, "offset": 0.5}]
    )
    starter.build()
    assert starter.warnings() == ["offset"]


def test_text_that_the_path_to_the_records_passes_by_is_named(site):
    paragraph = {"context": "The passage that each question is about.", "qas": [{"question": "Who?", "answer": "Bo"}]}
    site.write("a.json", json.dumps({"version": "1.1", "data": [paragraph]}))
    for ignore, warned in (("", ["data.context"]), (', ignore = ["data.context"]', [])):
        site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "a.json", records = "data.qas"{ignore} }}]')
        site.build()
        assert (site.texts(), site.warnings()) == (["Who?\nBo"], warned)


def test_a_warning_quotes_no_filtered_record(site):
    site.write(
        TEACHER, [{"text": "短", "note": "the password is hunter2"}, {"text": "long enough", "note": "fine by me"}]
    )
    site.append("molecule.toml", "[filter]\nmin_chars = 2")
    site.build()
    assert (site.warnings(), any(b"hunter2" in data for data in site.files().values())) == (["note"], False)


def test_ignore_can_set_a_verdict_aside(site):
    site.write(TEACHER, [{"prompt": "问", "response": "答", "label": False}])
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", ignore = ["label"] }}]')
    site.build()
    assert site.texts() == ["问\n答"]


KEYS = {
    "prompt": ["q", "ask", "Question_Text", "问题", "user_query", "inputs"],
    "response": ["a", "reply", "回答", "gpt_answer", "targets"],
    "text": ["paragraphs", "正文", "article", "zzyzx"],
    "other": ["en", "left", "rejected_answer", "wrong_reply", "answer2", "notes"],
}


@pytest.mark.parametrize("seed", range(40))
def test_every_suggestion_reads_the_file_and_never_trains_on_the_wrong_key(tmp_path, seed):
    rng, site = random.Random(seed), Site(tmp_path)
    parts = rng.choice([["prompt", "response"], ["response", "prompt"], ["text"], ["prompt"]]) + ["other"] * (
        seed % 4 == 0
    )
    keys = {part: rng.choice(KEYS[part]) for part in parts}
    rows = [{key: f"{part} {n} " + "word " * rng.randint(3, 30) for part, key in keys.items()} for n in range(4)]
    wrapped = json.dumps({"name": "x", "items": rows}, indent=1)
    table = "\n".join(",".join(cells) for cells in [keys.values(), *(row.values() for row in rows)])
    name, content = rng.choice([("a.jsonl", jsonl(rows)), ("a.json", wrapped), ("a.csv", table)])
    kind, folder = rng.choice([("teacher", "teacher_math"), ("raw", "raw/math"), ("benchmarks", "eval")])
    site.write(f"data/{folder}/{name}", content)
    site.write("data/raw/math/neighbour.txt", "a neighbour")
    site.recipe(ONE_DOMAIN)
    with pytest.raises(MoleculeError) as refusal:
        site.build()
    if not (line := re.search(rf"molecule.toml: ({kind} = .*)", message := str(refusal.value))):
        assert " Set " not in message
        assert all(key in message for key in keys.values())
        assert "other" in parts or parts == ["prompt"]
        return
    site.recipe(f"{line[1]}\n{ONE_DOMAIN}" if kind == "benchmarks" else ONE_DOMAIN + line[1])
    site.build()
    expected = ["\n".join(row[keys[part]] for part in ("prompt", "response", "text") if part in keys) for row in rows]
    assert sorted(site.texts()) == sorted(["a neighbour", *expected * (kind != "benchmarks")])


@pytest.mark.parametrize("is_declared", [True, False])
def test_advice_speaks_of_the_default_domains_only_where_none_is_declared(starter, is_declared):
    if not is_declared:
        starter.recipe("[tokenizer]\nvocab_size = 300\n")
    starter.write(
        "data/raw/math/a.jsonl", [{"text": "Short.", "remark": "A whole sentence that nobody has read. " * 3}]
    )
    starter.build()
    assert "the key remark was not read" in str(starter.notices)
    assert ("replaces the default five" in str(starter.notices)) != is_declared
