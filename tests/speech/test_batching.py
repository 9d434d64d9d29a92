"""Padded batches, as a GPU runs them. Without one they run on the CPU, which otherwise takes one clip at a time."""

import json
import random
from functools import partial

import numpy as np
import pytest
import soundfile
import torch

from molecule_assets import MoleculeError
from molecule_assets.speech.codecs import checkpoints_of
from molecule_assets.speech.levels import Sound
from molecule_assets.speech.neural.batching import CPU_SHAPES, GPU_SHAPES, Shapes
from molecule_assets.speech.neural.glm_bicodec import GlmBiCodec
from molecule_assets.speech.neural.semantic import SemanticEncoder
from tests.speech.clips import tone
from tests.support import shared

STREAMS = {"coarse": "glm_semantic", "semantic": "bicodec_semantic", "global": "bicodec_global"}
SMALL = Shapes(GPU_SHAPES.class_samples, 16 * 16000)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def golden_codec(shapes, precision="float32"):
    locations = {"glm_path": "glm-4-voice-tokenizer", "bicodec_path": "Spark-TTS-0.5B"}
    return GlmBiCodec(checkpoints_of(shared("speech/golden"), "glm-bicodec", locations), precision, shapes)


@pytest.fixture
def golden():
    """Each clip's samples, and the published code's codes for it."""
    folder = shared("speech/golden")
    return [
        (soundfile.read(folder / "wav" / name, dtype="float32")[0], {ours: clip[key] for ours, key in STREAMS.items()})
        for name, clip in json.loads((folder / "expected.json").read_text()).items()
    ]


def encode(codec, clips):
    codes = [{} for _ in clips]
    for number, stream, own in codec.encode_many([Sound(samples, list(STREAMS)) for samples in clips]):
        assert stream not in codes[number]
        codes[number][stream] = own.tolist()
    return codes


@pytest.mark.parametrize(
    ("shapes", "seed"),
    [
        (SMALL, 0),
        (SMALL, 1),
        (Shapes(120_000, 16 * 16000), 2),  # up to four fifths of a row is padding
        *(pytest.param(GPU_SHAPES, seed, marks=needs_gpu) for seed in range(6)),
    ],
)
def test_every_golden_code_matches_in_any_order_and_company(golden, shapes, seed):
    rng = random.Random(seed)
    sizes = [len(samples) + rng.randint(-5000, 2000) for samples, _ in golden[:2] for _ in range(2 * seed**2)][:150]
    others = [(np.float32(rng.uniform(0.01, 2) * tone(size / 16000, rng.uniform(80, 900))), None) for size in sizes]
    rng.shuffle(clips := golden + others)
    given = encode(golden_codec(shapes), [samples for samples, _ in clips])
    pairs = [(codes, expected) for codes, (_, expected) in zip(given, clips, strict=True) if expected]
    assert [codes for codes, _ in pairs] == [expected for _, expected in pairs]
    assert sum(len(own) for codes, _ in pairs for own in codes.values()) == 2874


def test_clips_at_the_edges_of_a_code_and_of_a_class_get_the_codes_they_get_alone(golden):
    speech = max((samples for samples, _ in golden), key=len)[8000:]
    clips = [speech[:size] for size in (400, 719, 720, 1280, 1281, 8960, 10_239, 10_240, 10_241)]
    assert encode(golden_codec(SMALL), clips) == encode(golden_codec(CPU_SHAPES), clips)


def limit_rows(monkeypatch, most):
    """Returns the shapes of the batches that fitted."""
    original, shapes = SemanticEncoder.__call__, []

    def limited(self, rows, lengths):
        if len(rows) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        shapes.append(tuple(rows.shape))
        return original(self, rows, lengths)

    monkeypatch.setattr(SemanticEncoder, "__call__", limited)
    return shapes


def test_every_batch_of_a_class_has_one_shape(monkeypatch):
    shapes, codec = limit_rows(monkeypatch, 99), golden_codec(Shapes(10_240, 4 * 20_480))
    encode(codec, [np.float32(tone(seconds)) for seconds in (0.7, 1.2, 0.8, 0.9, 1.0)])
    assert (shapes, codec.ran_short_of_memory) == ([(4, 20_480)] * 2, False)


def test_a_batch_that_does_not_fit_is_halved_and_a_clip_that_does_not_is_an_error(golden, monkeypatch):
    short = [pair for pair in golden if len(pair[0]) < 40_000] * 2
    shapes, codec = limit_rows(monkeypatch, 2), golden_codec(SMALL)
    assert encode(codec, [samples for samples, _ in short]) == [expected for _, expected in short]
    assert (shapes, codec.ran_short_of_memory) == ([(2, 30_720)] * 2, True)
    limit_rows(monkeypatch, 0)
    with pytest.raises(MoleculeError, match=r"out of memory on a single clip of 2 s.*speech\.max_seconds"):
        encode(codec, [short[0][0]])


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_the_precision_holds_only_while_encoding(monkeypatch, request, precision):
    original, seen, is_fast = SemanticEncoder.__call__, set(), precision == "tf32"
    backends = torch.backends.cuda.matmul, torch.backends.cudnn
    for backend in backends:
        request.addfinalizer(partial(setattr, backend, "allow_tf32", backend.allow_tf32))
        backend.allow_tf32 = not is_fast

    def watched(*arguments):
        seen.update(backend.allow_tf32 for backend in backends)
        return original(*arguments)

    monkeypatch.setattr(SemanticEncoder, "__call__", watched)
    golden_codec(CPU_SHAPES, precision).encode(np.float32(tone(0.2)), ["semantic"])
    assert (seen, {backend.allow_tf32 for backend in backends}) == ({is_fast}, {not is_fast})
