"""Codes are stored many clips together, and encoded by as few copies of the model as the recipe allows."""

import os
import shutil
from itertools import takewhile

import pytest

from molecule_assets import MoleculeError
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.graph import STAGES
from molecule_assets.speech.stages import codes, encoding
from tests.speech.clips import COUNTING_CODEC, MANIFEST, calls, save, stored_codes, tone, use_counting_codec
from tests.speech.test_caching import add_clips
from tests.speech.test_codecs import use_glm_bicodec
from tests.support import Site, shared


def packs(site):
    return sorted((site.root / "build/objects").glob("*/values"))


def encoded(site):
    return site.steps["speech_codes"]["math"].parts_made


def test_many_clips_take_few_files_and_one_more_encodes_one(site):
    use_counting_codec(site)
    rows = [{"audio": save(site, f"{n}.wav", tone(0.1, 100 + n)).name, "text": "x"} for n in range(301)]
    site.write(MANIFEST, rows[1:])
    site.build()
    assert (len(calls(site)), len(packs(site))) == (300, 1)
    assert len(list((site.root / "build").rglob("*"))) < 200
    site.write(MANIFEST, rows)
    assert stored_codes(site.build(), "coarse") == [[1]] * 301
    assert (len(calls(site)), encoded(site), len(packs(site))) == (1, 1, 2)


def test_rounds_do_not_change_the_bytes_and_leave_no_scratch(site, tmp_path, monkeypatch):
    add_clips(site, range(1, 20))
    other = Site(shutil.copytree(site.root, tmp_path / "other"))
    site.build()
    monkeypatch.setattr(encoding, "ROUND_SECONDS", 3)
    monkeypatch.setattr(encoding, "LEAST_CALL_SECONDS", 1)
    other.build()
    assert len(packs(other)) > 5
    assert site.files() == other.files()
    assert list((other.root / "build/drafts").iterdir()) == []


def test_gc_keeps_the_packs_in_use_and_frees_the_others(site, cli):
    use_counting_codec(site)
    add_clips(site, [1, 2])
    site.build()
    (first,) = packs(site)
    add_clips(site, [2, 3])
    site.build()
    cli("gc", site.root, "--keep", 1)
    assert len(packs(site)) == 2
    add_clips(site, [3])
    site.build()
    cli("gc", site.root, "--keep", 1)
    assert (len(packs(site)), first.exists()) == (1, False)
    add_clips(site, [3], "edited")
    assert (stored_codes(site.build(), "coarse"), encoded(site)) == ([[3]], 0)


@pytest.mark.parametrize("name", ["values", "entries"])
@pytest.mark.parametrize("is_decay", [False, True])
def test_a_damaged_pack_is_encoded_again(site, name, is_decay):
    """A write is seen from the file's time. Decay is not, and takes a repair."""
    use_counting_codec(site)
    add_clips(site, [1, 2])
    site.build()
    add_clips(site, [1, 2, 3])
    before = site.build().id
    path = max(packs(site), key=lambda pack: pack.with_name("entries").stat().st_size).with_name(name)
    times = path.stat()
    path.write_bytes(bytes(times.st_size))
    if is_decay:
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (site.build(repair=is_decay).id, encoded(site)) == (before, 2)
    assert any(f"{path.parent} was damaged" in notice for notice in site.notices) == is_decay


def test_a_codec_s_error_loses_none_of_the_clips_before_it(site):
    use_counting_codec(site)
    fault = "        assert tenths != 3 or os.path.exists(__file__ + '.mended')\n        with open"
    site.write("my_codec.py", "import os\n" + COUNTING_CODEC.replace("        with open", fault))
    add_clips(site, [1, 2, 3])
    with pytest.raises(MoleculeError, match="failed on a clip"):
        site.build()
    site.write("my_codec.py.mended", "")
    assert (stored_codes(site.build(), "coarse"), encoded(site)) == ([[1], [2], [3]], 1)


def test_codes_too_large_for_16_bits_are_kept_whole(site):
    use_counting_codec(site)
    site.write("my_codec.py", COUNTING_CODEC.replace(": 100,", ": 99999,").replace("[tenths],", "[70000 + tenths],"))
    add_clips(site, [1])
    assert stored_codes(site.build(), "coarse") == [[70001]]


@pytest.mark.parametrize("part", ["RESAMPLER", "DECODER"])
def test_another_resampler_or_decoder_encodes_again(site, monkeypatch, part):
    use_counting_codec(site)
    add_clips(site, [1, 2])
    site.build()
    monkeypatch.setattr(codes, part, "another")
    site.build()
    assert (encoded(site), "speech_shards" in site.rebuilt()) == (2, True)


def test_tf32_is_in_the_key_and_in_the_release(site):
    golden = shared("speech/golden")
    use_glm_bicodec(site, golden / "glm-4-voice-tokenizer", golden / "Spark-TTS-0.5B")
    add_clips(site, [1, 2])
    site.build()
    site.append("molecule.toml", 'precision = "float32"\n')
    site.build()
    assert encoded(site) == 0
    site.recipe((site.root / "molecule.toml").read_text().replace("float32", "tf32"))
    site.build()
    assert (encoded(site), site.files()["speech_codec/precision.txt"]) == (2, b"tf32")
    site.recipe('[domains.math]\n[speech]\nprecision = "tf32"')
    with pytest.raises(MoleculeError, match="precision applies only to mimi, encodec and glm-bicodec"):
        site.build()


@pytest.mark.parametrize("copies", [1, 2])
def test_speech_workers_bounds_the_copies_of_the_model_over_domains_and_rounds(site, monkeypatch, copies):
    monkeypatch.setattr(encoding, "CPU_ROUND_SECONDS", 1)
    site.recipe("[domains.math]\n[domains.code]\n")
    use_counting_codec(site, f"workers = {copies}")
    made = "    def __init__(self):\n        print('made', file=open(__file__ + '.made', 'a'))\n\n    def encode"
    site.write("my_codec.py", COUNTING_CODEC.replace("    def encode", made))
    rows = add_clips(site, range(1, 17))
    site.write(MANIFEST, rows[::2])
    site.write("data/speech_code.jsonl", rows[1::2])
    site.build(LocalWorkers(4))
    assert len(calls(site)) == 16
    assert (site.root / "my_codec.py.made").read_text() == "made\n" * copies


def test_a_row_that_one_build_leaves_out_gets_its_codes_when_another_keeps_it(site):
    add_clips(site, [1, 2])
    for limit in (1, 2):
        site.recipe(f'val_fraction = 0\n[domains.math]\nspeech = [{{ path = "{MANIFEST}", limit = {limit} }}]\n')
        use_counting_codec(site)
        assert (len(stored_codes(site.build(), "coarse")), encoded(site)) == (limit, 1)


def test_audio_that_changes_between_two_steps_is_worth_another_try(site):
    use_counting_codec(site)
    site.write(MANIFEST, [{"audio": save(site, "a.wav", tone(0.1, 100)).name, "text": "x"}])
    with site.open() as build:
        for stage in takewhile(lambda stage: stage.name != "speech_codes", STAGES):
            build.run(stage.name)
        save(site, "a.wav", tone(0.2, 200))
        with pytest.raises(MoleculeError, match=r"a\.wav: changed while the build was running") as raised:
            build.run("speech_codes")
    assert raised.value.may_pass
    assert len(stored_codes(site.build(), "coarse")) == 1
