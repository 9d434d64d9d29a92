"""`speech_codes`: each clip's codes. Transcripts are not in the key, so editing one encodes no audio."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from molecule_assets.engine.inputs import Hint, Stored, UserFile, Versioned, inputs_in
from molecule_assets.engine.tasks import FanOut, Result
from molecule_assets.errors import MoleculeError
from molecule_assets.records import Clip, Drop
from molecule_assets.sources.shapes.values import Unusable
from molecule_assets.speech.audio import load_clip
from molecule_assets.speech.codecs import CodecPlan, codec_kind, encode_clip
from molecule_assets.speech.layouts import streams_of
from molecule_assets.stages.build import Build
from molecule_assets.stages.speech.codec import codec_plan, current_codec, has_speech
from molecule_assets.stages.speech.manifest import utterances
from molecule_assets.stages.stage import Metadata, Stage
from molecule_assets.stages.verdicts import Merge, kept_records
from molecule_assets.store.objects import Store

CLIPS_A_CALL = 16


class ClipStream(Versioned, frozen=True):
    """The key of one stream of one clip. Each is stored alone, so a killed build keeps every clip it finished."""

    step, version = "clip codes", 1
    codec: str
    clip: tuple[str, float, float | None]  # the audio's digest, and the segment
    stream: str


class ClipCodes(msgspec.Struct, frozen=True):
    codes: list[int]
    drop: Drop | None = None  # its detail lacks the file's name, since copies of a file share this object


class DomainCodes(msgspec.Struct, frozen=True):
    clips: int
    seconds: float
    codes: list[Stored]


class ClipToEncode(NamedTuple):
    clip: Clip
    streams: list[str]
    file: UserFile


@dataclass(frozen=True)
class Means:
    """What encoding takes beyond the store. It is asked for only if some clip is missing."""

    plan: Callable[[], CodecPlan]
    find_file: Callable[[str], UserFile]
    most_workers: int | None


class EncodeAudio(FanOut[DomainCodes, int], frozen=True):
    step, version, activity = "speech codes", 2, "Encoding audio"
    manifest: Stored
    codec: Stored
    means: Hint[Means]

    def split(self, store: Store) -> list[Callable[[], int]]:
        due, means = [], self.means.value
        for clip, streams in self._clips(store):
            if missing := [stream for stream in streams if not store.is_untouched(self._key_of(clip, stream))]:
                due.append(ClipToEncode(clip, missing, means.find_file(clip.file)))
        if not due:
            return []
        # So many calls can occupy only so many workers.
        size = -(-len(due) // means.most_workers) if means.most_workers else CLIPS_A_CALL
        encode = partial(_encode_clips, store, self.codec.key, means.plan())
        return [partial(encode, due[start : start + size]) for start in range(0, len(due), size)]

    def gather(self, store: Store, parts: Sequence[int]) -> DomainCodes:
        clips = self._clips(store)
        codes = [Stored(self._key_of(clip, stream)) for clip, streams in clips for stream in streams]
        return DomainCodes(len(clips), round(sum(clip.seconds for clip, _ in clips), 3), codes)

    def count_made(self, parts: Sequence[int]) -> int:
        return sum(parts)

    def _clips(self, store: Store) -> list[tuple[Clip, list[str]]]:
        """Each distinct clip, and the streams that some row needs of it."""
        wanted: dict[object, tuple[Clip, set[str]]] = {}
        for utterance in utterances(kept_records(store, self.manifest)):
            for role, streams in streams_of(utterance.task).items():
                clip = utterance.clips[role]
                wanted.setdefault(clip.identity, (clip, set()))[1].update(streams)
        return [(clip, sorted(streams)) for clip, streams in wanted.values()]

    def _key_of(self, clip: Clip, stream: str) -> str:
        return ClipStream(self.codec.key, clip.identity, stream).key


@dataclass(frozen=True, kw_only=True)
class CodesStage(Stage[DomainCodes]):
    def applies(self, build: Build, domain: str) -> bool:
        return super().applies(build, domain) and has_speech(build)

    def plan(self, build: Build, domain: str) -> EncodeAudio:
        codec = current_codec(build)
        means = Means(
            partial(codec_plan, build, codec),
            lambda name: build.user_file(build.project.locate(name)),
            build.recipe.speech.workers or codec_kind(codec.name).workers,
        )
        return EncodeAudio(Stored(build.result("speech_manifest", Merge, domain).key), Stored(codec.key), Hint(means))

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[DomainCodes]]:
        """One domain at a time, so that `speech.workers` holds and a clip that two domains share is encoded once."""
        return [build.runner.make_one(self.plan(build, domain)) for domain in domains]

    def describe(self, build: Build, domain: str, result: Result[DomainCodes]) -> Metadata:
        return {"clips": result.summary.clips, "seconds": result.summary.seconds, "clips_encoded": result.parts_made}


def _encode_clips(store: Store, codec: str, plan: CodecPlan, clips: list[ClipToEncode]) -> int:
    for clip, streams, file in clips:
        if file.digest != clip.digest:
            raise MoleculeError(f"{clip.file}: changed while the build was running. Build again.")
        try:
            encoded = encode_clip(plan, load_clip(file.path, clip), streams)
            codes = {stream: ClipCodes(own.tolist()) for stream, own in encoded.items()}
        except Unusable as unusable:
            drop = Drop(unusable.drop.reason, unusable.drop.detail.removeprefix(clip.file))
            codes = dict.fromkeys(streams, ClipCodes([], drop))
        for one in inputs_in([file, plan.source]):
            one.require_unchanged()
        for stream, own in codes.items():
            with store.draft() as draft:
                name = ClipStream(codec, clip.identity, stream)
                store.commit(draft, name.key, own, step=f"{name.step} {name.version}")
    return len(clips)
