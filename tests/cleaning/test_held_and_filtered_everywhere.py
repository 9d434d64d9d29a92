"""Held-out and filtered records are planted across domains, shapes and kinds of shard, and then looked for."""

import random
import re

import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from molecule_assets import open_release
from molecule_assets.cleaning.deciding import row_ranges
from molecule_assets.engine.workers import LocalWorkers
from tests.cleaning.test_held_out import talk
from tests.engine.test_incremental import clean_copy
from tests.speech.clips import COUNTING_CODEC, save, tone
from tests.speech.test_held_out_clips import files_in
from tests.support import plain_bytes, sentences

DOMAINS = ("math", "code", "talk")
RECIPE = """
val_fraction = 0.15
[domains.math]
teacher = ["math/train.jsonl", "math/test.jsonl", { path = "held.jsonl", use = "val" }]
speech = ["math.speech.jsonl"]
[domains.code]
teacher = ["code/train.jsonl"]
speech = ["code.speech.jsonl"]
[domains.talk]
teacher = ["talk/train.jsonl"]
[dedup]
near = true
across_domains = %s
[filter]
max_chars = 2000
max_repetition = 0.9
languages = "any"
quality = "measure"
function = "rules:keep"
where = { user = { not = "gone" }, size = { min = 1 } }
[rewrite]
pii = true
boilerplate = true
replace = [{ pattern = "Answer (?=[0-9])", with = "Reply " }]
[annotate.size]
function = "rules:size"
[select]
verify = "exact"
keep = 2
unchecked = "keep"
pairs = true
[speech]
codec = "my_codec:Counting"
[release]
layout = "%s"
[tokenizer]
vocab_size = 330
"""
RULES = (
    "def keep(text):\n    return 'BANNED' not in text\ndef size(records):\n    return [len(r.text) for r in records]\n"
)
# Each planted question has a mark, which says what must become of it.
MARK = re.compile(r"(HELD|TESTED|BANNED|GONE|QUIZ|LONG|FREE)-\d+")
NEVER_RELEASED = ("TESTED", "BANNED", "GONE", "QUIZ", "LONG")


def shapes_of(question, answer):
    """Rows that all hold out one another, or are all held out by the first."""
    return [
        {"prompt": question, "response": answer},
        {"text": f"{question}\n{answer}"},
        {"text": f"\n{question}\n{answer}  "},
        talk(f" {question}", "Another answer.", system="Be brief."),
        talk(question, answer, "And then?", "That is all."),
        {"prompt": question, "chosen": "A better answer.", "rejected": "A worse one."},
        {"prompt": question, "responses": ["Answer: 1", "Answer: 2"], "gold": "1"},
        {"prompt": question, "response": "It was cut", "finish_reason": "length"},
        {"prompt": question},
    ]


def plant(site, rng, first):
    """Add records, numbered from `first`."""
    rows = {domain: [] for domain in DOMAINS}
    declared = {"held.jsonl": [], "math/test.jsonl": [], "data/eval/quiz.jsonl": []}
    for number, words in enumerate(sentences(60, first, words=25), first):
        kind = rng.choice(["HELD", "TESTED", "BANNED", "GONE", "QUIZ", "LONG", "FREE", "FREE", "FREE"])
        question = f"{kind}-{number} {words} user{number}@example.com"
        shapes = shapes_of(question, f"Answer {number}.")
        file = {"HELD": "held.jsonl", "TESTED": "math/test.jsonl", "QUIZ": "data/eval/quiz.jsonl"}.get(kind)
        if file:
            declared[file].append(shapes[0])
        if kind in ("BANNED", "QUIZ", "LONG"):
            rejected = question + " and so on" * 300 * (kind == "LONG")
            hidden = {"prompt": f"Innocent {number}?", "chosen": "Yes.", "rejected": rejected}
            shapes = [hidden] * 4 if kind == "LONG" else [*shapes, hidden]
        for row in rng.sample(shapes, 4) + shapes[:1]:
            rows[rng.choice(DOMAINS)].append(row | {"user": "gone" if kind == "GONE" else "here"})
    for name, added in (declared | {f"{domain}/train.jsonl": rows[domain] for domain in DOMAINS}).items():
        (site.append if first else site.write)(name, added)
    clips = [save(site, f"{first + n}.wav", tone((n + 2) / 10, rng.uniform(200, 400))).name for n in range(40)]
    for domain in DOMAINS[:2]:
        said = [{"audio": f"data/{clip}", "text": domain} for clip in rng.sample(clips, 30)]
        roles = ("audio", "ref_audio", "vc_audio")
        said += [{"task": "vc", **{role: f"data/{rng.choice(clips)}" for role in roles}} for _ in range(10)]
        (site.append if first else site.write)(f"{domain}.speech.jsonl", said)


