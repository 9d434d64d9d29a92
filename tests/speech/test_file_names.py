"""A corpus whose transcripts and speakers are in its files' names."""

import unicodedata

import pytest

from molecule_assets import MoleculeError
from molecule_assets.loaders import SpeechDataset, decode_speech
from molecule_assets.reading.discovery.changes import find_changes
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots
from tests.speech.clips import calls, save, tone, use_counting_codec
from tests.support import ONE_DOMAIN


def corpus(site, names, pattern, more=""):
    for number, name in enumerate(names, 2):
        save(site, f"voices/{name}", tone(number / 10))
    site.recipe(f'{ONE_DOMAIN}speech = [{{ path = "data/voices", pattern = "{pattern}"{more} }}]\n')
    use_counting_codec(site)
    return site.build()


def texts(release, split="train"):
    return [decode_speech(release, row["input_ids"]).text for row in SpeechDataset(release, split)]


def changes(site):
    return find_changes(load_project(site.root), Snapshots(Store.of(site.root))).names


def test_only_the_text_may_hold_the_pattern_s_marks_and_a_speaker_gives_the_reference(site):
    names = [
        "a_b.c_ann_1.wav",
        unicodedata.normalize("NFD", "café_ann_2.WAV"),
        "你好_bo_1.wav",
        "odd.wav",
        "x_ann_3.flac",
    ]
    release = corpus(site, names, "{text}_{speaker}_{take}.wav", ', tasks = ["tts-a"]')
    assert texts(release) == ["a_b.c", "café"]
    assert [(drop.file, drop.line, drop.reason) for drop in release.dropped("math", "speech")] == [
        ("data/voices", 3, "bad_row"),
        ("data/voices", 5, "no_reference"),
    ]
    assert "Left out, for lack of a transcript: 2 audio files, such as data/voices/odd.wav" in str(site.notices)


def test_folders_may_be_parts_of_a_name_and_may_name_splits(site):
    names = ["train/yes/ann.wav", "train/test/ann.flac", "dev/up/bo.wav", "test/down/cy.wav"]
    release = corpus(site, names, "{text}/{speaker}")
    assert (texts(release), texts(release, "val")) == (["test", "yes"], ["up"])


def test_two_entries_on_one_folder_share_its_lines_and_a_new_file_of_either_is_noticed(site):
    corpus(site, ["a_0.wav", "a_1.wav", "b_0.wav"], "{text}_{take}")
    entry = '{{ path = "data/voices/*_{}.wav", pattern = "{{text}}_{{take}}", use = "{}" }}'
    site.recipe(f"{ONE_DOMAIN}speech = [{entry.format(0, 'train')}, {entry.format(1, 'val')}]\n")
    use_counting_codec(site)
    release = site.build()
    assert [release.shard("speech", "math", split).index["line"].tolist() for split in ("train", "val")] == [
        [1, 3],
        [2],
    ]
    assert changes(site) == []
    save(site, "voices/c_0.wav", tone(0.9))
    assert changes(site) == ["data/voices"]


def test_a_new_file_is_noticed_and_is_the_only_one_encoded(site, cli):
    corpus(site, ["b_ann.wav", "c_ann.wav"], "{text}_{speaker}.wav")
    assert changes(site) == [] and len(calls(site)) == 2
    save(site, "voices/a_ann.wav", tone(0.9))
    assert changes(site) == ["data/voices"]
    cli("build", site.root)
    assert texts(site.build()) == ["a", "b", "c"] and calls(site) == ["9 coarse semantic"]
    assert "stt (audio b_ann.wav) b" in cli("preview", site.root / "data/voices/b_ann.wav")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{speaker}.wav", "with {text}"),
        ("{text}{speaker}", "apart"),
        ("{text}.mp3", "a pattern that the audio files have"),
        ("{text}-{speaker}", "does not fit the pattern"),
    ],
)
def test_a_pattern_that_fits_no_file_stops_the_build(site, pattern, message):
    with pytest.raises(MoleculeError, match=message):
        corpus(site, ["a_ann.wav", "b_ann.wav"], pattern)
