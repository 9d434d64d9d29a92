"""Codes fitted to the corpus: k-means over any frame features, and quantiles of the voice's cepstrum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from molecule_assets.speech.mfcc import VOICE_COEFFICIENTS, voice_features

ITERATIONS, COARSE_RUN, VOICE_LEVELS = 20, 4, 8
BLOCK_FRAMES = 8192

Features = Callable[[np.ndarray], np.ndarray]  # from samples to 50 frames a second
Codebook = dict[str, np.ndarray]


def fit_codebook(clips: Iterable[np.ndarray], features: Features, units: int) -> Codebook:
    """Empty if there are no clips."""
    measured = [(features(samples), voice_features(samples)) for samples in clips]
    if not measured:
        return {}
    frames = np.concatenate([own for own, _ in measured])
    mean, deviation = frames.mean(axis=0), frames.std(axis=0) + np.float32(1e-5)
    pooled = np.concatenate([_pooled(own) for own, _ in measured])
    return {
        "mean": mean,
        "deviation": deviation,
        "semantic": _k_means((frames - mean) / deviation, units),
        "coarse": _k_means((pooled - mean) / deviation, units),
        "global": np.quantile([voice for _, voice in measured], np.arange(1, VOICE_LEVELS) / VOICE_LEVELS, axis=0),
    }


@dataclass(frozen=True)
class FittedCodec:
    features: Features
    codebook: Codebook

    @property
    def sizes(self) -> dict[str, int]:
        fitted = {stream: len(self.codebook[stream]) for stream in ("coarse", "semantic")}
        return fitted | {"global": VOICE_COEFFICIENTS * VOICE_LEVELS}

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
    starts = np.arange(0, len(frames), COARSE_RUN)
    return np.add.reduceat(frames, starts) / np.diff(starts, append=len(frames)).astype(frames.dtype)[:, None]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    half_norms = (centres**2).sum(axis=1) / 2
    blocks = range(0, len(points), BLOCK_FRAMES)
    return np.concatenate([(points[at : at + BLOCK_FRAMES] @ centres.T - half_norms).argmax(axis=1) for at in blocks])


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """With fewer points than `count`, the spare centres repeat others and are never chosen."""
    centres = points[np.resize(np.random.RandomState(0).permutation(len(points)), count)]
    for _ in range(ITERATIONS):
        owners = _nearest(points, centres)
        order = np.argsort(owners, kind="stable")
        used, starts, sizes = np.unique(owners[order], return_index=True, return_counts=True)
        centres[used] = np.add.reduceat(points[order], starts) / sizes[:, None]
    return centres
