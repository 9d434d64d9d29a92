"""`speech_codes`: each clip's codes, cached by its content, its segment and the codec. No text has a say."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.merge import kept_records
from molecule_assets.pipeline.speech.codec import current_codec, has_speech, plan_of
from molecule_assets.pipeline.speech.manifest import utterances
from molecule_assets.records import Clip, Drop
from molecule_assets.sources.shapes.values import Dropped
from molecule_assets.speech.audio import load_clip
from molecule_assets.speech.codecs import CodecPlan, encode_clip, kind_of
from molecule_assets.speech.layouts import streams_of
from molecule_assets.store.digests import digest_file, key_of
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshot, stamp_of

CLIPS_A_TASK = 16
Job = tuple[Clip, list[str], Snapshot]


class ClipCodes(msgspec.Struct, frozen=True):
    """One stream of one clip. Each is committed alone, so a killed build keeps every clip it finished."""

    codes: list[int]
    drop: Drop | None = None  # its detail lacks the file's name, since copies of a file share this object


class DomainCodes(msgspec.Struct, frozen=True):
    clips: int
    seconds: float


def clip_key(codec: str, clip: Clip, stream: str) -> str:
    return key_of("clip codes 1", codec, clip.identity, stream)


def codes_key(build: Build, domain: str) -> str:
    return key_of("speech codes 1", build.upstream("speech_manifest", domain), build.upstream("speech_codec"))


def encode_speech(build: Build, domains: Sequence[str]) -> dict[str, Built[DomainCodes]]:
    if not has_speech(build):
        return {}
    return build.record("speech_codes", {domain: _encode_domain(build, domain) for domain in domains})


def _encode_domain(build: Build, domain: str) -> Built[DomainCodes]:
    store, codec, key = build.store, current_codec(build), codes_key(build, domain)
    if (known := store.find(key, DomainCodes)) and store.has_all_needs(key):
        return Built(key, known, reused=True)
    wanted: dict[object, tuple[Clip, set[str]]] = {}
    for utterance in utterances(kept_records(store, build.upstream("speech_manifest", domain))):
        for role, streams in streams_of(utterance.task).items():
            clip = utterance.clips[role]
            wanted.setdefault(clip.identity, (clip, set()))[1].update(streams)

    jobs: list[Job] = []
    for clip, needed in wanted.values():
        if missing := sorted(
            stream for stream in needed if store.find(clip_key(codec.key, clip, stream), ClipCodes) is None
        ):
            jobs.append((clip, missing, build.snapshots.take(build.project.locate(clip.file))))
    if jobs:
        plan, limit = plan_of(build, codec), build.project.recipe.speech.workers or kind_of(codec.name).workers
        size = -(-len(jobs) // limit) if limit else CLIPS_A_TASK  # so many tasks can occupy only so many workers
        build.run(
            "Encoding audio",
            [partial(_encode_clips, store, plan, jobs[at : at + size]) for at in range(0, len(jobs), size)],
        )
    summary = DomainCodes(len(wanted), round(sum(clip.seconds for clip, _ in wanted.values()), 3))
    needs = [clip_key(codec.key, clip, stream) for clip, needed in wanted.values() for stream in needed]
    return Built(key, store.put(key, summary, needs), reused=False, chunks_made=len(jobs))


def _encode_clips(store: Store, plan: CodecPlan, jobs: list[Job]) -> None:
    for clip, streams, snapshot in jobs:
        path = plan.root / clip.file
        try:
            codes = {
                stream: ClipCodes(own.tolist())
                for stream, own in encode_clip(plan, load_clip(path, clip), streams).items()
            }
        except Dropped as dropped:
            codes = dict.fromkeys(
                streams, ClipCodes([], Drop(dropped.drop.reason, dropped.drop.detail.removeprefix(clip.file)))
            )
        if _digest_now(path, snapshot) != clip.digest:
            raise MoleculeError(f"{clip.file}: changed while the build was running. Build again.")
        for stream, own in codes.items():
            store.put(clip_key(plan.key, clip, stream), own)


def _digest_now(path: Path, snapshot: Snapshot) -> str:
    return (snapshot.digest if snapshot.settled and stamp_of(path) == snapshot.stamp else digest_file(path)).xxh128
