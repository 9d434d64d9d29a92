"""The one path from an audio file to 16 kHz mono samples, shared by every codec and by inference."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from molecule_assets.records import Clip
from molecule_assets.sources.shapes.values import Unusable

SAMPLE_RATE = 16_000
LEAST_SAMPLES = 400  # one frame of every codec
RESAMPLER = "soxr VHQ"
SILENT_SHARE = 0.01
# libsndfile reads what there is of a cut WAV file and only logs the fact. A streamed file states a huge size instead.
CUT_SHORT = re.compile(r"(?m)^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)")
UNKNOWN_SIZE = 0x7FF00000


def clip_seconds(path: Path, clip: Clip, max_seconds: float) -> float:
    """From the header alone. Raises Unusable for a clip that cannot be used."""
    with _opened(path, clip) as file:
        start, end = _frames(file, clip)
        seconds = (end - start) / file.samplerate
    if seconds > max_seconds:
        advice = "Give begin_time and end_time, or raise speech.max_seconds"
        raise Unusable(
            "audio_too_long", f"{clip.file} lasts {seconds:.1f} s, over the limit of {max_seconds:g}. {advice}"
        )
    return seconds


def load_clip(path: Path, clip: Clip) -> np.ndarray:
    """Of several channels the first is taken, as the neural codecs' makers do, unless it is silent."""
    with _opened(path, clip) as file:
        start, end = _frames(file, clip)
        if start:
            file.seek(start)
        samples, rate = file.read(end - start, "float32", always_2d=True), file.samplerate
    if (
        len(samples) < end - start - rate // 10 or len(samples) * SAMPLE_RATE < LEAST_SAMPLES * rate
    ):  # MP3 lengths are estimates
        raise Unusable("audio_corrupt", f"{clip.file} is cut short")
    if not np.isfinite(peaks := np.abs(samples).max(axis=0)).all():
        raise Unusable("audio_corrupt", f"{clip.file} holds samples that are not numbers")
    mono = np.ascontiguousarray(samples[:, 0 if peaks[0] >= SILENT_SHARE * peaks.max() else peaks.argmax()])
    return mono if rate == SAMPLE_RATE else soxr.resample(mono, rate, SAMPLE_RATE, "VHQ")


@contextmanager
def _opened(path: Path, clip: Clip) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise Unusable("audio_missing", f"{clip.file} does not exist. Paths start from the manifest's folder")
    if not path.stat().st_size:
        raise Unusable("audio_empty", f"{clip.file} is empty")
    try:
        with soundfile.SoundFile(path) as file:
            if not file.frames:
                raise Unusable("audio_empty", f"{clip.file} holds no samples")
            sizes = CUT_SHORT.search(file.extra_info)
            if file.frames >= 1 << 62 or (sizes and int(sizes[2]) + 1 < int(sizes[1]) < UNKNOWN_SIZE):
                raise Unusable("audio_corrupt", f"{clip.file} is cut short")
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        cause = getattr(error, "error_string", "no header").rstrip(".")
        raise Unusable("audio_corrupt", f"{clip.file} cannot be decoded ({cause}). Use WAV, FLAC, Ogg or MP3") from None


def _frames(file: soundfile.SoundFile, clip: Clip) -> tuple[int, int]:
    rate = file.samplerate
    start, end = round((clip.begin or 0) * rate), file.frames if clip.end is None else round(clip.end * rate)
    if start >= min(end, file.frames) or end > file.frames + rate // 100:  # times are often rounded to hundredths
        where = f"{start / rate:g} s to {end / rate:g} s"
        raise Unusable("bad_segment", f"{where} is not within {clip.file}, which lasts {file.frames / rate:g} s")
    end = min(end, file.frames)
    if (end - start) * SAMPLE_RATE < LEAST_SAMPLES * rate:
        raise Unusable("audio_too_short", f"{clip.file} gives less than {LEAST_SAMPLES * 1000 // SAMPLE_RATE} ms")
    return start, end
