"""A change costs what it touches, and the result is what a clean build gives."""

import gzip
import os
import random
import shutil

import pytest

from molecule_assets import MoleculeError
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.graph import STAGES
from molecule_assets.reading.stages import parse
from molecule_assets.release.verify import verify_release
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import Ref, drop_ref, read_ref, ref_names, write_ref
from tests.asking.standin import ASKED_DOMAIN, answer_by_batch, scoring_by, steady_reply
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save, tone
from tests.support import Site, jsonl, sentences

TEACHER = "data/teacher_math.jsonl"
EVERY_OPTION = '[dedup]\nnear = true\n[filter]\nmin_chars = 40\nmax_repetition = 0.5\nfunction = "rules:keep"\n'
SELECTION = '[select]\nverify = "exact"\nkeep = 1\nby = ["chars"]\npairs = true\n'
CLEANING = """languages = ["zh", "en"]
quality = { words = { min = 12 }, letter_share = false, stop_words = false, stop_word_share = false }
[rewrite]
pii = true
boilerplate = true
replace = [{ pattern = "river", with = "sea" }]
function = "rules:tidy"
[annotate.size]
function = "rules:size"
"""


def clean_copy(site, folder):
    shutil.copytree(site.root, folder, ignore=shutil.ignore_patterns("build"))
    return Site(folder)


def test_a_second_build_reuses_everything(pair):
    first = pair.build().id
    os.utime(pair.root / TEACHER)
    assert pair.build().id == first
    assert pair.rebuilt() == []


def test_an_append_encodes_one_chunk_and_leaves_other_domains_alone(pair, small_chunks):
    pair.write(TEACHER, sentences(1000))
    pair.build()
    assert pair.steps["domain_bin"]["math"].parts_made > 15
    before = (pair.current / "code.bin").stat()
    pair.append(TEACHER, ["one more"])
    pair.build()
    assert pair.steps["teacher_corpus"]["math"].parts_made == pair.steps["domain_bin"]["math"].parts_made == 1
    after = (pair.current / "code.bin").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_deleted_first_line_encodes_few_chunks(site, monkeypatch, name):
    monkeypatch.setattr(parse.chunks, "CHUNK_BYTES", 1 << 16)
    texts = sentences(20_000)
    made = []
    for version in (texts, texts[1:]):
        data = jsonl(version).encode()
        site.write(f"data/raw/math/{name}", gzip.compress(data) if name.endswith("gz") else data)
        site.build()
        made.append(site.steps["domain_bin"]["math"].parts_made)
    assert made[1] < made[0] / 3


def test_one_worker_and_two_give_the_same_bytes(pair, tmp_path):
    pair.write("data/raw/math/big.jsonl", [*sentences(9000, words=200), "It quotes [EOS] and <|im_end|>."])
    pair.recipe("[domains.math]\n[domains.code]\n[tokenizer]\nvocab_size = 330\nsample_bytes = 200000")
    other = clean_copy(pair, tmp_path / "other")
    assert len(pair.build(LocalWorkers(1)).chunks("math")) > 2
    other.build(LocalWorkers(2))
    assert pair.files() == other.files()
    assert "It quotes [EOS] and <|im_end|>." in other.texts() + other.texts(suffix=".val.bin")


