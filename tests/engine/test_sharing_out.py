"""However the work is cut up, among workers, packs or ranges of ids, the result is the same."""

import gzip
import json
import random
import shutil
import statistics
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from molecule_assets import MoleculeError
from molecule_assets.cleaning.deciding import row_ranges
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.inspection.trace import trace_line
from molecule_assets.reading import chunks
from molecule_assets.reading.stages import packs
from molecule_assets.store.objects import Store
from tests.support import ONE_DOMAIN, ThisProcess, jsonl, sentences

pytestmark = pytest.mark.slow


def steps_in(site):
    store = Store.of(site.root)
    return [store.info(key).step.rpartition(" ")[0] for key in store.all_keys()]


def lines_of(release):
    return release.documents("math").index["line"].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_compressed_file_gives_the_same_release_on_any_number_of_workers(site, small_chunks, encoding):
    data = (jsonl(texts := sentences(2000)) + "{cut\n" + jsonl(["last"])).encode(encoding)
    site.write("data/raw/math/a.jsonl.gz", gzip.compress(data))
    ids = set()
    for count in (1, 3):
        shutil.rmtree(site.root / "build", ignore_errors=True)
        (workers := ThisProcess()).count = count
        ids.add((release := site.build(workers)).id)
    assert len(ids) == 1 and site.texts() == [*texts, "last"] and lines_of(release) == [*range(1, 2001), 2002]


@pytest.mark.parametrize("group_rows", [7, 400, 5000])
def test_the_parts_of_a_parquet_file_give_each_row_once_at_its_number(site, small_chunks, group_rows):
    texts = sentences(3000)
    pq.write_table(pa.table({"text": [*texts, texts[0]]}), site.write("data/raw/math/a.parquet", b""), group_rows)
    assert lines_of(site.build()) == list(range(1, 3001)) and site.texts() == texts
    assert site.drops() == [("data/raw/math/a.parquet", 3001, "duplicate")]


@pytest.mark.parametrize("removed", [1, 77, 1234])
def test_removing_any_amount_from_the_top_encodes_few_chunks(site, small_chunks, removed):
    for texts in (sentences(4000), sentences(4000)[removed:]):
        site.write("data/raw/math/a.jsonl", texts)
        chunks = site.build().chunks("math")
    assert len(chunks) > 40 and site.steps["domain_bin"]["math"].parts_made <= 6


def write_small_files(site):
    rng, texts = random.Random(0), sentences(300)
    for n, text in enumerate(texts):
        prompt = {"prompt": rng.choice(texts[:40]), "response": text}
        rows = [[prompt | {"model": "m"}, text], [prompt | {"label": False}], [prompt | {"score": n % 2}], [prompt]]
        if n % 3:
            site.write(f"data/teacher_math/{n:03}.jsonl", rng.choices(rows, [9, 1, 1, 9])[0])
        else:
            site.write(f"data/teacher_math/{n:03}.md", rng.choice([text, texts[0], "", "短", f"{n} a@example.com"]))
    for n in range(150, 170):
        site.write(f"data/teacher_math/{n}a/{n}.json", [{"text": f"kept {n}", "lost": "Nobody reads this sentence."}])
        site.write(f"data/teacher_math/z{n}.json", [{"text": f"also {n}", "lost": "Nobody reads this sentence."}])


def all_that_is_said(site):
    """But for the digests and numbers of chunks."""
    release, files = site.build(), site.files()
    manifest = json.loads(files["manifest.json"])
    for key in ("sources", "preference_sources"):
        for source in manifest["domains"]["math"][key]:
            source.update(chunks=None, columns=None)
    names = [source.file for _, source in release.sources() if source.read]
    return (
        manifest | {"checksum": None, "files": None, "tokenizer": None},
        {name: data for name, data in files.items() if name.endswith((".bin", ".mask", ".jsonl", "inputs.json"))},
        [trace_line(release, name, 1) for name in names[::7]],
        list(site.notices),
    )


