import json
import random
import shutil

import pytest
from tokenizers import Tokenizer

from molecule_assets.loaders import MixedTokenDataset, SFTDataset
from tests.support import ONE_DOMAIN, sentences

TEACHER = "data/teacher_math.jsonl"


@pytest.fixture
def trace(cli):
    return lambda site, *arguments: json.loads(cli("trace", site.root, "--json", *arguments))["records"]


def source_text(site, record):
    row = json.loads((site.root / record["file"]).read_text().splitlines()[record["line"] - 1])
    return row.get("text") or f"{row['prompt']}\n{row['response']}"


@pytest.mark.parametrize("seed", range(8))
def test_random_steps_trace_to_source_lines_that_hold_the_decoded_text(five, trace, seed):
    rng, tokenizer = random.Random(seed), Tokenizer.from_file(str(five.current / "tokenizer/tokenizer.json"))
    step, size, length, shift = rng.randrange(10**6), rng.randint(1, 4), rng.randint(4, 90), rng.random() < 0.5
    mix = MixedTokenDataset(five.release, length, seed=seed, phases={777: {"eq": 1, "code": 2}}, shift_labels=shift)
    settings = [
        "--batch-size",
        size,
        "--world-size",
        2,
        "--seq-len",
        length,
        "--seed",
        seed,
        "--phase",
        "777:eq=1,code=2",
    ]
    records = trace(five, "--step", step, *settings, *["--shift-labels"] * shift)
    ids = [n for rank in (0, 1) for n in mix.batch(step, size, rank, 2).flatten().tolist()]
    for record in records:
        own, ids = ids[: record["end"] - record["start"]], ids[record["end"] - record["start"] :]
        assert tokenizer.decode(own).strip("\ufffd") in source_text(five, record) == record["text"]
        assert own == five.release.tokens(record["domain"])[record["start"] : record["end"]].tolist()
        assert (record["window_ids"], record["window_text"]) == (own, tokenizer.decode(own, skip_special_tokens=False))
    assert ids == []


def test_a_step_shows_its_whole_windows_and_not_the_start_of_their_document(site, cli):
    site.write(TEACHER, ["PREFACE " + " ".join(f"word{number}" for number in range(4000))])
    release, tokenizer = site.build(), Tokenizer.from_file(str(site.current / "tokenizer/tokenizer.json"))
    windows = [tokenizer.decode(ids) for ids in MixedTokenDataset(release, 200).batch(1, 3).tolist()]
    printed = cli("trace", site.root, "--step", 1, "--batch-size", 3, "--seq-len", 200)
    assert [line[2:] for line in printed.splitlines()[1::2]] == windows
    assert "PREFACE" not in printed and min(map(len, windows)) > 160


def test_offsets_and_rows_trace_to_their_lines(five, trace):
    second = len(five.release.documents("code", "val")[0])
    rows = [
        trace(five, "--domain", "code", "--split", "val", "--offset", offset)[0]["row"]
        for offset in (0, second - 1, second)
    ]
    assert rows == [0, 0, 1]
    examples, tokenizer = SFTDataset(five.release), Tokenizer.from_file(str(five.current / "tokenizer/tokenizer.json"))
    for row in (0, len(examples) - 1):
        (record,) = trace(five, "--sft", row)
        assert source_text(five, record).split("\n")[1] in tokenizer.decode(examples[row]["input_ids"].tolist())


def test_a_speech_row_traces_to_its_manifest_line(starter, trace):
    starter.build()
    (record,) = trace(starter, "--speech", 1)
    assert (record["file"], record["line"]) == ("data/speech_general.jsonl", 2)
    assert record["text"] == "stt (audio data/speech/weather_a.flac) 今天天气很好"


def test_a_line_traces_to_where_it_went_or_why_not_after_its_source_is_gone(site, trace, cli):
    site.recipe(ONE_DOMAIN + "[sft]\nmax_length = 30")
    site.write(TEACHER, [{"prompt": "问", "response": "答"}, "问\n答", {"prompt": "1" * 40, "response": "答"}])
    site.write("data/raw/math/a.txt", "一\n二\n三\n")
    site.build()
    shutil.rmtree(site.root / "data")
    fates = [
        [(r["shard"], r.get("reason") or r["row"]) for r in trace(site, "--file", TEACHER, "--line", line)]
        for line in (1, 2, 3)
    ]
    assert fates == [[("bin", 0), ("sft", 0)], [("bin", "duplicate")], [("bin", 1), ("sft", "too_long")]]
    assert trace(site, "--file", "a.txt", "--line", 3)[0]["text"] == "一\n二\n三"
    assert f"as duplicate: same as {TEACHER}:1" in cli("trace", site.root, "--file", TEACHER, "--line", 2)
    assert "no record on line 4" in cli("trace", site.root, "--file", TEACHER, "--line", 4, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--domain", "eq", "--offset", 10**9], "so no offset 1,000,000,000"),
        (["--domain", "law", "--offset", 0], 'no domain "law"'),
        (["--offset", 0], "needs --domain"),
        (["--speech", 0], "0 speech rows"),
        (["--step", 5], "needs --batch-size"),
        (["--file", "a.jsonl", "--line", 1], "no single file"),
        (["--sft", 0, "--release", "ffff"], "no release"),
    ],
)
def test_what_is_not_there_is_a_clear_error(five, cli, arguments, message):
    assert message in cli("trace", five.root, *arguments, status=1)


def test_diff_names_exactly_the_records_added_edited_and_removed(pair, cli):
    pair.write(TEACHER, texts := sentences(50))
    first = pair.build().id
    assert "no release before" in cli("diff", pair.root, status=1)
    pair.write(TEACHER, ["added", *texts[:10], *texts[11:30], "edited", *texts[31:]])
    second = pair.build().id
    found = json.loads(cli("diff", pair.root, "--json"))
    math, code = found["domains"]
    assert [(r["line"], r["text"]) for r in math["added_records"]] == [(1, "added"), (31, "edited")]
    assert [(r["line"], r["text"]) for r in math["removed_records"]] == [(11, texts[10]), (31, texts[30])]
    assert (code["added"], code["removed"], code["tokens_before"]) == (0, 0, code["tokens_after"])
    assert (found["before"], found["after"], found["sources"], found["tokenizer_changed"]) == (
        first,
        second,
        {TEACHER: "changed"},
        False,
    )
    pair.build(retrain=True)
    assert "The tokenizer changed." in cli("diff", pair.root)
    assert f"- {TEACHER}:1  added" in cli("diff", pair.root, "--from", second[:6], "--to", first)
    listed = json.loads(cli("releases", pair.root, "--json"))
    assert [(row["id"], row["current"]) for row in listed] == [
        (first, False),
        (second, False),
        (pair.current.name, True),
    ]
