"""How loud a clip is. It is measured where audio is decoded, which needs no torch and keeps no GPU waiting."""

from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    gain: float  # what BiCodec's volume normalisation multiplies the clip by
    mean: float
    variance: float


class Sound(NamedTuple):
    """A clip that is ready for a codec."""

    samples: np.ndarray
    streams: list[str]
    level: Level | None = None  # only for a codec that needs it


def measure_level(samples: np.ndarray) -> Level:
    exact = samples.astype(np.float64)
    return Level(volume_gain(samples), float(exact.mean()), float(exact.var()))


def volume_gain(samples: np.ndarray) -> float:
    """The factor by which BiCodec normalises a clip's volume.

    As in BiCodec, loudness is measured before a quiet clip is first amplified, so such a clip is amplified twice.
    """
    levels = np.sort(np.abs(samples)).astype(np.float64)
    peak = levels[-1]
    gain = 0.1 / max(peak, 0.001) if peak < 0.1 else 1.0
    audible = levels[levels > 0.01]
    if len(audible) > 10:
        gain *= np.clip(0.2 / audible[int(0.9 * len(audible)) : int(0.99 * len(audible))].mean(), 0.1, 10)
        gain /= max(1, gain * peak)
    return float(gain)
