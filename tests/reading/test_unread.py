"""Every key is read, or known to be a label, or named; and the advice that we print is right."""

import copy
import json
import random
import re
import string

import dagster as dg
import pytest

from molecule_assets import MoleculeError
from molecule_assets.core.records import Conversation, drop_of
from molecule_assets.defs.instance import open_instance
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.shapes import to_records
from molecule_assets.reading.stages.doubts import doubtful_keys
from molecule_assets.reading.stages.rows import RowReader
from molecule_assets.reading.stages.warnings import named_keys
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.objects import Store
from tests.reading.test_more_shapes import CASES as MORE
from tests.support import CASES, ONE_DOMAIN, SHAPES, Site, jsonl, sentences

TEACHER = "data/teacher_math.jsonl"
HINTED = [{"text": text, "hint": f"A hint for {text[::-1]}"} for text in sentences(5)]


def every_row():
    paths = sorted([*SHAPES.glob("*.jsonl"), *CASES.glob("[rp]*/**/*.jsonl")])
    rows = [json.loads(line) for path in paths for line in path.read_text().splitlines()[:13]]
    return rows + [row for row, _ in MORE.values()]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def source_with(fields=None):
    return Source("a", CASES, SourceSettings("a", fields=fields))


def audit_of(rows, fields=None):
    audit = KeyAudit()
    list(RowReader.of(source_with(fields), None).entries(enumerate(rows, 1), audit))
    return audit


def halves_of(row):
    """The records of a row that are not dropped, with the prompt or the answer of a batch job for its whole."""
    records = [getattr(record, "answer", getattr(record, "prompt", record)) for record in to_records(row, None)[1]]
    return [record for record in records if not drop_of(record)]


@pytest.mark.parametrize("seed", range(5))
def test_a_key_with_text_is_read_or_stops_the_build_by_name_wherever_it_is_added(seed):
    rng, stopped = random.Random(seed), 0
    for original in every_row():
        row = copy.deepcopy(original)
        name = "".join(rng.choices(string.ascii_letters, k=rng.randint(3, 12)))
        text = rng.choice(["Nobody should lose thought {}.", "这句话不该丢掉，编号{}"]).format(seed)
        messages = [message for message in objects_in(row) if "role" in message]
        rng.choice([row, rng.choice(messages or [row])])[name] = rng.choice([text, [text], {"inner": text}])
        kept, audit = halves_of(row), audit_of([row])
        if not kept or text in repr(kept):
            continue
        is_conversation = isinstance(kept[0], Conversation)
        named = doubtful_keys(source_with(), audit) if is_conversation else named_keys(audit, source_with())
        assert any(name in key for key in named), row
        stopped += is_conversation
    assert stopped > 120


def reworded(value, rng, key=""):
    """With every text of a record another, of another length. What says what a value is stays."""
    if isinstance(value, dict):
        return {name: reworded(item, rng, name) for name, item in value.items()}
    if isinstance(value, list):
        return [reworded(item, rng, key) for item in value]
    is_syntax = key.lower() in ("role", "from", "type", "object", "reasoning") or "reason" in key.lower()
    if not isinstance(value, str) or not value or is_syntax or value.lstrip().startswith(("[", "{", "Human:")):
        return value
    return rng.choice(
        ["7", "B", "No.", "def f(): pass", "这是一个很长的完整的句子。" * rng.randint(1, 40), *sentences(3)]
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_length_and_wording_of_values_never_change_a_reading(seed):
    rng, compared = random.Random(seed), 0
    for row in every_row():
        reading = to_records(row, None)[0]
        if reading:
            assert to_records(reworded(row, rng), None)[0] == reading, row
            compared += 1
    assert compared > 200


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
        ({"score": 0.2, "int_score": 0, "meta": {"quality_score": "0.2"}}, []),
        ({"source": "The sentence that this one was translated from, at length."}, ["source"]),
        ({"prompt": "Write a story."}, ["prompt"]),
    ],
)
def test_beside_a_document_only_text_is_named_and_nothing_stops_the_build(site, more, warned):
    site.write("data/raw/math/a.jsonl", [{"text": text, **more} for text in sentences(3, words=30)])
    site.build()
    assert site.warnings() == warned


def test_a_speech_row_s_second_start_stops_the_build(starter):
    starter.append(
        "data/speech_general.jsonl", [{"audio": "speech/weather_a.flac", "text": "今", "start": 0, "offset": 0.5}]
    )
    with pytest.raises(MoleculeError, match="the key offset is not read, and may be a time"):
        starter.build()


def test_a_passage_that_the_path_to_the_records_passes_by_stops_the_build(site):
    paragraph = {"context": "The passage that each question is about.", "qas": [{"question": "Who?", "answer": "Bo"}]}
    site.write("a.json", json.dumps({"version": "1.1", "data": [paragraph]}))
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "a.json", records = "data.qas" }]')
    with pytest.raises(MoleculeError, match=r"the key data\.context is not read") as stopped:
        site.build()
    site.recipe(ONE_DOMAIN + re.findall(r"teacher = .*", str(stopped.value))[-1])
    site.build()
    assert (site.texts(), site.warnings()) == (["Who?\nBo"], [])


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
        starter.recipe("[tokenizer]\nvocab_size = 300\n[speech]\ncodec = 'mfcc'\n")
    starter.write(
        "data/raw/math/a.jsonl", [{"text": "Short.", "remark": "A whole sentence that nobody has read. " * 3}]
    )
    starter.build()
    assert "the key remark was not read" in str(starter.notices)
    assert ("replaces the default five" in str(starter.notices)) != is_declared