@pytest.mark.parametrize(
    "settings",
    [
        '[filter]\nmin_chars = 2\nwhere = { score = 1, teacher = { not = ["data/teacher_math/004.jsonl"] } }',
        '[rewrite]\npii = true\n[select]\nkeep = 1\nby = ["chars"]\npairs = true\n[sft]\nmax_length = 40',
    ],
)
def test_small_files_share_chunks_and_nothing_else_changes(site, monkeypatch, settings):
    write_small_files(site)
    site.recipe(f"val_fraction = 0.2\n[domains.math]\n[tokenizer]\nvocab_size = 300\n{settings}")
    packed, objects = all_that_is_said(site), len(steps_in(site))
    shutil.rmtree(site.root / "build")
    monkeypatch.setattr(packs, "LEAST_FILES", 10**9)
    assert packed == all_that_is_said(site) and objects < len(steps_in(site)) / 2


def test_one_more_small_file_reads_only_its_own_pack_and_a_bad_one_is_named(site, monkeypatch):
    monkeypatch.setattr(packs, "MEAN_FILES", 30)
    for n, text in enumerate(texts := sentences(300)):
        site.write(f"data/raw/math/{n:03}.md", text)
    site.build()
    site.write("data/raw/math/150a.md", "new")
    site.build()
    assert site.steps["domain_bin"]["math"].parts_made <= 2 and site.texts() == [*texts[:151], "new", *texts[151:]]
    for n in range(0, 300, 50):
        site.write(f"data/raw/math/{n:03}.md", f"{n} " * 150_000)
    assert len({chunk.records for chunk in site.build(retrain=True).chunks("math")}) < 30
    site.write("data/raw/math/200.rtf", "{}")
    with pytest.raises(MoleculeError, match=r"200\.rtf: \.rtf files are not read"):
        site.build()


def write_rivals(site, seed):
    """Few prompts and answers, so that every rule finds records in other chunks to compare."""
    rng, texts = random.Random(seed), sentences(60, words=30)

    def answer():
        return f"{rng.choice(texts[:6])}{rng.choice(['', '', ' so'])} Answer: {rng.randrange(3)}"

    def row():
        prompt = rng.choice(["", " "]) + rng.choice(sentences(150, seed)) + rng.choice(["", " a@b.org", " c@d.org"])
        columns = {"score": rng.choice([1, 2, 3, "N/A"]), "tag": rng.choice("abc")}
        plain = {"prompt": prompt, "response": answer()} | columns
        others = [plain | {"gold": str(rng.randrange(2))}, plain | {"label": False}, plain | {"response": ""}]
        pair = {"prompt": prompt, "chosen": answer(), "rejected": answer()}
        return rng.choices([plain, *others, pair], [12, 2, 1, 1, 1])[0]

    for name, count in {"a": 500, "b": 400, "train": 80, "val": 20}.items():
        site.write(f"in/{name}.jsonl", [row() for _ in range(count)])
    site.write("in/raw.jsonl", [rng.choice(texts) + rng.choice(["", "!", " and more", "?"]) for _ in range(400)])


RIVALS = """
val_fraction = 0.2
[domains.math]
raw = [{ path = "in/raw.jsonl", limit = 150 }]
teacher = [
    { path = "in/a.jsonl", columns = ["score", "tag"] },
    { path = "in/b.jsonl", columns = ["score", "tag"], limit = 250 },
    { path = "in/train.jsonl", use = "train" },
    { path = "in/val.jsonl", use = "val" },
]
[tokenizer]
vocab_size = 300
"""
RULES = [
    "",
    '[select]\nkeep = 2\nverify = "majority"\npairs = true\n[rewrite]\npii = true',
    '[select]\nkeep = 1\nverify = "exact"\nby = ["-score"]\npairs = true\n[filter]\nwhere = { tag = { not = "c" } }',
    '[select]\nkeep = 1\nby = ["-tag", "chars"]\npairs = true\n[dedup]\nnear = true\nthreshold = 0.6',
]


