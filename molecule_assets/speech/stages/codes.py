"""`speech_codes`: each clip's codes. Transcripts are not in the key, so editing one encodes no audio."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import msgspec

from molecule_assets.cleaning.deciding.verdicts import KEPT, Merge, Verdict, kept_records
from molecule_assets.core.records import Clip, Record
from molecule_assets.core.speech_tasks import streams_of
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.engine.workers import PinnedCall
from molecule_assets.reading.discovery.build_sources import has_speech_sources
from molecule_assets.speech.audio import DECODER, RESAMPLER
from molecule_assets.speech.codecs import codec_kind, count_gpus
from molecule_assets.speech.stages.codec import codec_plan, current_codec, has_speech
from molecule_assets.speech.stages.encoding import ACTIVITY, Encoding, Seats, WantedClip, WantedFile
from molecule_assets.speech.stages.manifest import utterances
from molecule_assets.speech.stages.packs import CodecCacheKey, entry_name, find_packs
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

SHORT_OF_MEMORY = (
    "The GPU ran short of memory, so some clips were encoded in smaller batches. "
    "A few of their codes, near ties, may differ from those of a build with enough memory."
)

Entries = dict[str, tuple[Clip, str]]  # a clip and one of its streams, by their name in a pack


class DomainCodes(msgspec.Struct, frozen=True):
    clips: int
    seconds: float
    packs: list[Stored]  # which packs hold the codes follows from earlier builds, but the codes do not
    left_out: str  # a digest of the entries that only dropped rows need, which are not encoded


class ListCodes(Task[DomainCodes], frozen=True):
    """Made once every clip is in a pack."""

    step, version, activity, is_quick = "speech codes", 3, ACTIVITY, True
    manifest: Stored
    family: CodecCacheKey

    def run(self, store: Store, draft: Draft) -> DomainCodes:
        wanted = entries_of(kept_records(store, self.manifest))
        packs = find_packs(store, self.family, wanted)
        assert len(packs) == len(wanted)
        clips = {clip.identity: clip.seconds for clip, _ in wanted.values()}
        dropped = kept_records(store, self.manifest, [verdict for verdict in Verdict if verdict not in KEPT])
        return DomainCodes(
            len(clips),
            round(sum(clips.values()), 3),
            [Stored(key) for key in sorted(set(packs.values()))],
            key_of(sorted(entries_of(dropped).keys() - wanted.keys())),
        )


@dataclass(frozen=True, kw_only=True)
class CodesStage(Stage[DomainCodes]):
    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain) and has_speech(build)

    def plan(self, build: Build, domain: str) -> ListCodes:
        return ListCodes(Stored(build.result("speech_manifest", Merge, domain).key), current_family(build))

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[DomainCodes]]:
        """One domain at a time, so that a clip that two domains share is encoded once."""
        results = []
        for domain in domains:
            task, encoded = self.plan(build, domain), 0
            if not _is_whole(build.store, task):
                encoded = _encode_missing(build, task)
                build.store.discard(task.key)  # it may name a pack that has been lost
            results.append(replace(build.runner.make_one(task), parts_made=encoded))
        return results

    def describe(self, build: Build, domain: str, result: Result[DomainCodes]) -> Metadata:
        return {"clips": result.summary.clips, "seconds": result.summary.seconds, "clips_encoded": result.parts_made}

    def contribute(self, build: Build, domain: str, result: Result[DomainCodes], contents: Contents) -> None:
        contents.speech_seconds[domain] = result.summary.seconds


def current_family(build: Build) -> CodecCacheKey:
    return CodecCacheKey(Stored(current_codec(build).key), RESAMPLER, DECODER)


def entries_of(records: Iterable[Record]) -> Entries:
    """Each stream that some row needs of each distinct clip."""
    entries: Entries = {}
    needs = cache(streams_of)
    for utterance in utterances(records):
        for role, streams in needs(utterance.task).items():
            for stream in streams:
                entries.setdefault(entry_name(utterance.clips[role], stream), (utterance.clips[role], stream))
    return entries


def _is_whole(store: Store, task: ListCodes) -> bool:
    listed = task.find(store)
    return listed is not None and all(store.is_untouched(pack.key) for pack in listed.packs)


def _encode_missing(build: Build, task: ListCodes) -> int:
    """Returns how many clips that was."""
    wanted = entries_of(kept_records(build.store, task.manifest))
    files = _missing(build, task.family, wanted)
    if files:
        encoding = Encoding(build.store, task.family, codec_plan(build, current_codec(build)))
        if encoding.run(build.runner, files, build.once(_seats)):
            build.notice(SHORT_OF_MEMORY, is_warning=True)
    return sum(len(file.clips) for file in files)


def _missing(build: Build, family: CodecCacheKey, wanted: Entries) -> list[WantedFile]:
    packed = find_packs(build.store, family, wanted)
    clips: dict[object, WantedClip] = {}
    for name, (clip, stream) in wanted.items():
        if name not in packed:
            clips.setdefault(clip.identity, WantedClip(clip, [])).streams.append(stream)
    recordings = defaultdict(list)
    for clip, streams in clips.values():
        recordings[clip.file, clip.place].append(WantedClip(clip, sorted(streams)))
    file_of = cache(lambda name: build.user_file(build.project.locate(name)))
    return [WantedFile(file_of(name), recordings[name, place]) for name, place in sorted(recordings)]


def _seats(build: Build) -> Seats:
    """Only a worker can count the GPUs: on a cluster this process has none of them, and it never imports torch."""
    kind, asked = codec_kind(current_codec(build).name), build.recipe.speech.workers
    (gpus,) = build.runner.call_quietly([PinnedCall(0, count_gpus)]) if kind.checkpoints else [0]
    return Seats(asked or gpus or kind.workers, are_gpus=gpus > 0)
