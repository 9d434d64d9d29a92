"""Codes fitted to the corpus: k-means over any frame features, and quantiles of the voice's cepstrum."""

from collections.abc import Callable, Iterable

import numpy as np

from molecule_assets.speech.codec import Codec
from molecule_assets.speech.mfcc import VOICE_COEFFICIENTS, voice_features

ITERATIONS, COARSE_RUN, VOICE_LEVELS = 20, 4, 8
BLOCK_FRAMES = 8192

Features = Callable[[np.ndarray], np.ndarray]  # from samples to 50 frames a second
Codebook = dict[str, np.ndarray]


def fit_codebook(clips: Iterable[np.ndarray], features: Features, units: int) -> Codebook:
    """The features' mean and deviation, `units` centres for each content stream, and the voice's quantiles.

    Empty if there are no clips.
    """
    contents, voices = [], []
    for samples in clips:
        contents.append(features(samples))
        voices.append(voice_features(samples))
    if not contents:
        return {}
    frames = np.concatenate(contents)
    mean = frames.mean(axis=0)
    deviation = frames.std(axis=0) + np.float32(1e-5)
    pooled = np.concatenate([_pooled(content) for content in contents])
    return {
        "mean": mean,
        "deviation": deviation,
        "semantic": _k_means((frames - mean) / deviation, units),
        "coarse": _k_means((pooled - mean) / deviation, units),
        "global": np.quantile(voices, np.arange(1, VOICE_LEVELS) / VOICE_LEVELS, axis=0),
    }


class FittedCodec(Codec):
    frame_rate = 50.0

    def __init__(self, features: Features, codebook: Codebook) -> None:
        self.features, self.codebook = features, codebook
        voices = VOICE_COEFFICIENTS * VOICE_LEVELS
        self.sizes = {"coarse": len(codebook["coarse"]), "global": voices, "semantic": len(codebook["semantic"])}

    def encode(self, samples: np.ndarray, streams: list[str]) -> dict[str, np.ndarray]:
        book, codes = self.codebook, {}
        if "global" in streams:
            levels = (voice_features(samples) > book["global"]).sum(axis=0)
            codes["global"] = VOICE_LEVELS * np.arange(VOICE_COEFFICIENTS) + levels
        if set(streams) - {"global"}:
            frames = (self.features(samples) - book["mean"]) / book["deviation"]
            codes |= {
                "semantic": _nearest(frames, book["semantic"]),
                "coarse": _nearest(_pooled(frames), book["coarse"]),
            }
        return codes


def _pooled(frames: np.ndarray) -> np.ndarray:
    """The mean of each run of COARSE_RUN frames. The last run may be shorter."""
    starts = np.arange(0, len(frames), COARSE_RUN)
    sizes = np.diff(starts, append=len(frames)).astype(frames.dtype)
    return np.add.reduceat(frames, starts) / sizes[:, None]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The index of each point's nearest centre."""
    half_norms = (centres**2).sum(axis=1) / 2
    blocks = (points[start : start + BLOCK_FRAMES] for start in range(0, len(points), BLOCK_FRAMES))
    return np.concatenate([(block @ centres.T - half_norms).argmax(axis=1) for block in blocks])


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """`count` centres, from a fixed seed. With too few points, the spare centres repeat others and go unused."""
    centres = points[np.resize(np.random.RandomState(0).permutation(len(points)), count)]
    for _ in range(ITERATIONS):
        clusters = _nearest(points, centres)
        order = np.argsort(clusters, kind="stable")
        used, starts, sizes = np.unique(clusters[order], return_index=True, return_counts=True)
        centres[used] = np.add.reduceat(points[order], starts) / sizes[:, None]
    return centres
