"""The work of `speech_codes`: decode recordings into scratch files, and encode those into packs.

It goes in rounds. While the workers that hold the model encode one round, the others decode the next.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Clip, Drop
from molecule_assets.engine.inputs import UserFile, inputs_in
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.workers import Call, PinnedCall
from molecule_assets.speech.audio import SAMPLE_RATE, load_clips
from molecule_assets.speech.codecs import CodecPlan, codec_kind, encode_sounds, ran_short_of_memory, take_seat
from molecule_assets.speech.levels import Level, Sound, measure_level
from molecule_assets.speech.stages.packs import CodecCacheKey, StoredCodes, entry_name, write_pack
from molecule_assets.store.objects import Store

T = TypeVar("T")
ACTIVITY = "Encoding audio"
PACK_SECONDS = 60  # of work, which is the most that a killed build loses of each worker's
ROUND_SECONDS = 4 * 3600  # of audio: 0.9 GB of scratch
GPU_ROUND_SECONDS = 2 * 3600  # for each GPU: enough that few batches are left part full
CPU_ROUND_SECONDS = 1200  # for each copy of the model: little enough that the progress line moves
CALLS_A_ROUND, LEAST_CALL_SECONDS = 32, 60


class WantedClip(NamedTuple):
    clip: Clip
    streams: list[str]


class WantedFile(NamedTuple):
    """The clips of one recording, which is decoded once for all of them."""

    file: UserFile
    clips: list[WantedClip]

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for clip, _ in self.clips)


class Decoded(NamedTuple):
    """Where a clip's samples wait in a scratch file."""

    entries: dict[str, str]  # the name of each wanted stream's entry
    path: str
    start: int
    samples: int
    level: Level | None


class Seats(NamedTuple):
    copies: int | None  # how many workers hold the model. None lets every worker
    are_gpus: bool = False

    @property
    def round_seconds(self) -> int:
        if self.copies is None:
            return ROUND_SECONDS
        return self.copies * (GPU_ROUND_SECONDS if self.are_gpus else CPU_ROUND_SECONDS)


@dataclass(frozen=True)
class Encoding:
    store: Store
    family: CodecCacheKey
    plan: CodecPlan

    def run(self, runner: Runner, files: Sequence[WantedFile], seats: Seats) -> bool:
        """Returns whether a GPU ran short of memory, and so encoded some clips in smaller batches."""
        rounds = list(_runs(files, lambda file: file.seconds, seats.round_seconds))
        total, done, ran_short = sum(len(file.clips) for file in files), 0, False
        decoded: list[Decoded] = []
        with ExitStack() as outer:
            earlier = outer.enter_context(ExitStack())
            for own in [*rounds, []]:
                scratch = outer.enter_context(ExitStack())
                folder = scratch.enter_context(self.store.draft()).path
                encoding, decoding = self._encoding_calls(decoded, seats), self._decoding_calls(own, folder)
                runner.progress(ACTIVITY, done, total)
                results: list[Any] = runner.call_quietly([*encoding, *decoding])
                ran_short |= any(results[: len(encoding)])
                done += len(decoded)
                decoded = [one for part in results[len(encoding) :] for one in part]
                earlier.close()
                earlier = scratch
        runner.progress(ACTIVITY, total, total)
        return ran_short

    def _decoding_calls(self, files: Sequence[WantedFile], folder: Path) -> list[Call]:
        shares = _shares(files, lambda file: file.seconds, CALLS_A_ROUND, LEAST_CALL_SECONDS)
        return [partial(self._decode, share, folder / str(number)) for number, share in enumerate(shares)]

    def _encoding_calls(self, decoded: list[Decoded], seats: Seats) -> list[Call]:
        if seats.are_gpus:  # each gets clips of few lengths, and so fuller batches
            decoded = sorted(decoded, key=lambda one: one.samples)
        count, least = (seats.copies, 0) if seats.copies else (CALLS_A_ROUND, LEAST_CALL_SECONDS)
        shares = enumerate(_shares(decoded, lambda one: one.samples / SAMPLE_RATE, count, least))
        calls = {seat: partial(self._encode, share, seat) for seat, share in shares}
        return [PinnedCall(seat, call) if seats.copies else call for seat, call in calls.items()]

    def _decode(self, files: Sequence[WantedFile], path: Path) -> list[Decoded]:
        """The scratch file lies in a draft that is never committed, so it needs no sync."""
        decoded, drops, start = [], dict[str, StoredCodes](), 0
        is_levelled = codec_kind(self.plan.source.name).takes_batches
        with path.open("wb") as scratch:
            for file, wanted in files:
                require_as_read(file, wanted[0].clip)
                for number, samples in load_clips(file.path, [clip for clip, _ in wanted]):
                    clip, streams = wanted[number]
                    entries = {stream: entry_name(clip, stream) for stream in streams}
                    if isinstance(samples, Drop):
                        drop = Drop(samples.reason, samples.detail.removeprefix(clip.file))
                        drops |= dict.fromkeys(entries.values(), drop)
                        continue
                    level = measure_level(samples) if is_levelled else None
                    decoded.append(Decoded(entries, str(path), start, len(samples), level))
                    scratch.write(samples.data)
                    start += len(samples)
                file.require_unchanged()
        if drops:
            write_pack(self.store, self.family, drops)
        return decoded

    def _encode(self, decoded: Sequence[Decoded], seat: int) -> bool:
        take_seat(self.plan.source.name, seat)
        mapped = cache(lambda path: np.asarray(np.memmap(path, np.float32, "r")))
        sounds = [
            Sound(mapped(one.path)[one.start : one.start + one.samples], list(one.entries), one.level)
            for one in decoded
        ]
        entries: dict[str, StoredCodes] = {}
        started = time.monotonic()
        try:
            for number, codes in encode_sounds(self.plan, sounds):
                entries |= {decoded[number].entries[stream]: own for stream, own in codes.items()}
                if time.monotonic() - started > PACK_SECONDS:
                    self._store(entries)
                    entries, started = {}, time.monotonic()
        except MoleculeError:
            self._store(entries)
            raise
        self._store(entries)
        return ran_short_of_memory(self.plan)

    def _store(self, entries: dict[str, StoredCodes]) -> None:
        for one in inputs_in(self.plan.source):
            one.require_unchanged()
        if entries:
            write_pack(self.store, self.family, entries)


def require_as_read(file: UserFile, clip: Clip) -> None:
    """Audio that another file holds is compared with its digest as it is read."""
    if file.digest != clip.digest and not clip.place:
        raise MoleculeError(f"{clip.file}: changed while the build was running. Build again.")


def _runs(items: Sequence[T], seconds: Callable[[T], float], size: float) -> Iterator[list[T]]:
    """Consecutive items, in runs that last at least `size`, but for the last."""
    run, filled = [], 0.0
    for item in items:
        run.append(item)
        if (filled := filled + seconds(item)) >= size:
            yield run
            run, filled = [], 0.0
    if run:
        yield run


def _shares(items: Sequence[T], seconds: Callable[[T], float], count: int, least: float) -> Iterator[list[T]]:
    """At most `count` runs of about equal length."""
    return _runs(items, seconds, max(least, sum(map(seconds, items)) / count + 1e-6))
