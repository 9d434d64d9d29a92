"""The codec of GPA: GLM-4-Voice's codes as the coarse stream, and BiCodec's semantic and global ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from molecule_assets.speech.codec import Codec
from molecule_assets.speech.levels import Sound, measure_level
from molecule_assets.speech.neural.batching import CPU_SHAPES, GPU_SHAPES, Batcher, Shapes
from molecule_assets.speech.neural.checkpoint import CheckpointConfig, CheckpointTensors
from molecule_assets.speech.neural.semantic import SemanticEncoder
from molecule_assets.speech.neural.speaker import SpeakerEncoder
from molecule_assets.speech.neural.wav2vec2 import Wav2Vec2
from molecule_assets.speech.neural.whisper import WINDOW_SAMPLES, GlmTokenizer


class GlmBiCodec(Codec):
    frame_rate = 50.0

    def __init__(self, files: Mapping[str, Path], precision: str = "float32", shapes: Shapes | None = None) -> None:
        config = CheckpointConfig(files["bicodec_config"])
        audio = CheckpointConfig(files["audio_config"])
        tensors = CheckpointTensors(files["bicodec"], precision=precision)
        self._normalises = audio["volume_normalize"]
        glm = GlmTokenizer(files, precision)
        wav2vec2 = Wav2Vec2(
            CheckpointConfig(files["wav2vec2_config"]), CheckpointTensors(files["wav2vec2"], "wav2vec2.")
        )
        semantic = SemanticEncoder(config, tensors, wav2vec2)
        speaker = SpeakerEncoder(config, audio, tensors)
        shapes = shapes or (CPU_SHAPES if tensors.device.type == "cpu" else GPU_SHAPES)
        self._batchers = {
            "coarse": Batcher(glm, shapes),
            "semantic": Batcher(semantic, shapes),
            "global": Batcher(speaker, shapes),
        }
        self.sizes = {"coarse": glm.size, "global": speaker.size, "semantic": semantic.size}

    @property
    def ran_short_of_memory(self) -> bool:
        return any(batcher.ran_short_of_memory for batcher in self._batchers.values())

    def encode(self, samples: np.ndarray, streams: list[str]) -> dict[str, np.ndarray]:
        return {stream: codes for _, stream, codes in self.encode_many([Sound(samples, streams)])}

    def encode_many(self, sounds: Sequence[Sound]) -> Iterator[tuple[int, str, np.ndarray]]:
        """A sound's number, one of its streams and that stream's codes, as each is finished."""
        sounds = [self._levelled(sound) for sound in sounds]
        for stream, batcher in self._batchers.items():
            numbers = [number for number, sound in enumerate(sounds) if stream in sound.streams]
            encode = self._by_windows if stream == "coarse" else batcher.encode
            for place, codes in encode([sounds[number] for number in numbers]):
                yield numbers[place], stream, codes

    def _levelled(self, sound: Sound) -> Sound:
        level = sound.level or measure_level(sound.samples)
        return sound._replace(level=level if self._normalises else level._replace(gain=1.0))

    def _by_windows(self, sounds: Sequence[Sound]) -> Iterator[tuple[int, np.ndarray]]:
        """Each sound's number and coarse codes. GLM encodes each 30 s window alone, and none is left out."""
        starts = [range(0, len(sound.samples), WINDOW_SAMPLES) for sound in sounds]
        places = [(number, start) for number, sound_starts in enumerate(starts) for start in sound_starts]
        windows = [Sound(sounds[number].samples[start : start + WINDOW_SAMPLES], []) for number, start in places]
        finished: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for place, codes in self._batchers["coarse"].encode(windows):
            number, start = places[place]
            finished[number][start] = codes
            if len(finished[number]) == len(starts[number]):
                by_start = finished.pop(number)
                yield number, np.concatenate([by_start[start] for start in starts[number]])
