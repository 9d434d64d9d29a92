"""A codec as a model for the engine: recordings are decoded into scratch files, and encoded from there.

An item is one stream of one clip.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.core.errors import changed_meanwhile
from molecule_assets.core.records import Clip, Drop
from molecule_assets.engine.inputs import Stored, UserFile, Versioned
from molecule_assets.engine.models.result_cache import ITEM_NAME, read_items, write_pack
from molecule_assets.engine.models.running import Model, Schedule
from molecule_assets.speech.audio import load_clips
from molecule_assets.speech.codecs import CodecPlan, CodecSource, codec_kind, load_codec
from molecule_assets.speech.levels import Level, Sound, measure_level
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

ACTIVITY = "Encoding audio"
ROUND_SECONDS = 4 * 3600  # of audio: 0.9 GB of scratch
GPU_ROUND_SECONDS = 2 * 3600  # for each GPU: enough that few batches are left part full
CPU_ROUND_SECONDS = 1200  # for each copy of the model: little enough that the progress line moves
LEAST_CALL_SECONDS = 60
SHORT_OF_MEMORY = (
    "The GPU ran short of memory, so some clips were encoded in smaller batches. "
    "A few of their codes, near ties, may differ from those of a build with enough memory."
)

StoredCodes = np.ndarray | Drop  # a drop's detail lacks the file's name, since copies of a file share one item


class CodecCacheKey(Versioned, frozen=True):
    """All that a clip's codes depend on, apart from the clip."""

    step, version = "clip codes", 3
    codec: Stored  # whose key covers the precision
    resampler: str
    decoder: str


class WantedClip(NamedTuple):
    clip: Clip
    streams: list[str]


class WantedFile(NamedTuple):
    """The clips of one recording, which is decoded once for all of them."""

    file: UserFile
    clips: list[WantedClip]

    @property
    def size(self) -> float:
        return sum(wanted.clip.seconds for wanted in self.clips)

    @property
    def item_count(self) -> int:
        return len(self.clips)


class DecodedClip(NamedTuple):
    """Where a clip's samples wait in a scratch file."""

    names: dict[str, bytes]  # of the item that each wanted stream is
    path: str
    start: int
    samples: int
    level: Level | None
    size: float  # in seconds
    item_count: int = 1


@dataclass(frozen=True)
class CodecModel(Model[WantedFile, DecodedClip]):
    activity = ACTIVITY
    key: CodecCacheKey
    plan: CodecPlan
    sample_rate: int

    @property
    def cache_key(self) -> CodecCacheKey:
        return self.key

    @property
    def sources(self) -> CodecSource:
        return self.plan.source

    def prepare(self, store: Store, work: Sequence[WantedFile], scratch: Path) -> list[DecodedClip]:
        """Decode the clips. One that cannot be decoded has its drop stored as its result."""
        decoded = []
        drops: dict[bytes, bytes] = {}
        start = 0  # in the scratch file, in samples
        is_levelled = codec_kind(self.plan.source.name).needs_levels
        with scratch.open("wb") as samples_file:
            for file, wanted in work:
                _require_as_read(file, wanted[0].clip)
                for number, samples in load_clips(file.path, [clip for clip, _ in wanted], self.sample_rate):
                    clip, streams = wanted[number]
                    names = {stream: item_name(clip, stream) for stream in streams}
                    if isinstance(samples, Drop):
                        drop = Drop(samples.reason, samples.detail.removeprefix(clip.file))
                        drops |= dict.fromkeys(names.values(), _pack(drop))
                        continue
                    level = measure_level(samples) if is_levelled else None
                    decoded.append(DecodedClip(names, str(scratch), start, len(samples), level, clip.seconds))
                    samples_file.write(samples.data)
                    start += len(samples)
                file.require_unchanged()
        if drops:
            write_pack(store, self.key, drops)
        return decoded

    def compute(self, store: Store, prepared: Sequence[DecodedClip]) -> Iterator[tuple[bytes, bytes]]:
        mapped = cache(lambda path: np.asarray(np.memmap(path, np.float32, "r")))
        sounds = [
            Sound(mapped(clip.path)[clip.start : clip.start + clip.samples], list(clip.names), clip.level)
            for clip in prepared
        ]
        for number, stream, codes in load_codec(self.plan).encode_many(sounds):
            yield prepared[number].names[stream], _pack(codes)

    def warnings(self) -> list[str]:
        return [SHORT_OF_MEMORY] if load_codec(self.plan).ran_short_of_memory else []


def codec_schedule(copies: int | None, *, is_neural: bool, has_gpus: bool) -> Schedule:
    for_each_copy = GPU_ROUND_SECONDS if has_gpus else CPU_ROUND_SECONDS
    round_seconds = copies * for_each_copy if copies else ROUND_SECONDS
    return Schedule(copies, round_seconds, LEAST_CALL_SECONDS, claims_gpus=is_neural, sorts_by_size=has_gpus)


def item_name(clip: Clip, stream: str) -> bytes:
    return bytes.fromhex(key_of(clip.identity, stream))


def read_codes(store: Store, packs: Iterable[Stored], names: Sequence[bytes]) -> dict[bytes, StoredCodes]:
    """The codes of those of these items that the packs have."""
    results = read_items(store, packs, np.array(names, ITEM_NAME))
    return {name: _unpack(result) for name, result in zip(names, results, strict=True) if result is not None}


class _Codes(msgspec.Struct, frozen=True, array_like=True):
    dtype: str
    data: bytes
    drop: Drop | None = None


def _pack(codes: StoredCodes) -> bytes:
    if isinstance(codes, Drop):
        return msgspec.msgpack.encode(_Codes("", b"", codes))
    dtype = "<u2" if codes.max(initial=0) < 1 << 16 else "<u4"
    return msgspec.msgpack.encode(_Codes(dtype, codes.astype(dtype).tobytes()))


def _unpack(result: bytes) -> StoredCodes:
    codes = msgspec.msgpack.decode(result, type=_Codes)
    return codes.drop or np.frombuffer(codes.data, codes.dtype)


def _require_as_read(file: UserFile, clip: Clip) -> None:
    """Raise if a file has changed since it was read. Audio that another file holds is checked as it is decoded."""
    if file.digest != clip.digest and not clip.place:
        raise changed_meanwhile(clip.file)
