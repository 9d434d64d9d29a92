"""Codecs with several codebooks: their sequences, limits and decoding. A user's codec gives codes that can be told."""

import json

import numpy as np
import pytest
import soundfile
import torch

from molecule_assets import MoleculeError
from molecule_assets.loaders import MixedDataset, PackedDataset, SpeechDataset, decode_speech, speech_prompt
from molecule_assets.recipe.speech import SpeechSettings
from molecule_assets.speech.limits import limits_of
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save, tone
from tests.support import ONE_DOMAIN

# Frame f of codebook b is 10 f + b, and decodes to 800 samples of its first code over 1,000.
FRAMED_CODEC = """
import numpy as np

class Framed:
    sizes = {f"codebook_{number}": 1000 for number in range(4)}
    declared_rates = {"sample_rate": 8000, "frame_rate": 10}

    def encode(self, samples, streams):
        with open(__file__ + ".calls", "a") as log:
            print(len(samples), file=log)
        return {name: 10 * np.arange(len(samples) // 800) + number for number, name in enumerate(streams)}

    def decode(self, codes):
        return np.repeat(codes["codebook_0"] / 1000, 800)
"""
ROWS = [
    {"audio": "short.wav", "text": "ab"},
    {"task": "tts-a", "audio": "short.wav", "ref_audio": "long.wav", "text": "ab"},
    {"task": "vc", "audio": "short.wav", "ref_audio": "long.wav", "vc_audio": "other.wav"},
]


def framed(site, rows=ROWS, settings="", codec=FRAMED_CODEC):
    for name, seconds in {"short": 0.2, "other": 0.3, "long": 5}.items():
        save(site, f"{name}.wav", tone(seconds))
    site.write("my_codec.py", codec)
    site.write(MANIFEST, rows)
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "my_codec:Framed"\n{settings}')
    return site.build()


def frames(count):
    return [[10 * frame + number for number in range(4)] for frame in range(count)]


def ids_of(release, rows):
    ranges = release.manifest["speech"]["vocabulary"]["ranges"]
    return [ranges[f"codebook_{code % 10}"][0] + code for row in rows for code in row]


def decoded_frames(release, ids):
    return torch.stack(list(decode_speech(release, ids).codes.values()), 1).tolist()


def drops(site):
    return [
        (drop["reason"], drop["detail"])
        for drop in map(json.loads, (site.current / "speech/math.dropped.jsonl").open())
    ]


def test_each_task_has_whole_frames_and_three_seconds_of_its_reference(site):
    release = framed(site)
    markers = release.manifest["speech"]["vocabulary"]["markers"]
    start, end = (
        {name.split("_")[1].strip("|>"): id_ for name, id_ in markers.items() if f"|{side}_" in name}
        for side in ("start", "end")
    )
    text = [json.loads((release.tokenizer_path / "tokenizer.json").read_text())["model"]["vocab"]["ab"]]
    voice = [start["global"], *ids_of(release, frames(30)), end["global"]]
    sound = [start["semantic"], *ids_of(release, frames(2)), end["semantic"]]
    expected = [
        ([*sound, start["content"]], [*text, end["content"]]),
        ([*voice, start["content"], *text, end["content"]], ids_of(release, frames(2))),
        ([*voice, *sound, end["content"]], ids_of(release, frames(3))),
    ]
    given = {"audio": site.root / "data/short.wav", "ref_audio": site.root / "data/long.wav", "text": "ab"}
    for task, row, (prompt, answer) in zip(("stt", "tts-a", "vc"), SpeechDataset(release), expected, strict=True):
        assert row["input_ids"].tolist() == [*prompt, *answer, markers["<|im_end|>"]]
        assert row["labels"].tolist() == [-100] * len(prompt) + [*answer, markers["<|im_end|>"]]
        assert speech_prompt(release, task, **given)["input_ids"].tolist() == [prompt]


def test_a_sequence_decodes_to_what_is_said_with_its_prompt_or_without(site):
    release = framed(site)
    for row, count in zip(SpeechDataset(release), (2, 2, 3), strict=True):
        speech = decode_speech(release, row["input_ids"])
        assert speech.sample_rate == 8000 and speech.audio.dtype == np.float32
        assert speech.audio.tolist() == pytest.approx(np.repeat(np.arange(count) / 100, 800))
    said = row["labels"][row["labels"] != -100]
    assert decoded_frames(release, said) == frames(3)
    assert len(decode_speech(release, []).audio) == len(decode_speech(release, row["input_ids"][:133]).audio) == 0


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        ([0, 1, 2, 3, 10, 11, 12], frames(1)),  # an unfinished last frame, and no end
        ([0, 1, 2, 3, 10, 53, 12, 13, 20, 21, 22, 23], [frames(1)[0], [10, 1, 12, 13], frames(3)[2]]),  # a wrong one
        ([0, 1, 2, 3, 52, 11, 12, 13], [frames(1)[0], [0, 11, 12, 13]]),  # a wrong first one
        ([0, 1, 50, 2, 3, 10, 11, 12, 13], frames(2)),  # one too many
        ([0, 2, 3, 10, 11, 12, 13], [[0, 11, 2, 3], frames(2)[1]]),  # one too few, with none before it
        ([3, 0, 1, 2, 3], frames(1)),
        ([2, 2, 2], []),
    ],
)
def test_what_a_half_trained_model_generates_keeps_its_timing(site, generated, expected):
    release = framed(site, ROWS[:1])
    assert decoded_frames(release, ids_of(release, [generated])) == expected


