"""A transcript is never paired with more or less audio than its row names."""

import shutil
import sys

import av
import numpy as np
import pytest
import soundfile

from molecule_assets import MoleculeError
from molecule_assets.core.records import Clip
from molecule_assets.loaders import speech_prompt
from molecule_assets.speech import audio
from molecule_assets.speech.audio import clip_seconds, load_clip, load_clips
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save, stored_codes, tone, use_counting_codec
from tests.support import shared

CASES = {
    "vbr_no_header_loud_start.mp3": 10,
    "vbr_no_header_quiet_start.mp3": 5,
    "cbr_no_header.mp3": 8,
    "two_joined.mp3": 5,
    "two_chained.ogg": 5,
    "piped_unknown_length.flac": 2,
}
CONTAINERS = {"m4a": ("ipod", "aac"), "webm": ("webm", "libopus"), "aac": ("adts", "aac")}


def save_with_pyav(site, name, samples, rate=48000, options=None):
    container, codec = CONTAINERS[name.rpartition(".")[2]]
    path = site.write(f"data/{name}", b"")
    with av.open(str(path), "w", container, options=options) as file:
        stream = file.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.float32([samples, samples[::-1]]), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def tenths(release):
    """Each example's length, as the counting codec saw it."""
    return [count for (count,) in stored_codes(release, "coarse")]


@pytest.fixture
def cases(site):
    names = [*CASES, "cut_mid_page.ogg"]
    site.write(MANIFEST, [{"audio": name, "text": name} for name in names])
    for name in names:
        shutil.copyfile(shared(f"cases/audio/{name}"), site.root / "data" / name)
    use_counting_codec(site)
    site.write("my_codec.py", COUNTING_CODEC.replace('"coarse": 100', '"coarse": 200'))
    return site


def test_files_whose_headers_mislead_are_kept_whole_and_a_cut_one_is_dropped(cases):
    """An MP3 with no header does not say how much padding its encoder added, which is up to a tenth of a second."""
    assert tenths(cases.build()) == [100, 50, 81, 50, 50, 20]
    assert cases.drops("speech/math") == [(MANIFEST, 7, "audio_corrupt")]
    assert "cut_mid_page.ogg is cut short" in (cases.current / "speech/math.dropped.jsonl").read_text()


def test_without_pyav_they_are_dropped_by_its_name_and_installing_it_brings_them_back(cases, monkeypatch):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "av", None)
        release = cases.build()
        assert tenths(release) == [50, 81, 50]
        assert [line for _, line, reason in cases.drops("speech/math") if reason == "audio_needs_extra"] == [1, 4, 6]
        assert (cases.current / "speech/math.dropped.jsonl").read_text().count("pip install '.[audio]'") == 3
        with pytest.raises(MoleculeError, match=r"two_joined\.mp3 needs av.*\[audio\]"):
            speech_prompt(release, audio=cases.root / "data/two_joined.mp3")
    assert len(tenths(cases.build())) == 6
    assert cases.steps["speech_codes"]["math"].parts_made == 3


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_joined_files_of_two_rates_give_each_one_s_sound_in_turn(site, suffix):
    parts = [
        save(site, f"a.{suffix}", tone(1)).read_bytes(),
        save(site, f"b.{suffix}", np.stack([tone(2, 500, 44100), tone(2, 90, 44100)], 1), 44100).read_bytes(),
    ]
    tag = b"ID3\x04\x00\x00\x00\x00\x00\x20" + b"\xff\xfb\x90\x00" * 8 if suffix == "mp3" else b""
    samples = load_clip(site.write(f"data/both.{suffix}", b"".join(tag + part for part in parts)), Clip("both"))
    assert len(samples) == pytest.approx(48000, abs=400)
    assert np.corrcoef(samples[:15000], tone(1)[:15000])[0, 1] > 0.95
    spectrum = np.abs(np.fft.rfft(samples[-16000:]))
    assert spectrum @ np.abs(np.fft.rfft(tone(2, 500)[-16000:])) > 0.9 * spectrum @ spectrum


