import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from safetensors.torch import load_file, save_file

from molecule_assets import MoleculeError
from molecule_assets.loaders import SpeechDataset, speech_prompt
from molecule_assets.speech.levels import volume_gain
from tests.speech.clips import MANIFEST, save, stored_codes, tone
from tests.support import ONE_DOMAIN, hub, shared

STREAMS = {"coarse": "glm_semantic", "semantic": "bicodec_semantic", "global": "bicodec_global"}


@pytest.fixture
def golden():
    return shared("speech/golden")


def use_glm_bicodec(site, glm, bicodec):
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "glm-bicodec"\nglm_path = "{glm}"\nbicodec_path = "{bicodec}"\n')


def rows_for(paths):
    return [
        {"task": task, "audio": str(p), "ref_audio": str(p), "text": "x"} for task in ("stt", "tts-a") for p in paths
    ]


def test_glm_bicodec_gives_every_golden_code_through_a_whole_build(site, golden, cli):
    """long.wav runs past 30 s, and all four clips are in one build with neighbours of other lengths."""
    expected = json.loads((golden / "expected.json").read_text())
    use_glm_bicodec(site, golden / "glm-4-voice-tokenizer", golden / "Spark-TTS-0.5B")
    site.write(MANIFEST, rows_for([golden / "wav" / name for name in expected]))
    cli("build", site.root)
    release = site.build()
    ours = {stream: [codes for codes in stored_codes(release, stream) if codes][:4] for stream in STREAMS}
    assert ours == {stream: [clip[name] for clip in expected.values()] for stream, name in STREAMS.items()}
    assert sum(len(codes) for clips in ours.values() for codes in clips) == 2874
    prompt = speech_prompt(release, "tts-a", text="x", ref_audio=golden / "wav/short.wav")["input_ids"][0]
    assert torch.equal(prompt, SpeechDataset(release)[4]["input_ids"][: len(prompt)])


def test_volume_normalisation_gives_the_golden_peaks(golden):
    for name, clip in json.loads((golden / "expected.json").read_text()).items():
        samples = soundfile.read(golden / "wav" / name)[0]
        peak = np.abs(samples).max() * volume_gain(samples)
        assert peak == pytest.approx(clip["peak_after_volume_normalisation"], abs=1e-5)


def test_gpa_s_layout_loads_and_other_rates_and_stereo_reach_both_encoders_alike(site, golden):
    folder = shutil.copytree(
        golden / "Spark-TTS-0.5B/BiCodec", site.root / "GPA/BiCodec", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    (folder / "wav2vec2-large-xlsr-53").symlink_to(golden / "Spark-TTS-0.5B/wav2vec2-large-xlsr-53")
    (site.root / "GPA/glm-4-voice-tokenizer").symlink_to(golden / "glm-4-voice-tokenizer")
    site.append("GPA/BiCodec/config.yaml", (golden / "Spark-TTS-0.5B/config.yaml").read_text())
    use_glm_bicodec(site, "GPA", "GPA/BiCodec")
    samples, expected = (
        soundfile.read(golden / "wav/quiet.wav")[0],
        json.loads((golden / "expected.json").read_text())["quiet.wav"],
    )
    paths = [save(site, f"{rate}.wav", soxr.resample(samples, 16000, rate), rate) for rate in (8000, 48000)]
    site.write(MANIFEST, rows_for([*paths, save(site, "stereo.wav", np.stack([samples, samples[::-1]], 1))])[:3])
    release = site.build()
    coarse, semantic = stored_codes(release, "coarse"), stored_codes(release, "semantic")
    assert [len(codes) for codes in coarse] == [88] * 3
    assert (coarse[2], semantic[2]) == (expected["glm_semantic"], expected["bicodec_semantic"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("file", "glm has no model.safetensors"),
        ("tensor", "has no tensor layers.1.fc2.weight"),
        ("shape", "tensors at layers.1.fc2 do not fit"),
        ("config", "pooling_type is 'max'"),
    ],
)
def test_a_missing_or_mismatched_checkpoint_names_the_file_or_tensor(site, golden, fault, message):
    config, tensors = (
        (golden / "glm-4-voice-tokenizer/config.json").read_text(),
        load_file(golden / "glm-4-voice-tokenizer/model.safetensors"),
    )
    site.write("glm/config.json", config.replace('"avg"', '"max"') if fault == "config" else config)
    if fault == "tensor":
        del tensors["layers.1.fc2.weight"]
    if fault == "shape":
        tensors["layers.1.fc2.weight"] = torch.zeros(32, 5)
    if fault != "file":
        save_file(tensors, site.root / "glm/model.safetensors")
    use_glm_bicodec(site, "glm", golden / "Spark-TTS-0.5B")
    site.write(MANIFEST, rows_for([save(site, "a.wav", tone(1))]))
    with pytest.raises(MoleculeError, match=message):
        site.build()


def accuracy(codes, labels, is_test):
    """Multinomial naive Bayes on code counts, with smoothing 0.1."""
    counts, labels = np.stack([np.bincount(own, minlength=256) for own in codes]), np.array(labels)
    classes = np.unique(labels)
    totals = np.stack([counts[~is_test & (labels == label)].sum(0) + 0.1 for label in classes])
    guesses = classes[(counts[is_test] @ np.log(totals / totals.sum(1, keepdims=True)).T).argmax(1)]
    return (guesses == labels[is_test]).mean()


@pytest.mark.parametrize(("codec", "least"), [("mfcc", 0.88), ("whisper", 0.94)])
def test_stored_codes_tell_real_digits_and_speakers_apart(site, codec, least):
    if codec == "whisper":
        hub("openai/whisper-tiny")
    paths = sorted(shared("speech/fsdd/recordings").glob("*.wav"))
    digits, speakers, takes = zip(*(path.stem.split("_") for path in paths), strict=True)
    is_test = np.array(takes).astype(int) < 5
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "{codec}"')
    for chosen in (np.array(paths)[~is_test], paths):  # the codebook is fitted to takes 5 to 9, and then kept
        site.write(MANIFEST, rows_for(chosen)[len(chosen) :])
        release = site.build()
    scores = (
        accuracy(stored_codes(release, "semantic"), digits, is_test),
        accuracy(stored_codes(release, "global"), speakers, is_test),
    )
    print(f"{codec}: digits {scores[0]:.1%}, speakers from global codes {scores[1]:.1%}")
    assert (len(paths), "speech_codec" not in site.rebuilt()) == (600, True)
    assert scores[0] >= least
    assert scores[1] >= 0.88
