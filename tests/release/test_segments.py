"""A release in segments gives what a flat one does, and a change writes only its own segments."""

import os
import pickle
import resource
import shutil

import numpy as np
import pytest
import torch

from molecule_assets import MoleculeError, loaders, open_release
from molecule_assets.inspection.trace import trace_line, trace_offset
from molecule_assets.reading import chunks
from molecule_assets.release import joined
from molecule_assets.release.verify import verify_release
from molecule_assets.remote.transfer import pull, push
from molecule_assets.shards import kind as shards
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save, tone
from tests.support import ONE_DOMAIN, Notices, Site, sentences

SEGMENTS = '[release]\nlayout = "segments"\n'
TEACHER = "data/teacher_math.jsonl"
RECIPE = """val_fraction = 0.2
[domains.math]
[domains.code]
[domains.none]
weight = 0
[tokenizer]
vocab_size = 330
[sft]
max_length = 70
[speech]
codec = "my_codec:Counting"
"""


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """One project in each layout, with every kind of shard, with drops, and with files that share a chunk."""
    sites = [Site(tmp_path_factory.mktemp(name)) for name in ("flat", "segments")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 4096)
        for site, layout in zip(sites, ("", SEGMENTS), strict=True):
            talks = [{"prompt": text * (1 + n % 2), "response": text[:9]} for n, text in enumerate(sentences(150, 1))]
            pairs = [{"prompt": text[:12], "chosen": "好", "rejected": "差"} for text in sentences(90, 2)]
            site.write(TEACHER, [*talks, {"lost": 1}, *talks[:30], *pairs])
            site.write("data/raw/code/a.jsonl", sentences(300, 3))
            for n, text in enumerate(sentences(70, 4)):
                site.write(f"data/raw/code/small/{n}.md", text)
            site.write(
                MANIFEST, [{"audio": save(site, f"{n}.wav", tone(n / 10)).name, "text": "一"} for n in (1, 2, 3)]
            )
            site.write("my_codec.py", COUNTING_CODEC)
            site.recipe(RECIPE + layout)
            site.release = site.build()
    return sites


def test_every_shard_and_ledger_is_the_same(both):
    flat, cut = (site.release for site in both)
    assert verify_release(cut) == [] and cut.contents.domains == flat.contents.domains
    assert not list(cut.path.rglob("*.bin")) and len(cut.contents.segments["math"]) > 5
    assert all(flat.domain("math").ledger(kind).tokens for kind in flat.contents.shards)
    for kind, layout in flat.contents.shards.items():
        for domain, split in ((domain, split) for domain in flat.domains for split in ("train", "val")):
            one, other = flat.shard(kind, domain, split), pickle.loads(pickle.dumps(cut.shard(kind, domain, split)))
            assert np.array_equal(one.tokens, other.tokens) and np.array_equal(one.index, other.index)
            assert all(np.array_equal(one.column(name), other.column(name)) for name in layout.columns)
            assert all(np.array_equal(one[n], other[n]) and one.entry(n) == other.entry(n) for n in range(-len(one), 0))
            assert list(flat.dropped(domain, kind)) == list(cut.dropped(domain, kind))
    assert flat.domain("math").ledger("sft").dropped


def test_tokens_behave_as_an_array_does(both):
    array, tokens = (site.release.tokens("math") for site in both)
    size, rng = len(array), np.random.default_rng(0)
    slices = [slice(*rng.integers(-size - 9, size + 9, 2).tolist(), rng.choice([None, 1, -3])) for _ in range(200)]
    for key in [0, -1, np.int64(7), slice(None), [5, -2], rng.integers(0, size, (3, 4)), array > 300, ..., *slices]:
        assert np.array_equal(tokens[key], array[key]) and tokens[key].dtype == array.dtype
    assert (tokens.shape, tokens.max(), tokens.tolist(), list(tokens)) == (array.shape, array.max(), *[list(array)] * 2)
    assert (tokens == array).all() and np.sum(tokens + 1) == np.sum(array + 1)
    for key in (size, [size]):
        with pytest.raises(IndexError):
            tokens[key]
    with pytest.raises(ValueError, match="read-only"):
        tokens[:5][0] = 1


@pytest.mark.parametrize(
    "make",
    [
        lambda release: loaders.MixedTokenDataset(release, 50, shift_labels=True, position_ids=True),
        lambda release: loaders.MixedTokenDataset(release, 3000),
        lambda release: loaders.RandomWindowDataset(release, 64, domain="code"),
        lambda release: loaders.DocumentDataset(release, 40, domain="code", split="val"),
        loaders.SFTDataset,
        loaders.PreferenceDataset,
        loaders.SpeechDataset,
    ],
)
def test_every_loader_gives_the_same_rows(both, make):
    flat, cut = (make(site.release) for site in both)
    assert len(flat) == len(cut) > 0
    for n in range(len(flat)):
        assert all(torch.equal(torch.as_tensor(row), torch.as_tensor(cut[n][name])) for name, row in flat[n].items())


