"""What a release's id depends on, and what its folder may be called."""

import os
import shutil

import pytest

from tests.speech.clips import use_counting_codec
from tests.speech.test_caching import add_clips
from tests.support import ONE_DOMAIN, REPOSITORY, Site, sentences

NO_SAY_IN_THE_BYTES = [
    "workers = 1",
    'refit = "on-change"',
    "units = 9",
    'whisper_path = "elsewhere"',
    "[read]\nmax_unreadable = 3",
    '[tokenizer]\nretrain = "on-change"',
    "[dedup]\nthreshold = 0.5",
    '[sft]\ntemplate = "chatml"',
    '[schedule]\ncron = "1 1 * * *"',
    "[store]\nkeep_releases = 2",
]


@pytest.mark.parametrize("setting", NO_SAY_IN_THE_BYTES)
def test_only_settings_that_shape_the_bytes_change_the_id(site, tmp_path, setting):
    site.write("data/teacher_math.jsonl", [{"prompt": text, "response": "好"} for text in sentences(5)])
    add_clips(site, [1, 2])
    use_counting_codec(site)
    first = site.build().id
    site.append("molecule.toml", setting)
    clean = Site(shutil.copytree(site.root, tmp_path / "clean", ignore=shutil.ignore_patterns("build")))
    assert (site.build().id, clean.build().id) == (first, first)


def test_speech_settings_do_not_change_the_id_of_a_release_without_speech(pair):
    first = pair.build().id
    pair.append("molecule.toml", "[speech]\nmax_seconds = 5\n")
    assert pair.build().id == first
    pair.append("molecule.toml", "[sft]\nmax_length = 40\n")
    assert pair.build().id != first


@pytest.mark.parametrize("name", ["releases/v1", "releases/2026122500000000", "build/releases/best", "data/current"])
def test_a_copy_verifies_and_exports_under_any_name(pair, cli, tmp_path, name):
    copy = shutil.copytree(pair.build().path, tmp_path / "models" / name)
    assert "is whole" in cli("verify", copy)
    cli("export", copy, "--format", "megatron", "--out", tmp_path / "models/megatron")


def test_a_later_version_with_another_default_makes_other_shards_and_keeps_the_tokenizer(site, tmp_path):
    site.recipe(ONE_DOMAIN)
    site.write(
        "data/teacher_math.jsonl", [{"prompt": "问", "response": text} for text in ["答", *sentences(3, words=99)]]
    )
    before = site.build().manifest
    later = shutil.copytree(REPOSITORY / "molecule_assets", tmp_path / "later/molecule_assets")
    settings = (later / "recipe/settings.py").read_text()
    changed = settings.replace("Meta(ge=2)] = 4096", "Meta(ge=2)] = 40").replace("= 40960", "= 300")
    (later / "recipe/settings.py").write_text(changed)
    site.run("molecule-assets", "build", env=os.environ | {"PYTHONPATH": str(later.parent)})
    assert site.drops("sft/math") == [("data/teacher_math.jsonl", line, "too_long") for line in (2, 3, 4)]
    assert before["tokenizer"]["digest"].encode() in site.files()["manifest.json"]
