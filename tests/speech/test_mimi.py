"""Mimi with its real weights, heard by Whisper; and EnCodec, on random ones."""

import random
import re
import shutil
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile
import soxr
import torch
from transformers import EncodecConfig, EncodecModel, MimiModel, WhisperForConditionalGeneration, WhisperProcessor

from molecule_assets import MoleculeError
from molecule_assets.loaders import SpeechDataset, decode_speech
from molecule_assets.speech.checkpoints import checkpoint_files
from molecule_assets.speech.levels import Sound
from molecule_assets.speech.neural import mimi
from molecule_assets.speech.neural.batching import Shapes
from molecule_assets.speech.neural.transformers_codec import GPU_SHAPES, TransformersCodec
from tests.guides.runner import run_guide
from tests.speech.clips import MANIFEST, save, tone
from tests.support import ONE_DOMAIN, REPOSITORY, Site, hub, shared, unavailable

pytestmark = pytest.mark.slow
MIMI = "kyutai/mimi"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def heard(samples, rate):
    processor = WhisperProcessor.from_pretrained(hub("openai/whisper-base"))
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-base")
    inputs = processor(np.pad(soxr.resample(samples, rate, 16000), 4000), sampling_rate=16000, return_tensors="pt")
    (text,) = processor.batch_decode(
        model.generate(**inputs, language="en", max_new_tokens=40), skip_special_tokens=True
    )
    return re.findall("[a-z]+", re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower()))


def padded(path, frame):
    samples = soxr.resample(*soundfile.read(path, dtype="float32"), 24000, "VHQ")
    return torch.from_numpy(np.pad(samples, (0, -len(samples) % frame)))[None, None]


def codes_of(release):
    return [
        torch.stack(list(decode_speech(release, row["input_ids"]).codes.values())) for row in SpeechDataset(release)
    ]


@pytest.fixture(scope="module")
def clips():
    paths = sorted(shared("speech/fsdd/recordings").glob("[27]_*_3.wav"))
    paths += [shared("speech/golden/wav") / name for name in ("short.wav", "quiet.wav", "faint.wav")]
    model = MimiModel.from_pretrained(hub(MIMI))
    with torch.no_grad():
        return {path: model.encode(padded(path, 1920), num_quantizers=8).audio_codes[0] for path in paths}


def test_a_release_has_each_clip_s_own_codes_and_one_more_clip_encodes_one(site, clips):
    paths = random.Random(0).sample(list(clips), len(clips))
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "mimi"')
    site.write(MANIFEST, [{"audio": str(path), "text": "x"} for path in paths[1:]])
    site.build()
    site.write(MANIFEST, [{"audio": str(path), "text": "y"} for path in paths])
    assert [codes.tolist() for codes in codes_of(site.build())] == [clips[path].tolist() for path in paths]
    assert site.steps["speech_codes"]["math"].parts_made == 1
    site.append("molecule.toml", "\ncodebooks = 3")
    assert [codes.tolist() for codes in codes_of(site.build())] == [clips[path][:3].tolist() for path in paths]


def test_padded_batches_as_a_gpu_takes_them_give_the_same_codes(clips, tmp_path):
    shapes = Shapes(GPU_SHAPES.class_samples, 8 * GPU_SHAPES.class_samples)
    codec = TransformersCodec(mimi.MODEL, checkpoint_files(tmp_path, "codec_path", MIMI), 8, shapes=shapes)
    for seed in range(2):
        paths = random.Random(seed).sample(list(clips), len(clips))
        sounds = [Sound(padded(path, 1).numpy().ravel(), ["frames"]) for path in paths]
        encoded = {paths[number]: codes.tolist() for number, _, codes in codec.encode_many(sounds)}
        assert encoded == {path: codes.T.flatten().tolist() for path, codes in clips.items()}


def test_whisper_hears_the_same_words_in_a_pulled_release_as_in_the_recordings(site, cli, tmp_path):
    """Each is one speaker's ten digits, shuffled so that they cannot be guessed. Whisper mishears a digit alone."""
    recordings = shared("speech/fsdd/recordings")
    for speaker in ("george", "jackson", "lucas", "nicolas", "theo", "yweweler"):
        digits = random.Random(speaker).sample(range(10), 10)
        said = [np.pad(soundfile.read(recordings / f"{digit}_{speaker}_0.wav")[0], (0, 3200)) for digit in digits]
        save(site, f"said/{speaker}_{''.join(map(str, digits))}.wav", np.concatenate(said), 8000)
    hub(MIMI)
    site.recipe(
        f'{ONE_DOMAIN}speech = [{{ path = "data/said", pattern = "{{speaker}}_{{text}}" }}]\n[speech]\ncodec = "mimi"'
    )
    cli("build", site.root)
    cli("push", site.root, "--to", tmp_path / "bucket")
    cli("pull", "--from", tmp_path / "bucket", tmp_path / "far")
    same = total = 0
    for path, row in zip(sorted((site.root / "data/said").iterdir()), SpeechDataset(tmp_path / "far"), strict=True):
        speech = decode_speech(tmp_path / "far", row["input_ids"])
        before, after = heard(*soundfile.read(path, dtype="float32")), heard(speech.audio, speech.sample_rate)
        same += sum(block.size for block in SequenceMatcher(None, before, after).get_matching_blocks())
        total += len(before)
    print(f"{same} of {total}")
    assert total >= 55 and same >= 0.9 * total


def test_the_guide_s_tiny_model_says_its_text(tmp_path):
    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not installed")
    site = Site(tmp_path / "project")
    hub(MIMI)
    not_run = ["pip install", "sudo apt-get install espeak-ng"]
    run_guide("speech", site.root, not_run=not_run, replace={"path/to/clone": str(REPOSITORY)})
    assert heard(*soundfile.read(site.root / "said.wav", dtype="float32")) == ["please", "open", "the", "door"]
    assert len(list((site.root / "heard").glob("*.wav"))) == 3


def test_encodec_s_codes_and_audio_are_those_of_transformers(site):
    torch.manual_seed(0)
    model = EncodecModel(EncodecConfig(num_filters=4, hidden_size=16, codebook_dim=16)).eval()
    save(site, "a.wav", tone(0.51))
    samples = padded(site.root / "data/a.wav", 320)
    with torch.no_grad():
        latents = model.encoder(samples)
        for layer in model.quantizer.layers:  # a new model's codebooks are all zeros
            layer.codebook.embed.normal_().mul_(latents.std(2).mean())
        model.quantizer.layers[0].codebook.embed.add_(latents.mean(2))
        codes = model.encode(samples, bandwidth=3.0).audio_codes
        audio = model.decode(codes, [None]).audio_values.flatten()
    model.save_pretrained(site.root / "weights")
    site.write(MANIFEST, [{"audio": "a.wav", "text": "x"}])
    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "encodec"\ncodec_path = "weights"')
    release = site.build()
    assert len(codes.unique()) > 20 and torch.equal(codes_of(release)[0], codes[0, 0])
    assert np.allclose(decode_speech(release, SpeechDataset(release)[0]["input_ids"]).audio, audio, atol=1e-5)

    site.recipe(f'{ONE_DOMAIN}[speech]\ncodec = "mimi"\ncodec_path = "weights"')
    with pytest.raises(MoleculeError, match="model_type is 'encodec', and only 'mimi'"):
        site.build()
    site.append("molecule.toml", "\ncodebooks = 33")
    with pytest.raises(MoleculeError, match="mimi has 32"):
        site.build()
