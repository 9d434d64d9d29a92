"""`speech_codes`: each clip's codes. Transcripts are not in the key, so editing one encodes no audio."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.verdicts import KEPT, Verdict, kept_records
from molecule_assets.core.errors import needs_extra
from molecule_assets.core.records import Clip, Record
from molecule_assets.core.speech_tasks import CODEBOOK_LAYOUTS, LAYOUTS, has_codebooks, streams_of
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.models.result_cache import ITEM_NAME, NO_PACK, find_items
from molecule_assets.engine.models.running import Schedule, copies_that_fit, count_gpus, run_model
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.discovery.build_sources import has_speech_sources
from molecule_assets.speech.audio import DECODER, RESAMPLER
from molecule_assets.speech.codecs import codec_kind
from molecule_assets.speech.limits import FrameLimits, limits_of
from molecule_assets.speech.stages.codec import codec_plan, current_codec, has_speech
from molecule_assets.speech.stages.encoding import (
    ACTIVITY,
    CodecCacheKey,
    CodecModel,
    WantedClip,
    WantedFile,
    codec_schedule,
    item_name,
)
from molecule_assets.speech.stages.manifest import utterances
from molecule_assets.speech.stages.merge import SpeechMergeStage
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

BYTES_FOR_A_COPY = 2 << 30  # of a codec with codebooks, on a long clip
Items = dict[bytes, tuple[Clip, str]]  # a clip and one of its streams, by the name of that item


class DomainCodes(msgspec.Struct, frozen=True):
    clips: int
    seconds: float
    packs: list[Stored]  # which packs hold the codes follows from earlier builds, but the codes do not
    left_out: str  # a digest of the items that only dropped rows need, which are not encoded


class ListCodes(Task[DomainCodes], frozen=True):
    """List the packs that hold a domain's codes. It is made once every clip is in one."""

    step, version, activity, is_quick = "speech codes", 5, ACTIVITY, True
    manifest: Stored
    codec: CodecCacheKey
    frames: FrameLimits | None

    def run(self, store: Store, draft: Draft) -> DomainCodes:
        wanted = items_of(kept_records(store, self.manifest), self.frames)
        found = find_items(store, self.codec, np.array(list(wanted), ITEM_NAME))
        assert NO_PACK not in found.holders
        seconds = {clip.identity: clip.seconds for clip, _ in wanted.values()}
        dropped = kept_records(store, self.manifest, [verdict for verdict in Verdict if verdict not in KEPT])
        left_out = sorted(name.hex() for name in items_of(dropped, self.frames).keys() - wanted.keys())
        return DomainCodes(len(seconds), round(sum(seconds.values()), 3), found.packs_for(), key_of(left_out))


@dataclass(frozen=True, kw_only=True)
class CodesStage(Stage[DomainCodes]):
    headline = ("clips", "seconds", "clips_encoded")

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain) and has_speech(build)

    def plan(self, build: Build, domain: str) -> ListCodes:
        return ListCodes(
            Stored(build.result(SpeechMergeStage, domain).key), codec_cache_key(build), frame_limits(build)
        )

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[DomainCodes]]:
        """Encode one domain at a time, so that a clip that two domains share is encoded once."""
        results = []
        for domain in domains:
            task = self.plan(build, domain)
            encoded = 0
            if not build.runner.is_made(task):
                encoded = _encode_missing(build, task)
                build.store.discard(task.key)  # it may name a pack that has been lost
            results.append(replace(build.runner.make_one(task), parts_made=encoded))
        return results

    def describe(self, build: Build, domain: str, result: Result[DomainCodes]) -> Metadata:
        return {"clips": result.summary.clips, "seconds": result.summary.seconds, "clips_encoded": result.parts_made}

    def contribute(self, build: Build, domain: str, result: Result[DomainCodes], contents: Contents) -> None:
        contents.speech_seconds[domain] = result.summary.seconds


def codec_cache_key(build: Build) -> CodecCacheKey:
    return CodecCacheKey(Stored(current_codec(build).key), RESAMPLER, DECODER)


def frame_limits(build: Build) -> FrameLimits | None:
    """None for a codec with three streams."""
    codec = current_codec(build)
    if not (codec.frame_rate and has_codebooks(codec.sizes)):
        return None
    return FrameLimits(len(codec.sizes), codec.frame_rate, limits_of(build.recipe.speech).max_length)


def items_of(records: Iterable[Record], frames: FrameLimits | None) -> Items:
    """Each stream that some row needs of each distinct clip."""
    items: Items = {}
    needs = cache(partial(streams_of, layouts=CODEBOOK_LAYOUTS if frames else LAYOUTS))
    for utterance in utterances(records):
        if frames and frames.drop_for(utterance):
            continue
        for role, streams in needs(utterance.task).items():
            clip = utterance.clips[role]
            for stream in streams:
                items.setdefault(item_name(clip, stream), (clip, stream))
    return items


def _encode_missing(build: Build, task: ListCodes) -> int:
    """Encode the clips that no pack has, and return how many that was."""
    wanted = items_of(kept_records(build.store, task.manifest), task.frames)
    found = find_items(build.store, task.codec, np.array(list(wanted), ITEM_NAME))
    files = _by_recording(build, compress(wanted.values(), found.holders == NO_PACK))
    if files:
        codec = current_codec(build)
        model = CodecModel(task.codec, codec_plan(build, codec), codec.sample_rate)
        run_model(build, model, files, build.once(_schedule))
    return sum(file.item_count for file in files)


def _by_recording(build: Build, items: Iterable[tuple[Clip, str]]) -> list[WantedFile]:
    clips: dict[object, WantedClip] = {}
    for clip, stream in items:
        clips.setdefault(clip.identity, WantedClip(clip, [])).streams.append(stream)
    recordings = defaultdict(list)
    for clip, streams in clips.values():
        recordings[clip.file, clip.place].append(WantedClip(clip, sorted(streams)))
    file_of = cache(lambda name: build.user_file(build.project.locate(name)))
    return [WantedFile(file_of(name), recordings[name, place]) for name, place in sorted(recordings)]


def _schedule(build: Build) -> Schedule:
    kind = codec_kind(current_codec(build).name)
    gpus = 0
    if kind.checkpoints:
        with needs_extra("neural", "A neural codec"):
            gpus = count_gpus(build)
    copies = build.recipe.speech.workers or gpus or kind.workers
    if kind.model and not copies:
        copies = min(build.runner.width, copies_that_fit(BYTES_FOR_A_COPY))
    return codec_schedule(copies, is_neural=bool(kind.checkpoints), has_gpus=gpus > 0)