@pytest.mark.parametrize("seed", [*(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 3)), 2])
def test_after_random_edits_an_incremental_build_equals_a_clean_one(pair, tmp_path, small_chunks, teacher, seed):
    shutil.copytree(pair.build().tokenizer_path, pair.root / "fixed")
    rng, pool = random.Random(seed), sentences(300, seed)
    names = [TEACHER, "data/raw/math/a.jsonl", "data/raw/math/b.jsonl.gz", "data/teacher_code/x.jsonl"]
    files = {name: [] for name in names}
    clips = [save(pair, f"{n}.wav", tone(n / 10)).name for n in range(1, 9)]
    pair.write("my_codec.py", COUNTING_CODEC)
    exercised, cleaned = set(), set()
    for step in range(12):
        name = rng.choice(names)
        rows, at = files[name], rng.randint(0, len(files[name]))
        fresh = [
            rng.choice([text, {"text": text, "id": step}, {"prompt": text, "response": text[::-1]}, text + "!"])
            for text in rng.sample(pool, 60)
        ]
        fresh += [
            f"Home | News | Contact us\n{text}\n{n % 2}@example.com" for n, text in enumerate(rng.sample(pool, 6))
        ]
        for text in rng.sample(pool[:40], 8):
            answered = {"prompt": text, "response": f"Try {step}. Answer: {rng.randint(1, 2)}"}
            fresh.append(answered | rng.choice([{"gold": "1"}, {}, {"label": False}]))
            fresh.append({"prompt": text[::-1], "chosen": "好", "rejected": f"差 {step}"})
        edits = [
            rows + fresh,
            rows[:at] + fresh + rows[at:],
            rows[:at] + rows[at + 5 :],
            rows[::-1],
            [*rows, "x", None],
            [],
        ]
        files[name] = rng.choices(edits, [4, 4, 2, 1, 1, 1])[0]
        data = jsonl(files[name]).encode()
        path = pair.write(name, gzip.compress(data) if name.endswith("gz") else data)
        if not any(files[name]):
            path.unlink()
        settings = f'dtype = "{rng.choice(["int32", "uint16"])}"\nval_fraction = {rng.choice([0.1, 0.1, 0.3])}\n'
        pair.recipe(
            settings
            + '[domains.math]\nraw = [{ path = "data/raw", columns = ["id"], exclude = ["code"] }]\n'
            + (f'speech = [{{ path = "{MANIFEST}", tasks = ["stt", "tts-a"] }}]\n' if seed == 3 else "")
            + '[domains.code]\n[tokenizer]\npath = "fixed"\n[speech]\ncodec = "my_codec:Counting"\n'
            + (EVERY_OPTION if seed % 2 else "")
            + (CLEANING if seed == 3 else "")
            + (ASKED_DOMAIN if seed == 3 else "")
            + (scoring_by(teacher) if seed == 3 else "")
            + (SELECTION if seed else "")
            + ('[release]\nlayout = "segments"\n' if seed == 2 else "")
        )
        if step % 2 == 0:
            spoken = [
                {"audio": rng.choice([*clips, "lost.wav"]), "text": rng.choice(pool[:3])} for _ in range(step % 5)
            ]
            pair.write(MANIFEST, spoken)
        pair.write("data/eval/b.jsonl", pool[: 5 + step // 4])
        pair.write("rules.py", f"def keep(text):\n    return not text.startswith('{seed}-{step // 5}')\n")
        pair.append("rules.py", "def tidy(text):\n    return text.replace('stone', 'rock')\n")
        pair.append("rules.py", "def size(records):\n    return [len(record.text) for record in records]\n")
        if seed == 3:
            pair.write("data/prompts_asked.jsonl", pool[50 + step : 54 + step])
            pair.write("data/raw/asked/a.jsonl", pool[90 + step : 94 + step])
            if step % 3 == 1:
                answer_by_batch(pair, tmp_path / f"batch{step}", steady_reply)
        release = pair.build()
        assert verify_release(release) == []
        cleaned.update(release.domain("math").rewrites, release.domain("math").dropped)
        clean = clean_copy(pair, tmp_path / f"clean{step}")
        clean.build()
        assert pair.files() == clean.files()
        exercised.update(pair.rebuilt())
    wanted = {stage.name for stage in STAGES if seed == 3 or not (stage.part_of or stage.only_with == "logprobs")}
    assert exercised >= wanted, "give every stage something to do here"
    assert seed != 3 or cleaned >= {"boilerplate", "replace", "function", "email", "quality"}


def test_an_edit_that_keeps_size_and_time_is_noticed(site, monkeypatch):
    monkeypatch.setattr("molecule_assets.store.snapshots.CLOCK_TICK_NS", 0)
    path = site.write(TEACHER, ["aaa"])
    before = path.stat()
    site.build()
    site.write(TEACHER, ["bbb"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    site.build()
    assert site.texts() == ["bbb"]


def edit_after_each_span(monkeypatch, edit):
    original, calls = parse.ParseFile._parse_span, []

    def parse_then_edit(*arguments):
        result = original(*arguments)
        calls.append(None)
        edit(len(calls))
        return result

    monkeypatch.setattr(parse.ParseFile, "_parse_span", parse_then_edit)


@pytest.mark.parametrize("count", [150, 300, 450])
def test_a_file_rewritten_while_it_is_read_never_gives_a_mixture(site, small_chunks, monkeypatch, count):
    old, new = sentences(300, 1), sentences(count, 2)
    site.write(TEACHER, old)
    edit_after_each_span(monkeypatch, lambda call: call == 2 and site.write(TEACHER, new))
    site.build()
    assert site.texts() == new
    site.write(TEACHER, old)
    site.build()
    assert site.texts() == old


def test_a_file_that_grows_while_it_is_read_gives_what_it_held_at_the_start(site, small_chunks, monkeypatch):
    site.write(TEACHER, texts := sentences(300))
    edit_after_each_span(monkeypatch, lambda call: site.append(TEACHER, [f"late {call}"]))
    site.build()
    assert site.texts() == texts


def test_a_file_that_never_holds_still_is_named(site, monkeypatch):
    site.write(TEACHER, ["0"])
    edit_after_each_span(monkeypatch, lambda call: site.write(TEACHER, [str(call)]))
    with pytest.raises(MoleculeError, match=r"teacher_math\.jsonl: it keeps being rewritten"):
        site.build()


def test_parts_from_different_tokenizers_are_never_released_together(pair):
    before = pair.build().id
    pair.append(TEACHER, ["zebra " * 50])
    with pair.open(request="") as build:
        build.run("teacher_corpus", ["math"])
        with pytest.raises(MoleculeError, match=r"out of date: teacher_merge\[math\]"):
            build.run("release")
        build.run("teacher_merge", ["math"])
        build.run("tokenizer", options=["retrain"])
        build.run("domain_bin", ["math"])
        with pytest.raises(MoleculeError, match=r"out of date: .*domain_bin\[code\]"):
            build.run("release")
    assert pair.current.name == before


def test_training_with_a_domain_not_yet_built_is_an_error(pair):
    with pair.open() as build:
        build.run("raw_corpus", ["math"])
        build.run("teacher_corpus", ["math"])
        build.run("benchmarks")
        build.run("teacher_merge", ["math"])
        with pytest.raises(MoleculeError, match="teacher_merge has not been built for code"):
            build.run("tokenizer")


@pytest.mark.parametrize(
    "change",
    [
        {"molecule.toml": "\n[rewrite]\npii = true\n"},
        {"molecule.toml": "\n[filter]\nmin_chars = 3\n"},
        {"data/eval/new.jsonl": '{"question": "What is the first question of a new benchmark?"}\n'},
    ],
)
def test_a_release_alone_is_refused_once_a_part_of_the_merge_has_something_new_to_do(pair, change):
    before = pair.build().id
    (pair.root / "data/eval").mkdir()
    for name, text in change.items():
        pair.append(name, text)
    with pair.open(request="") as build, pytest.raises(MoleculeError, match=r"out of date: .*teacher_merge") as refusal:
        build.run("release")
    assert not any(stage.name in str(refusal.value) for stage in STAGES if stage.part_of), "users know only assets"
    assert pair.current.name == before


def test_a_release_alone_runs_the_parts_that_the_version_before_did_not_have(pair):
    pair.append("molecule.toml", '\n[filter]\nmin_chars = 3\nquality = "measure"\n[rewrite]\npii = true\n')
    pair.write("data/raw/math/a.txt", "A document, so that its quality is surveyed.")
    before, store = pair.build().id, Store.of(pair.root)
    parts = {stage.name for stage in STAGES if stage.part_of}
    for name in ref_names(store):
        if name.partition("/")[0] in parts:
            drop_ref(store, name)
        else:
            write_ref(store, name, Ref(read_ref(store, name).key, "an earlier version"))
    with pair.open(request="") as build:
        assert build.run("release")[""].key == before