def test_batches_and_traces_are_the_same(both):
    flat, cut = (site.release for site in both)
    mixes = [loaders.MixedTokenDataset(release, 100) for release in (flat, cut)]
    assert all(torch.equal(*(mix.batch(step, 16) for mix in mixes)) for step in range(20))
    for offset in range(0, len(flat.tokens("code")), 211):
        assert trace_offset(flat, "code", "train", offset) == trace_offset(cut, "code", "train", offset)
    assert all(trace_line(flat, TEACHER, line) == trace_line(cut, TEACHER, line) for line in (1, 150, 151, 160, 270))


@pytest.mark.parametrize("name", ["parquet", "megatron", "nanotron", "nanogpt", "llamafactory"])
def test_every_export_is_the_same(both, cli, tmp_path, name):
    exported = []
    for site in both:
        cli("export", site.root, "--format", name, "--out", tmp_path / "out", "--overwrite")
        files = {path.name: path.read_bytes() for path in sorted((tmp_path / "out").rglob("*")) if path.is_file()}
        exported.append({name: data.replace(site.release.id.encode(), b"") for name, data in files.items()})
    assert exported[0] == exported[1] != {}


def test_a_change_writes_and_pushes_only_its_own_segments(site, small_chunks, tmp_path):
    site.write(TEACHER, texts := sentences(1500))
    site.recipe(ONE_DOMAIN + SEGMENTS)
    push(before := site.build(), str(tmp_path / "far"), Notices())
    site.write(TEACHER, [*texts[200:], "one more"])
    after = site.build()
    old, new = ({path.stat().st_ino for path in one.path.glob("segments/*")} for one in (before, after))
    assert len(new) > 25 and len(new - old) <= 4 and push(after, str(tmp_path / "far"), Notices()).files < 12
    pull(str(tmp_path / "far"), tmp_path / "near", Notices(), None, with_records=True)
    assert trace_offset(open_release(tmp_path / "near"), "math", "train", after.domain("math").tokens - 1).line == 1301
    clean = Site(shutil.copytree(site.root, tmp_path / "clean", ignore=shutil.ignore_patterns("build")))
    shutil.copytree(after.tokenizer_path, clean.root / "fixed")
    clean.recipe(f'{ONE_DOMAIN}{SEGMENTS}[tokenizer]\npath = "fixed"')
    assert clean.build().contents.segments == after.contents.segments


def test_segments_hold_no_file_handles_and_few_mappings(both, monkeypatch):
    monkeypatch.setattr(joined, "MOST_MAPPED", 3)
    tokens, limits = open_release(both[1].root).tokens("code"), resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = [os.dup(0) for _ in range(2)]
    list(map(os.close, spare))
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(spare) + 1, limits[1]))
    try:
        held = [tokens[start : start + 5] for start in tokens.starts[:-1]]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(held) > 6 and len(tokens.parts) <= 3 and np.array_equal(held[0], both[0].release.tokens("code")[:5])


def test_a_damaged_segment_is_named_and_then_repaired(site):
    site.write(TEACHER, sentences(50))
    site.recipe(ONE_DOMAIN + SEGMENTS)
    release, whole = site.build(), site.files()
    (segment := next(release.path.glob("segments/*"))).write_bytes(b"short")
    assert segment.name in verify_release(release)[0]
    with pytest.raises(MoleculeError, match=f"{segment.name}: has 5 bytes"):
        loaders.MixedTokenDataset(site.root, 8)
    assert site.build().id == release.id and site.files() == whole


def test_segments_are_suggested_for_a_large_flat_domain(site, monkeypatch):
    monkeypatch.setattr(shards, "LARGE_BYTES", 1000)
    site.write(TEACHER, sentences(50))
    for layout, is_suggested in (("", True), (SEGMENTS, False)):
        site.recipe(ONE_DOMAIN + layout)
        site.build()
        assert any('layout = "segments"' in notice for notice in site.notices) == is_suggested


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_each_token_is_stored_once_and_other_verdicts_encode_nothing(site, small_chunks, dtype):
    recipe = f'dtype = "{dtype}"\nval_fraction = 0.2\n[domains.math]\n[tokenizer]\nvocab_size = 300\n{SEGMENTS}'
    talks = [{"prompt": text, "response": text * (1 + n % 3)} for n, text in enumerate(sentences(200))]
    site.write(TEACHER, talks)
    site.recipe(recipe + "[filter]\nmax_chars = 150\n")
    site.build()
    objects = site.root / "build/objects"
    stored = {path.stat().st_ino for split in ("train", "val") for path in objects.glob(f"*/{split}")}
    assert stored == {path.stat().st_ino for path in (site.current / "segments").iterdir()} and len(stored) > 20

    site.recipe(recipe.replace("0.2", "0.4") + "[filter]\nmin_chars = 110\n")
    site.build()
    assert [site.steps[name]["math"].parts_made for name in ("domain_bin", "sft_shards")] == [0, 0]
    changed = site.files()
    shutil.rmtree(site.root / "build")
    site.build()
    assert site.files() == changed
