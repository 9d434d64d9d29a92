"""However the work is cut up, among workers, packs or ranges of ids, the result is the same."""

import gzip
import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from molecule_assets import MoleculeError
from molecule_assets.inspection.trace import trace_line
from molecule_assets.stages import domain_table, repeats
from molecule_assets.stages.read import packs
from molecule_assets.store.objects import Store
from tests.support import ONE_DOMAIN, ThisProcess, jsonl, sentences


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
        manifest | {"files": None, "tokenizer": None},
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
    site.write("data/raw/math/200.pdf", "%PDF")
    with pytest.raises(MoleculeError, match=r"200\.pdf: \.pdf files are not read"):
        site.build()


def test_a_large_domain_s_copies_are_found_by_ranges_of_ids_with_the_same_result(site, small_chunks, monkeypatch):
    rng, texts = random.Random(0), sentences(500)
    site.write("data/teacher_math.jsonl", [{"prompt": rng.choice(texts[:99]), "response": n % 5} for n in range(600)])
    site.write("data/raw/math/a.jsonl", rng.choices(texts, k=900))
    site.recipe(ONE_DOMAIN.replace("= 0", "= 0.2") + '[select]\nkeep = 2\nverify = "majority"\npairs = true')
    in_one = site.build().contents.files
    shutil.rmtree(site.root / "build")
    monkeypatch.setattr(domain_table, "MOST_HELD", 0)
    monkeypatch.setattr(repeats, "RECORDS_IN_A_TASK", 300)
    release = site.build()
    assert release.contents.files == in_one and release.domain("math").dropped["duplicate"] > 400
    assert steps_in(site).count("repeated ids") == 8 and steps_in(site).count("sort ids") > 2