def test_a_few_stray_bytes_between_an_mp3_s_frames_do_not_lose_it(site):
    whole = save(site, "a.mp3", tone(3), bitrate_mode="CONSTANT", compression_level=0.5).read_bytes()
    frame = whole.index(whole[:3], len(whole) // 2)
    path = site.write("data/a.mp3", whole[:frame] + bytes(20) + whole[frame:])
    assert (clip_seconds(path, Clip("a"), 60), len(load_clip(path, Clip("a")))) == (3, 48000)


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_m4a_webm_and_aac_come_whole_and_are_dropped_if_cut(site, suffix):
    options = {"movflags": "faststart"} if suffix == "m4a" else None  # so that the cut one can still be opened
    path = save_with_pyav(site, f"a.{suffix}", tone(3, rate=48000), options=options)
    samples = load_clip(path, Clip("a"))
    delay = 341 if suffix == "aac" else 0  # a bare AAC stream does not state its encoder's 1,024 samples
    assert len(samples) - delay == pytest.approx(48000, abs=341)
    assert np.corrcoef(samples[delay : delay + 47000], tone(3)[:47000])[0, 1] > 0.95
    site.write(f"data/cut.{suffix}", path.read_bytes()[: path.stat().st_size // 2])
    rows = [{"audio": path.name}, {"audio": path.name, "begin_time": 1, "end_time": 2.5}, {"audio": f"cut.{suffix}"}]
    site.write(MANIFEST, [row | {"text": "x"} for row in rows])
    use_counting_codec(site)
    assert tenths(site.build()) == [30, 15]
    assert site.drops("speech/math") == [(MANIFEST, 3, "audio_corrupt")]


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_a_cut_file_gives_the_segments_that_it_still_holds(site, suffix):
    noise = np.random.default_rng(0).normal(0, 0.1, 160_000)
    whole = save(site, f"a.{suffix}", noise).read_bytes()
    site.write(f"data/a.{suffix}", whole[: len(whole) * 6 // 10])
    spans = [(1, 2), (1, 9), (1, -1), (-1, -1)]
    site.write(MANIFEST, [{"audio": f"a.{suffix}", "begin_time": a, "end_time": b, "text": "x"} for a, b in spans])
    use_counting_codec(site)
    assert tenths(site.build()) == [10]
    assert site.drops("speech/math") == [(MANIFEST, line, "audio_corrupt") for line in (2, 3, 4)]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_a_segment_is_that_part_of_the_whole_alone_or_among_others(site, suffix):
    path = save(site, f"a.{suffix}", tone(20))
    with soundfile.SoundFile(path) as file:
        whole = file.read(dtype="float32")
    clips = [Clip("a", *span) for span in [(15, None), (4, 4.5), (0, 12), (4.096, 8.192), (19.5, 20.004), (4, 9)]]
    together = dict(load_clips(path, clips))
    for number, clip in enumerate(clips):
        expected = whole[round(clip.begin * 16000) : clip.end and round(clip.end * 16000)]
        assert np.array_equal(together[number], expected)
        assert np.array_equal(load_clip(path, clip), expected)
        assert clip_seconds(path, clip, 60) == len(expected) / 16000


def test_a_long_file_is_opened_as_often_for_many_segments_as_for_one(site, monkeypatch):
    save(site, "a.mp3", tone(20))
    rows = [{"audio": "a.mp3", "begin_time": n / 2, "end_time": n / 2 + 0.4, "text": "x"} for n in range(40)]
    site.write(MANIFEST, rows[::-1])
    opened, original = [], audio.open_recording
    monkeypatch.setattr(audio, "open_recording", lambda *given: opened.append(given) or original(*given))
    assert len(site.build().shard("speech", "math")) == 40
    assert len(opened) == 3  # to measure it, to fit the codebook, and to encode


def test_audio_that_is_given_as_bytes_is_read_like_a_file(site, monkeypatch):
    paths = [save(site, f"a.{suffix}", tone(1)) for suffix in ("wav", "mp3", "ogg")]
    paths.append(save_with_pyav(site, "a.m4a", tone(1, rate=48000)))
    expected = [load_clip(path, Clip("a")).tolist() for path in paths]
    monkeypatch.setattr(audio, "audio_bytes", lambda path, clip: path.read_bytes())
    assert [load_clip(path, Clip("a")).tolist() for path in paths] == expected