def test_any_ids_at_all_decode(site):
    release = framed(site, ROWS[:1])
    random = np.random.default_rng(0)
    for _ in range(200):
        speech = decode_speech(release, random.integers(-1, release.embedding_size + 5, random.integers(60)))
        (length,) = {len(codes) for codes in speech.codes.values()}
        assert len(speech.audio) == 800 * length
        assert all(0 <= code < 1000 for codes in speech.codes.values() for code in codes)


def test_a_row_that_is_too_long_or_would_hear_its_own_codes_is_not_encoded(site):
    rows = [
        ROWS[0],
        {"audio": "long.wav", "text": "long"},
        {"task": "tts-a", "audio": "other.wav", "ref_audio": "other.wav", "text": "own"},
    ]
    framed(site, rows, "max_length = 100")
    assert [reason for reason, _ in drops(site)] == ["too_long", "no_reference"]
    assert (site.root / "my_codec.py.calls").read_text().split() == ["8000", "1600"]  # the trial, and short.wav
    assert len(SpeechDataset(framed(site, rows, "max_length = 300"))) == 2


@pytest.mark.parametrize("codebooks", [None, 1, 32])
@pytest.mark.parametrize("stated", [{}, {"max_seconds": 100}, {"max_length": 50_000}])
def test_the_longest_clip_fits_with_its_reference_and_quick_speech(codebooks, stated):
    seconds, length = limits_of(SpeechSettings(codec="mimi", codebooks=codebooks, **stated))
    assert (codebooks or 8) * (np.ceil(12.5 * seconds) + 38) + 20 * seconds + 5 <= length
    assert seconds >= 30 and stated.items() <= {"max_seconds": seconds, "max_length": length}.items()


def test_tasks_choose_examples_for_every_loader(site):
    release = framed(site)
    lengths = [len(row["input_ids"]) for row in SpeechDataset(release)]
    assert [len(row["input_ids"]) for row in SpeechDataset(release, tasks=["vc", "stt"])] == lengths[::2]
    spoken = SpeechDataset(release, tasks="tts-a")
    assert [len(row["input_ids"]) for row in PackedDataset(spoken, 1000)] == lengths[1:2]
    loader = MixedDataset(spoken).loader(3)
    assert next(iter(loader))["attention_mask"].sum(1).tolist() == lengths[1:2] * 3
    with pytest.raises(MoleculeError):
        MixedDataset(SpeechDataset(release, tasks="vc")).loader(3).load_state_dict(loader.state_dict())
    with pytest.raises(MoleculeError, match='no task "tts"'):
        SpeechDataset(release, tasks=["tts"])


def test_show_writes_each_example_beside_its_transcript(site, cli, tmp_path):
    framed(site)
    assert "(30 frames of 4 codes)" in cli("show", site.root, "--speech", "--audio", tmp_path / "heard")
    samples, rate = soundfile.read(tmp_path / "heard/math.2.vc.wav")
    assert rate == 8000 and samples == pytest.approx(np.repeat([0, 0.01, 0.02], 800), abs=1e-4)
    assert (tmp_path / "heard/math.1.tts-a.txt").read_text() == "ab\n"
    assert "Give --audio a place" in cli("show", site.root, "--speech", "--audio", site.root / "data", status=1)


def test_a_three_stream_codec_keeps_its_rate_and_may_decode(site, cli):
    more = "    sample_rate = 24000\n    def decode(self, codes):\n"
    more += '        return np.float32([*codes["global"], *codes["semantic"]])\n'
    release = framed(site, codec=COUNTING_CODEC.replace("Counting", "Framed") + more)
    speech = decode_speech(release, SpeechDataset(release)[2]["input_ids"])
    assert (speech.sample_rate, speech.audio.tolist()) == (16000, [50, 7, 0, 1, 2])
    release = framed(site, codec=COUNTING_CODEC.replace("Counting", "Framed"))
    speech = decode_speech(release, SpeechDataset(release)[2]["input_ids"])
    assert speech.audio is speech.sample_rate is None
    assert "has no decoder" in cli("show", site.root, "--speech", "--audio", site.root / "heard", status=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (', "frame_rate": 10', "", "no frame_rate"),
        ('"frame_rate": 10', '"frame_rate": 40', "gives 10 frames for one second"),
        ("// 800)", "// 800 + number)", "one code for every frame"),
        ("+ number for", "+ 990 for", "from 0 to 999"),
    ],
)
def test_a_codec_that_is_not_as_it_declares_is_named(site, old, new, message):
    with pytest.raises(MoleculeError, match=message):
        framed(site, codec=FRAMED_CODEC.replace(old, new))


def test_rows_that_speak_need_a_codec_to_be_named_unless_a_codebook_is_kept(site):
    save(site, "short.wav", tone(0.5))
    save(site, "long.wav", tone(1))
    site.write(MANIFEST, ROWS[:2])
    with pytest.raises(MoleculeError, match=r'(?s)math has tts-a rows.*codec = "mimi".*codec = "mfcc"'):
        site.build()
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "mfcc"')
    named = site.build().id
    site.recipe(ONE_DOMAIN)
    assert site.build().id == site.build(refit=True).id == named
    assert "can never be heard" in str(site.notices)
