"""The codec of GPA: GLM-4-Voice's codes as the coarse stream, and BiCodec's semantic and global ones."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from molecule_assets.speech.neural.checkpoint import Config, Tensors
from molecule_assets.speech.neural.semantic import SemanticEncoder
from molecule_assets.speech.neural.speaker import SpeakerEncoder
from molecule_assets.speech.neural.whisper import GlmTokenizer


class GlmBiCodec:
    def __init__(self, files: Mapping[str, Path]) -> None:
        config, audio = Config(files["bicodec_config"]), Config(files["audio_config"])
        self._tensors, self._normalises = Tensors(files["bicodec"]), audio["volume_normalize"]
        self._glm = GlmTokenizer(files)
        self._semantic, self._speaker = (
            SemanticEncoder(config, self._tensors, files),
            SpeakerEncoder(config, audio, self._tensors),
        )
        self.sizes = {"coarse": self._glm.size, "global": self._speaker.size, "semantic": self._semantic.size}

    def encode(self, samples: np.ndarray, streams: list[str]) -> dict[str, np.ndarray]:
        codes = {"coarse": self._glm(samples)} if "coarse" in streams else {}
        levelled = normalise_volume(samples) if self._normalises else samples
        with self._tensors.running():
            codes |= {
                stream: run(levelled)
                for stream, run in (("semantic", self._semantic), ("global", self._speaker))
                if stream in streams
            }
        return {stream: own.cpu().numpy() for stream, own in codes.items()}


def normalise_volume(samples: np.ndarray) -> np.ndarray:
    """BiCodec's rule. Loudness is judged before the first step, so a quiet clip is amplified twice, by design."""
    samples = samples.astype(np.float64)
    levels = np.sort(np.abs(samples))
    if levels[-1] < 0.1:
        samples *= 0.1 / max(levels[-1], 0.001)
    audible = levels[levels > 0.01]
    if len(audible) > 10:
        samples *= np.clip(0.2 / audible[int(0.9 * len(audible)) : int(0.99 * len(audible))].mean(), 0.1, 10)
        samples /= max(1, np.abs(samples).max())
    return samples
