"""A project that the first release built: the starter corpus with a filter, two releases, a pin and loader states."""

import json
import tarfile
from itertools import islice

import numpy as np
import pytest
from transformers import AutoTokenizer, GenerationConfig

from molecule_assets import open_release
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset, SpeechDataset
from tests.defs.test_graph import MATERIALIZE
from tests.support import REPOSITORY, Site
from tests.tokenizing.chats import CHATS

PINNED = "694480280057f448"
SAME_BYTES = (".bin", ".index", ".mask", ".dropped.jsonl", ".npy", "tokenizer.json", "inputs.json")


@pytest.fixture
def old(tmp_path):
    with tarfile.open(REPOSITORY / "tests/fixtures/project_v1.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return Site(tmp_path / "old")


def assert_loaders_resume(site, left_out=()):
    release = open_release(site.root)
    loaders = {
        "tokens": MixedTokenDataset(release, 32, seed=7).loader(4),
        "sft": MixedDataset(SFTDataset(release)).loader(2),
        "speech": MixedDataset(SpeechDataset(release), {"general": 1}).loader(1),
    }
    for name, saved in json.loads((site.root / "loaders.json").read_text()).items():
        if name in left_out:
            continue
        loaders[name].load_state_dict(saved["state"])
        assert [batch["labels"].tolist() for batch in islice(loaders[name], 3)] == saved["next"]


def holds(now, before):
    """Fields may have been added."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    return now == before


def test_it_opens_verifies_and_resumes(old, cli, tmp_path):
    cli("verify", old.root)
    cli("verify", old.root, "--release", PINNED)
    assert "pinned" in cli("releases", old.root)
    assert "zebra" in cli("diff", old.root)
    cli("report", old.root, "--out", tmp_path / "report.html")
    cli("export", old.root, "--format", "parquet", "--out", tmp_path / "parquet")
    assert_loaders_resume(old)


def test_its_state_loads_into_a_stream_with_a_new_phase(old):
    saved = json.loads((old.root / "loaders.json").read_text())["tokens"]
    phases = {saved["state"]["position"] + 4: {"math": 1}}
    loader = MixedTokenDataset(open_release(old.root), 32, seed=7, phases=phases).loader(4)
    loader.load_state_dict(saved["state"])
    first, second = (batch["labels"].tolist() for batch in islice(loader, 2))
    assert first == saved["next"][0] and second != saved["next"][1]


def speech_without_ties(site):
    """The speech tokens, with one id for codes whose centres coincide. The processor chooses among those."""
    release = open_release(site.root)
    ids = np.arange(release.embedding_size)
    for stream in ("coarse", "semantic"):
        start, end = release.manifest["speech"]["vocabulary"]["ranges"][stream]
        centres = np.load(release.path / f"speech_codec/{stream}.npy")
        ids[start:end] = start + np.isclose(centres[:, None], centres, atol=1e-4).all(axis=2).argmax(axis=1)
    return ids[release.shard("speech", "general").tokens[:]]


def assert_same_speech(site, before):
    start, end = open_release(site.root).manifest["speech"]["vocabulary"]["ranges"]["global"]
    is_a_level = (before >= start) & (before < end)  # a voice that lies on a quantile may fall on either side
    assert (np.abs(speech_without_ties(site) - before) <= is_a_level).all()


def test_building_it_again_gives_the_same_tokens_and_keeps_the_pin(old, cli):
    before, manifest, sounds = old.files(), open_release(old.root).manifest, speech_without_ties(old)
    cli("build", old.root)
    release, after = open_release(old.root), old.files()
    names = {name for name in (*before, *after) if name.endswith(SAME_BYTES)} - {"speech/general.bin"}
    assert {name: after.get(name) for name in names} == {name: before.get(name) for name in names}
    assert_same_speech(old, sounds)
    assert [any(b"hunter2" in data for data in files.values()) for files in (before, after)] == [True, False]
    for key in manifest.keys() - {"format_version", "files", "domains"}:
        assert holds(release.manifest[key], manifest[key])
    for key in manifest["domains"]["general"].keys() - {"sources", "speech_sources"}:  # which name files of records/
        assert holds(release.manifest["domains"]["general"][key], manifest["domains"]["general"][key])
    assert_loaders_resume(old, left_out=["speech"] * (after["speech/general.bin"] != before["speech/general.bin"]))
    cli("gc", old.root, "--keep", 1)
    cli("verify", old.root, "--release", PINNED)


def test_its_first_run_may_cover_one_domain(old):
    tokenizer = old.files()["tokenizer/tokenizer.json"]
    old.append("data/teacher_math.jsonl", ["新的一行文字"])
    old.run("dagster", *MATERIALIZE, "--partition", "math")
    assert "新的一行文字" in old.texts() + old.texts(suffix=".val.bin")
    assert old.files()["tokenizer/tokenizer.json"] == tokenizer


def test_its_kept_tokenizer_gets_the_whole_template_and_its_stop_tokens(old):
    before = open_release(old.root).manifest["tokenizer"]["digest"]
    release = old.build()
    tokenizer = AutoTokenizer.from_pretrained(release.tokenizer_path)
    assert release.manifest["tokenizer"]["digest"] == before
    assert "<tool_call>" in tokenizer.apply_chat_template(CHATS["tool"]["messages"], tokenize=False)
    stops = GenerationConfig.from_pretrained(release.tokenizer_path).eos_token_id
    assert tokenizer.convert_ids_to_tokens(stops) == ["<|im_end|>", "[EOS]"]
