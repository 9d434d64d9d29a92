"""Inputs that could take minutes or gigabytes. Each is held by a count of the work, or by a cap on memory."""

import csv
import errno
import os
import random
import resource
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from molecule_assets.cleaning.matching.overlap import OverlapIndex
from molecule_assets.reading.stages.join import JoinBatches
from molecule_assets.store import lock
from molecule_assets.store.gc import collect_garbage
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import Encoder
from tests.support import ONE_DOMAIN, sentences

INSTRUCTION = "Answer the following question with one number, and give no reasons or other words at all: "


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_stuck_answer_gives_no_huge_token_and_the_vocabulary_is_still_full(site):
    site.write("data/raw/math/a.jsonl", texts := [*sentences(300), "哈" * 30_000])
    site.recipe(f"{ONE_DOMAIN}[tokenizer]\nvocab_size = 330")
    vocabulary = Tokenizer.from_file(str(site.build().tokenizer_path / "tokenizer.json")).get_vocab()
    assert len(vocabulary) == 330 and 500 < max(map(len, vocabulary)) <= 1024 and site.texts() == texts


def test_each_batch_job_is_joined_alone_and_only_when_it_changes(site, monkeypatch):
    def write_job(job, answers):
        asked = {"messages": [{"role": "user", "content": f"question {job}"}]}
        said = {"status_code": 200, "body": {"choices": [{"message": {"role": "assistant", "content": "answer"}}]}}
        site.write(f"data/teacher_math/{job}.in.jsonl", [{"custom_id": f"{job}-{n}", "body": asked} for n in range(2)])
        rows = [{"custom_id": f"{job}-{n}", "response": said} for n in range(answers)]
        site.write(f"data/teacher_math/{job}.out.jsonl", rows)

    joined, run = [], JoinBatches.run
    monkeypatch.setattr(JoinBatches, "run", lambda self, *rest: joined.append(len(self.files)) or run(self, *rest))
    site.recipe(ONE_DOMAIN)
    for job in range(12):
        write_job(job, 1)
    assert site.build().domain("math").dropped == {"unanswered": 12} and joined == [2] * 12
    write_job(5, 2)
    assert site.build().domain("math").dropped == {"unanswered": 11, "duplicate": 1} and joined == [2] * 13


@pytest.mark.slow
@pytest.mark.parametrize("within", ["nothing", "a struct", "a list"])
def test_a_large_value_that_many_parquet_rows_share_is_not_held_for_each(site, within):
    blob = pa.DictionaryArray.from_arrays([0] * 100 + [1] * 156, ["", "x" * 6_000_000])
    if within == "a struct":
        blob = pa.StructArray.from_arrays([blob], ["page"])
    if within == "a list":
        items = pa.DictionaryArray.from_arrays([0] * 256 * 500, ["y" * 8000])
        blob = pa.ListArray.from_arrays(range(0, len(items) + 1, 500), items)
    pq.write_table(pa.table({"text": sentences(256), "raw": blob}), site.write("a.parquet", b""), store_schema=False)
    site.recipe(f'{ONE_DOMAIN}raw = "a.parquet"')
    cap = lambda: resource.setrlimit(resource.RLIMIT_DATA, (1200 << 20,) * 2)  # noqa: E731
    site.run("molecule-assets", "build", preexec_fn=cap, env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"})
    assert site.texts() == sentences(256)


def test_a_parquet_cell_over_the_limit_drops_its_row_alone(site):
    pq.write_table(pa.table({"text": ["before", "x" * (70 << 20), "after"]}), site.write("a.parquet", b""))
    site.recipe(f'{ONE_DOMAIN}raw = "a.parquet"')
    site.build()
    assert site.texts() == ["before", "after"] and site.drops() == [("a.parquet", 2, "too_large")]


def test_items_that_share_an_instruction_are_found_whole_in_little_memory():
    items = [f"{INSTRUCTION}{n:04}" for n in range(10_000)]
    texts = [f"{INSTRUCTION}what is {n}?" for n in range(500)] + [f"Say: {items[77]}. Thanks", items[77][40:]]
    found, peak = peak_of(lambda: OverlapIndex.of(items).find(texts))
    assert found == {500: 77} and peak < 150e6


def test_a_benchmark_s_index_takes_little_more_than_its_own_size():
    rng = random.Random(0)
    items = [rng.randbytes(500).hex() for _ in range(3000)]
    index, peak = peak_of(lambda: OverlapIndex.of(items))
    assert index.find(["no", items[2999]]) == {1: 2999} and peak < 36 * 3_000_000


def test_only_the_start_of_a_long_document_is_decoded_to_check_it(site, monkeypatch):
    decoded, decode = [], Encoder.decode
    monkeypatch.setattr(Encoder, "decode", lambda self, ids: decoded.append(len(ids)) or decode(self, ids))
    site.write("data/raw/math/a.jsonl", sentences(1, words=200_000))
    site.recipe(ONE_DOMAIN)
    assert site.build().domain("math").tokens > 100_000 > max(decoded)


@pytest.mark.parametrize("pattern", ["raw", "raw/**/*.txt", "**/*.txt", "raw//**//s*/**/*.txt"])
def test_links_that_loop_give_each_file_once(site, pattern):
    site.write("raw/sub/a.txt", "one")
    for name, target in {"raw/x": ".", "raw/y": ".", "raw/sub/up": "..", "raw/sub/z": "."}.items():
        (site.root / name).symlink_to(target)
    site.recipe(f'{ONE_DOMAIN}raw = "{pattern}"')
    assert site.build().domain("math").read == 1


def test_excluding_one_link_leaves_another_to_the_same_folder(site):
    site.write("elsewhere/a.txt", "one")
    site.write("raw/b.txt", "two")
    for name in ("latest", "v2"):
        (site.root / "raw" / name).symlink_to("../elsewhere")
    site.recipe(f'{ONE_DOMAIN}raw = [{{ path = "raw", exclude = ["latest"] }}]')
    assert [source.file for _, source in site.build().sources()] == ["raw/b.txt", "raw/v2/a.txt"]


def test_rows_that_each_leave_a_quote_open_are_read_a_bounded_number_of_times(site, monkeypatch):
    fed, reader = [], csv.reader
    monkeypatch.setattr(csv, "reader", lambda lines, **how: reader((fed.append(1) or one for one in lines), **how))
    site.write("a.csv", "prompt,response\n" + "".join(f'{n}","wide\n{n},narrow\n' for n in range(2000)))
    site.recipe(f'{ONE_DOMAIN}raw = "a.csv"\n[read]\nmax_unreadable = 2000')
    assert site.build().domain("math").dropped == {"bad_row": 2000} and len(fed) < 3 * 4000


@pytest.mark.parametrize("can_rename", [True, False])
def test_gc_frees_space_on_a_full_disk(site, monkeypatch, can_rename):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    site.recipe(ONE_DOMAIN)
    for seed in range(2):
        site.write("data/raw/math/a.jsonl", sentences(20, seed))
        site.build().close()
    store = Store.of(site.root)
    for name in ["mkdir", *["rename"] * (not can_rename)]:
        monkeypatch.setattr(os, name, full)
    monkeypatch.setattr(lock.socket, "gethostname", full)
    with lock.writer_lock(store, "gc", print):
        assert len(collect_garbage(store, ["math"], 1).releases) == 1
    assert len(list(store.root.glob("releases/*"))) == 1 and site.texts() == sentences(20, 1)
