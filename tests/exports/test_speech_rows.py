"""An export with speech says how large a model must be, where the codes lie, and what each row is for."""

import json

import datasets
import pytest

from molecule_assets import open_release
from molecule_assets.exports import export
from tests.speech.clips import MANIFEST, save, tone, use_counting_codec
from tests.support import ONE_DOMAIN, Site, sentences

ROWS = [
    {"task": "vc", "audio": "a.wav", "ref_audio": "b.wav", "vc_audio": "b.wav"},
    {"audio": "a.wav", "text": "hi"},
    {"task": "tts-a", "audio": "a.wav", "ref_audio": "b.wav", "text": "<|start_semantic_token|>"},
    {"audio": "b.wav", "text": "there"},
]
STARTS = {"coarse": 1000, "global": 3000, "semantic": 2000}


@pytest.fixture(scope="module")
def speaking(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("speaking"))
    site.recipe(f'{ONE_DOMAIN}teacher = [{{ path = "data/a.jsonl", columns = ["task"] }}]\n')
    use_counting_codec(site, "offsets = { coarse = 1000, global = 3000, semantic = 2000 }")
    save(site, "a.wav", tone(0.2))
    save(site, "b.wav", tone(0.5))
    site.write(MANIFEST, ROWS)
    site.write("data/a.jsonl", [{"prompt": text, "response": "Yes.", "task": "mine"} for text in sentences(3)])
    site.release = site.build()
    return site


def load(folder, name, table):
    if name == "datasets":
        return datasets.load_from_disk(folder)[f"{table}_train"]
    return datasets.load_dataset(str(folder), table, split="train", cache_dir=folder / "cache")


@pytest.mark.parametrize("name", ["parquet", "datasets"])
def test_it_gives_the_embedding_size_the_code_ranges_and_each_row_s_task(speaking, tmp_path, name):
    export(speaking.release, name, out := tmp_path / "out")
    about, rows = json.loads((out / "export.json").read_text()), load(out, name, "speech")
    ids = {number for row in rows for number in row["input_ids"]}
    assert 3000 <= max(ids) < about["vocab_size"] == about["embedding_size"]
    speech = about["speech"]
    assert {stream: start for stream, (start, _) in speech["ranges"].items()} == STARTS
    codes = {number for start, end in speech["ranges"].values() for number in range(start, end)}
    assert max(ids - codes) < speech["text_vocab_size"] < 1000 and max(codes) + 1 == about["embedding_size"]
    assert rows[1]["input_ids"][0] == speech["markers"]["<|start_glm_token|>"]
    assert rows[:]["task"] == [row.get("task", "stt") for row in ROWS]
    assert load(out, name, "sft")[:]["task"] == ["mine"] * 3


def test_an_export_of_text_alone_keeps_the_text_s_size_and_says_what_speech_needs(speaking, tmp_path):
    export(speaking.release, "megatron", tmp_path / "out")
    about = json.loads((tmp_path / "out/export.json").read_text())
    assert about["vocab_size"] < 1000 and about["embedding_size"] > 3000


def test_a_copy_without_its_records_still_gives_each_row_s_task(site, cli, tmp_path):
    use_counting_codec(site)
    save(site, "a.wav", tone(0.2))
    save(site, "b.wav", tone(0.5))
    site.write(MANIFEST, ROWS)
    site.write("data/teacher_math.jsonl", sentences(3))
    site.build()
    cli("push", site.root, "--to", tmp_path / "shelf")
    cli("pull", "--from", tmp_path / "shelf", tmp_path / "copy", "--no-records")
    export(open_release(tmp_path / "copy"), "datasets", tmp_path / "out")
    assert load(tmp_path / "out", "datasets", "speech")[:]["task"] == ["vc", "stt", "tts-a", "stt"]
