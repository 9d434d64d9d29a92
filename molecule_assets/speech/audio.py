"""The one path from an audio file to mono samples at a codec's rate, shared by every codec and by inference."""

import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import soxr

from molecule_assets.core.errors import changed_meanwhile
from molecule_assets.core.records import Clip, Drop
from molecule_assets.reading.shapes.values import Unusable
from molecule_assets.reading.speech_corpora.containers import held_bytes
from molecule_assets.speech.decoders import AudioBytes, Recording, cut_short, open_recording
from molecule_assets.store.digests import digest_bytes

SAMPLE_RATE = 16_000  # unless a codec declares another
LEAST_SAMPLES = 400  # at that rate: one frame of the three-stream codecs
# Both are in the key of a clip's codes. Change the name with anything that changes the samples.
RESAMPLER = "soxr VHQ"
DECODER = "libsndfile, or else PyAV"
SILENT_SHARE = 0.01
END_ROUNDING_SECONDS = 0.01  # times are often rounded to hundredths


class AudioLength(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The length of a whole recording, and whether its file is cut short."""

    frames: int
    rate: int
    is_cut: bool = False


def audio_bytes(path: Path, clip: Clip) -> AudioBytes:
    """A clip's audio: its file's path, or its bytes if a tar or a table holds it. Raises Unusable if there is none."""
    if not path.is_file():
        raise Unusable("audio_missing", f"{clip.file} does not exist. Paths start from the manifest's folder")
    if not os.access(path, os.R_OK):
        raise Unusable("audio_corrupt", f"{clip.file} cannot be read. Check its permissions")
    if not path.stat().st_size:
        raise Unusable("audio_empty", f"{clip.file} is empty")
    if not clip.place:
        return path
    held = held_bytes(path, clip.place)
    if clip.digest and digest_bytes(held) != clip.digest:
        raise changed_meanwhile(clip.file)
    if not held:
        raise Unusable("audio_empty", f"{clip.file} holds no bytes for this row")
    return held


def measure(audio: AudioBytes, name: str) -> AudioLength:
    """The true length of the recording that a clip is from. Few kinds of file need decoding for it."""
    with open_recording(audio, name) as recording:
        frames = sum(map(len, recording.blocks())) if recording.frames is None else recording.frames
        if not frames:
            raise Unusable("audio_empty", f"{name} holds no samples")
        return AudioLength(frames, recording.rate, recording.is_cut)


def seconds_within(length: AudioLength, clip: Clip, max_seconds: float) -> float:
    """The clip's duration. Raises Unusable if it lies outside the recording, or is too short or too long."""
    rate, frames = length.rate, length.frames
    start, end = _span(clip, rate, frames)
    is_past_the_end = end > frames + rate * END_ROUNDING_SECONDS + 1
    if length.is_cut and (clip.end is None or is_past_the_end):
        raise cut_short(clip.file)
    if start >= min(end, frames) or is_past_the_end:
        where = f"{start / rate:g} s to {end / rate:g} s"
        raise Unusable("bad_segment", f"{where} is not within {clip.file}, which lasts {frames / rate:g} s")
    end = min(end, frames)
    if (end - start) * SAMPLE_RATE < LEAST_SAMPLES * rate:
        raise Unusable("audio_too_short", f"{clip.file} gives less than {LEAST_SAMPLES * 1000 // SAMPLE_RATE} ms")
    seconds = (end - start) / rate
    if seconds > max_seconds:
        advice = "Give begin_time and end_time, or raise speech.max_seconds"
        raise Unusable(
            "audio_too_long", f"{clip.file} lasts {seconds:.1f} s, over the limit of {max_seconds:g}. {advice}"
        )
    return seconds


def clip_seconds(path: Path, clip: Clip, max_seconds: float) -> float:
    return seconds_within(measure(audio_bytes(path, clip), clip.file), clip, max_seconds)


def load_clip(path: Path, clip: Clip, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """The clip's mono samples. Raises Unusable if they cannot be read."""
    ((_, loaded),) = load_clips(path, [clip], sample_rate)
    if isinstance(loaded, Drop):
        raise Unusable(loaded.reason, loaded.detail)
    return loaded


def load_clips(
    path: Path, clips: Sequence[Clip], sample_rate: int = SAMPLE_RATE
) -> Iterator[tuple[int, np.ndarray | Drop]]:
    """Each clip's number and samples, for clips of one recording that `seconds_within` has passed.

    Compressed audio is decoded once, and always from its start, so a clip's samples do not depend on the other clips.
    """
    waiting = deque(sorted(range(len(clips)), key=lambda number: clips[number].begin or 0))
    while waiting:
        can_seek = False
        try:
            with open_recording(audio_bytes(path, clips[0]), clips[0].file) as recording:
                read = recording.read or _SequentialReader(recording.blocks()).read
                can_seek = recording.read is not None
                frames = recording.frames or sys.maxsize
                while waiting:
                    clip = clips[waiting[0]]
                    start, end = _span(clip, recording.rate, frames)
                    end = min(end, frames)
                    samples = read(start, end)
                    yield waiting.popleft(), _to_mono(samples, end - start, clip, recording, sample_rate)
        except Unusable as unusable:
            # Damage at one place spoils the rest only where the rest is reached by decoding through it.
            for _ in range(1 if can_seek else len(waiting)):
                yield waiting.popleft(), unusable.drop


class _SequentialReader:
    """Reads spans in the order of their starts, and holds only the blocks that a later span may need."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks = blocks
        self._held = deque[np.ndarray]()
        self._start = self._end = 0  # of what is held

    def read(self, start: int, end: int) -> np.ndarray:
        while True:
            while self._held and self._start + len(self._held[0]) <= start:
                self._start += len(self._held.popleft())
            if self._end >= end:
                break
            block = next(self._blocks, None)
            if block is None:
                break
            self._held.append(block)
            self._end += len(block)
        if not self._held:
            return np.empty((0, 1), np.float32)
        return np.concatenate(self._held)[start - self._start : end - self._start]


def _span(clip: Clip, rate: int, frames: int) -> tuple[int, int]:
    start = round((clip.begin or 0) * rate)
    end = frames if clip.end is None else round(clip.end * rate)
    return start, end


def _to_mono(
    samples: np.ndarray, expected: int, clip: Clip, recording: Recording, sample_rate: int
) -> np.ndarray | Drop:
    """One channel at `sample_rate`, or a Drop if the samples are too few or are not numbers.

    The channel is the one that the row names, or else the first, as the neural codecs' makers take it.
    If the first is silent, it is the loudest.
    """
    rate = recording.rate
    has_known_end = recording.frames is not None or clip.end is not None
    is_short = has_known_end and len(samples) < expected - rate // 10  # an MP3's frames hold padding too
    if is_short or len(samples) * SAMPLE_RATE < LEAST_SAMPLES * rate:
        return cut_short(clip.file).drop
    peaks = np.array([np.abs(channel).max() for channel in samples.T])
    if not np.isfinite(peaks).all():
        return Drop("audio_corrupt", f"{clip.file} holds samples that are not numbers")
    if clip.channel is not None and clip.channel >= len(peaks):
        return Drop("bad_segment", f"{clip.file} has no channel {clip.channel}. Channels count from 0")
    channel = clip.channel
    if channel is None:
        channel = 0 if peaks[0] >= SILENT_SHARE * peaks.max() else int(peaks.argmax())
    mono = np.ascontiguousarray(samples[:, channel])
    return mono if rate == sample_rate else soxr.resample(mono, rate, sample_rate, "VHQ")
