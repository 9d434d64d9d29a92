"""The first release stored each stream of each clip as an object. Those are packed, and not encoded again."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from molecule_assets.engine.runner import Runner
from molecule_assets.errors import MissingExtra
from molecule_assets.records import Clip, Drop
from molecule_assets.sources.shapes.values import Unusable
from molecule_assets.speech.audio import audio_bytes
from molecule_assets.speech.decoders import open_recording
from molecule_assets.stages.speech.encoding import WantedFile, require_as_read
from molecule_assets.stages.speech.packs import Codes, Family, entry_name, write_pack
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

SAME_SAMPLES = ("soxr VHQ", "libsndfile, or else PyAV")  # the resampler and decoder that agree with that release's
FILES_A_PACK = 1024


class ClipCodes(msgspec.Struct, frozen=True):
    codes: list[int]
    drop: Drop | None = None


def carry_over(runner: Runner, store: Store, family: Family, files: Sequence[WantedFile]) -> bool:
    """Returns whether there was anything to look at."""
    if (family.resampler, family.decoder) != SAME_SAMPLES:
        return False
    keys = set(store.all_keys())
    known = [
        file
        for file in files
        if any(old_key(family, clip, stream) in keys for clip, streams in file.clips for stream in streams)
    ]
    starts = range(0, len(known), FILES_A_PACK)
    runner.call("Packing speech codes", [partial(_pack, store, family, known[at : at + FILES_A_PACK]) for at in starts])
    return bool(known)


def old_key(family: Family, clip: Clip, stream: str) -> str:
    return key_of("clip codes 1", family.codec.key, clip.identity, stream)


def _pack(store: Store, family: Family, files: Sequence[WantedFile]) -> None:
    entries: dict[str, Codes] = {}
    for file in filter(_was_read_whole, files):
        for clip, streams in file.clips:
            for stream in streams:
                old = store.find(old_key(family, clip, stream), ClipCodes)
                if old and not old.drop:  # what was dropped then may be readable now
                    entries[entry_name(clip, stream)] = np.array(old.codes)
    if entries:
        write_pack(store, family, entries)


def _was_read_whole(wanted: WantedFile) -> bool:
    """That release gave each file to libsndfile as it was, and did not notice when it stopped early."""
    file, clip = wanted.file, wanted.clips[0].clip
    require_as_read(file, clip)
    try:
        with open_recording(audio_bytes(file.path, clip), clip.file) as recording:
            file.require_unchanged()
            return recording.is_plain
    except (Unusable, MissingExtra):
        return False
