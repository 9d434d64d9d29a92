import numpy as np
import pytest

from molecule_assets import MoleculeError
from molecule_assets.core.records import Clip
from molecule_assets.speech.audio import load_clip
from tests.speech.clips import MANIFEST, save, stored_codes, tone
from tests.support import ONE_DOMAIN


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000])
def test_every_format_and_rate_comes_to_the_same_16_khz(site, suffix, rate):
    samples = load_clip(save(site, f"a.{suffix}", tone(1, rate=rate), rate), Clip("a"))
    assert (samples.dtype, len(samples)) == (np.float32, 16000)
    assert np.corrcoef(samples, tone(1))[0, 1] > 0.99


def test_the_first_channel_is_taken_unless_it_is_silent(site):
    voice = tone(0.5)
    for channels in ([voice, tone(0.5, 900)], [0 * voice, voice]):
        assert np.allclose(load_clip(save(site, "a.wav", np.stack(channels, 1)), Clip("a")), voice, atol=1e-4)


def test_a_segment_gives_the_codes_of_that_audio_alone(site):
    save(site, "long.wav", np.concatenate([tone(70, 300), tone(0.5), tone(1, 700)]))
    save(site, "part.wav", tone(0.5))
    segment = {"audio": "long.wav", "begin_time": 70, "end_time": 70.5, "text": "x"}
    whole = {"audio": "part.wav", "begin_time": -1, "end_time": -1, "text": "x"}
    site.write(
        MANIFEST,
        [
            row | more
            for more in ({}, {"task": "tts-a"})
            for row in (segment | {"ref_audio": "long.wav"}, whole | {"ref_audio": "part.wav"})
        ],
    )
    site.append("molecule.toml", '[speech]\ncodec = "mfcc"')
    release = site.build()
    semantic, voices = stored_codes(release, "semantic"), stored_codes(release, "global")
    assert semantic[0] == semantic[1] != []
    assert voices[2] == voices[3] != []


def test_each_bad_row_is_dropped_with_its_line_and_reason_and_the_rest_kept(site, cli):
    good = save(site, "sub/good.wav", tone(1))
    site.write("data/empty.wav", b"")
    site.write("data/noise.wav", b"not audio at all" * 9)
    site.write("data/cut.wav", good.read_bytes()[:9000])
    site.write("data/cut.flac", save(site, "cut.flac", tone(3)).read_bytes()[:9000])
    save(site, "nothing.wav", [])
    save(site, "short.wav", tone(0.02))
    save(site, "long.wav", tone(61))
    save(site, "nan.wav", np.full(8000, np.nan), subtype="FLOAT")
    save(site, "silent.wav", np.zeros(8000))
    rows = [
        ({"audio": "sub\\good.wav"}, None),
        ({"audio": "gone.wav"}, "audio_missing"),
        ({"audio": "sub"}, "audio_missing"),
        ({"audio": "empty.wav"}, "audio_empty"),
        ({"audio": "nothing.wav"}, "audio_empty"),
        *(({"audio": name}, "audio_corrupt") for name in ("noise.wav", "cut.wav", "cut.flac", "nan.wav")),
        ({"audio": "short.wav"}, "audio_too_short"),
        ({"audio": "long.wav"}, "audio_too_long"),
        *(
            ({"begin_time": begin, "end_time": end}, "bad_segment")
            for begin, end in [(0.5, 9), (2, -1), (0.6, 0.4), ("soon", 1)]
        ),
        *(({"task": task}, "unknown_task") for task in ("tts", None)),
        ({"text": ""}, "missing_field"),
        ({"task": "vc", "ref_audio": "sub/good.wav"}, "missing_field"),
        ({}, "duplicate"),
        ({"audio": "silent.wav"}, None),
    ]
    site.write(MANIFEST, [{"audio": "sub/good.wav", "text": "好"} | row for row, _ in rows])
    ledger = site.build().manifest["domains"]["math"]["speech"]
    assert sorted(site.drops("speech/math")) == [
        (MANIFEST, line, reason) for line, (_, reason) in enumerate(rows, 1) if reason
    ]
    assert (ledger["read"], ledger["kept"]) == (len(rows), 2)
    cli("verify", site.root)


def test_the_audio_field_can_be_renamed(site):
    save(site, "a.wav", tone(1))
    site.write(MANIFEST, [{"sound": "a.wav", "text": "好"}])
    with pytest.raises(MoleculeError, match=r"set fields = \{ audio = "):
        site.build()
    site.recipe(ONE_DOMAIN + '[speech]\naudio_field = "sound"')
    assert len(site.build().shard("speech", "math")) == 1