def marks_in(text):
    return {found[0] for found in MARK.finditer(text)}


def marks_of_split(release, split):
    tokenizer = Tokenizer.from_file(str(release.tokenizer_path / "tokenizer.json"))
    shards = [release.shard(kind, domain, split) for kind in ("bin", "sft", "preference") for domain in DOMAINS]
    assert split == "val" or any(map(len, shards[-len(DOMAINS) :]))
    return marks_in("\n".join(tokenizer.decode(ids.tolist()) for shard in shards for ids in shard))


def assert_nothing_leaks(site, cli, folder):
    cli("push", site.root, "--to", folder / "pushed")
    cli("export", site.root, "--format", "parquet", "--out", folder / "parquet")
    cli("verify", folder / "pushed")
    release = open_release(folder / "pushed")
    trained, held = (marks_of_split(release, split) for split in ("train", "val"))
    assert {mark.partition("-")[0] for mark in trained} == {"FREE"}
    assert {mark.partition("-")[0] for mark in held} == {"FREE", "HELD"}
    assert trained.isdisjoint(held)
    clips = {
        split: {file for domain in DOMAINS[:2] for file in files_in(release, split, *roles, domain=domain)}
        for split, roles in (("train", ("audio", "ref_audio", "vc_audio")), ("val", ("audio", "vc_audio")))
    }
    assert clips["val"]
    assert clips["train"].isdisjoint(clips["val"])
    exported, prompts = set(), set()
    for path in (path for path in folder.rglob("*") if path.is_file()):
        is_a_table = path.suffix == ".parquet"
        found = marks_in(str(pq.read_table(path).to_pylist()) if is_a_table else plain_bytes(path).decode("latin-1"))
        assert not [mark for mark in found if mark.startswith(NEVER_RELEASED)], path
        if is_a_table and "train" in str(path.relative_to(folder)):
            (prompts if path.parent.name == "prompts" else exported).update(found)
    assert exported == trained
    assert {mark.partition("-")[0] for mark in prompts} == {"FREE"}  # the unanswered are among them
    held_questions = marks_in(str(pq.read_table(folder / "parquet/prompts/validation.parquet").to_pylist()))
    assert held_questions
    assert prompts.isdisjoint(held_questions)  # one that is only part of a held-out document is not looked for


def start(site, seed):
    site.recipe(RECIPE % (("false", "true")[seed % 2], ("flat", "segments")[seed // 2 % 2]))
    site.write("rules.py", RULES)
    site.write("my_codec.py", COUNTING_CODEC)
    plant(site, random.Random(seed), 0)


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 2))])
def test_nothing_held_out_or_filtered_is_in_a_training_shard_an_export_or_a_pushed_copy(
    site, cli, tmp_path, small_chunks, seed
):
    start(site, seed)
    site.build()
    assert_nothing_leaks(site, cli, tmp_path / "first")
    plant(site, random.Random(seed + 100), 100)
    site.build()
    assert_nothing_leaks(site, cli, tmp_path / "grown")
    clean = clean_copy(site, tmp_path / "clean")
    clean.build()
    assert clean.files() == site.files()


@pytest.mark.slow
def test_an_incremental_build_on_the_workers_or_on_dask_equals_a_clean_one(site, dask, tmp_path, monkeypatch):
    monkeypatch.setattr(row_ranges, "RECORDS_IN_A_RANGE", 50)
    start(site, 1)
    site.build(LocalWorkers(2))
    on_dask = clean_copy(site, tmp_path / "on dask")
    dask.add_worker()
    on_dask.build(dask.workers_for(on_dask))
    for grown in (site, on_dask):
        plant(grown, random.Random(7), 100)
    site.build(LocalWorkers(2))
    on_dask.build(dask.workers_for(on_dask))
    clean = clean_copy(site, tmp_path / "clean")
    clean.build()
    assert site.files() == on_dask.files() == clean.files()