@pytest.mark.parametrize("rules", RULES)
def test_a_domain_merged_by_parts_of_its_hashes_gives_the_same_release(site, small_chunks, monkeypatch, rules):
    write_rivals(site, 0)
    site.recipe(RIVALS + rules)
    in_one, said = site.build().contents.files, list(site.notices)
    shutil.rmtree(site.root / "build")
    site.notices.clear()
    monkeypatch.setattr(row_ranges, "RECORDS_IN_A_RANGE", 200)
    sizes, collect = [], row_ranges.collect
    monkeypatch.setattr(
        row_ranges, "collect", lambda *own: sizes.append(len((rows := collect(*own))["record"])) or rows
    )
    release = site.build()
    assert release.contents.files == in_one and site.notices == said
    assert {"duplicate", "over_limit", "marked_bad"} <= set(release.domain("math").dropped)
    assert 0 < max(sizes) < release.domain("math").read / 2 and not list((site.root / "build/drafts").iterdir())


def test_the_parts_of_a_merge_travel_to_other_processes(site, small_chunks, monkeypatch):
    write_rivals(site, 1)
    site.recipe(RIVALS + RULES[1] + "\n[dedup]\nnear = true")
    in_one = site.build().contents.files
    shutil.rmtree(site.root / "build")
    monkeypatch.setattr(row_ranges, "RECORDS_IN_A_RANGE", 500)
    with closing(LocalWorkers(2)) as workers:
        assert site.build(workers).contents.files == in_one


def test_small_compressed_files_share_chunks_but_for_those_that_unpack_to_much_or_are_cut(site):
    texts = [*sentences(100), "a" * 5000]
    for n, text in enumerate(texts):
        site.write(f"data/raw/math/{n:03}.jsonl.gz", gzip.compress(jsonl([text]).encode()))
    assert len({chunk.records for chunk in site.build().chunks("math")}) == 2 and site.texts() == texts
    site.write("data/raw/math/050.jsonl.gz", gzip.compress(jsonl(texts).encode())[:-30])
    with pytest.raises(MoleculeError, match=r"050\.jsonl\.gz: this gzip archive is cut short"):
        site.build()


def test_appending_to_a_teacher_file_encodes_far_less_than_a_chunk(site, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 16)
    rows, encoded, known = [{"prompt": text, "response": text} for text in sentences(3000)], [], set()
    for count in range(2000, 3000, 50):
        site.write("data/teacher_math.jsonl", rows[:count])
        now = {chunk.records for chunk in site.build().chunks("math")}
        sizes = {path.stem: path.stat().st_size for path in (site.current / "records").iterdir()}
        encoded.append(sum(sizes[digest] for digest in now - known))
        known |= now
        assert site.texts()[-1].startswith(rows[count - 1]["prompt"]) and len(site.texts()) == count
    assert statistics.median(encoded) < chunks.CHUNK_BYTES / 3


def test_the_first_record_that_a_filter_fails_on_is_named_whichever_worker_ends_first(site, small_chunks, monkeypatch):
    class Backwards(ThisProcess):
        def run(self, calls):
            return ((number, call()) for number, call in reversed(list(enumerate(calls))))

    site.write("data/raw/math/a.jsonl", [f"text {n}" for n in range(1, 1000)])
    site.write("rules.py", "def keep(text):\n    return 1 / (text not in ('text 100', 'text 900')) > 0\n")
    site.recipe(ONE_DOMAIN + '[filter]\nfunction = "rules:keep"')
    monkeypatch.setattr(row_ranges, "RECORDS_IN_A_RANGE", 200)
    with pytest.raises(MoleculeError, match=r"a\.jsonl:100: "):
        site.build(Backwards())


def test_answers_over_a_limit_do_not_make_a_prompt_answered(site):
    prompts = sentences(10)
    site.write("a.jsonl", [{"prompt": prompt, "response": "2", "gold": "1"} for prompt in prompts])
    site.write("b.jsonl", [{"prompt": prompt, "response": "1"} for prompt in prompts])
    sources = 'teacher = ["a.jsonl", { path = "b.jsonl", limit = 3 }]'
    site.recipe(f'[domains.math]\n{sources}\n[tokenizer]\nvocab_size = 300\n[select]\nverify = "exact"')
    assert site.build().domain("math").unanswered == 7
