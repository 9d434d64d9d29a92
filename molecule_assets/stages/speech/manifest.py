"""A speech manifest's rows, with their audio found, identified by its content, and fit to use."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.tasks import Task
from molecule_assets.records import Record, Utterance
from molecule_assets.sources.discover import Source
from molecule_assets.sources.shapes.values import Unusable
from molecule_assets.speech.audio import clip_seconds
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunk_writer import ChunkWriter
from molecule_assets.stages.chunks import Chunk, load_entries, load_records
from molecule_assets.stages.read.corpus import ReadStage
from molecule_assets.stages.read.join import Completed
from molecule_assets.stages.read.parse import ParsedFile
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store


class ResolveAudio(Task[Chunk], frozen=True):
    step, version, activity = "resolve audio", 4, "Checking audio"
    chunk: Chunk
    audio: dict[str, UserFile]  # by each path as the manifest writes it
    max_seconds: float

    def run(self, store: Store, draft: Draft) -> Chunk:
        writer = ChunkWriter()
        for entry in load_entries(store, [self.chunk]):
            record = self._resolve(entry.record) if isinstance(entry.record, Utterance) else entry.record
            writer.add(*entry._replace(shape=record.task if isinstance(record, Utterance) else None, record=record))
        return writer.pack().write(draft, self.key)

    def _resolve(self, utterance: Utterance) -> Record:
        clips = {}
        for role, clip in utterance.clips.items():
            file = self.audio[clip.file]
            named = replace(clip, file=file.name, digest=file.digest)
            try:
                clips[role] = replace(named, seconds=clip_seconds(file.path, named, self.max_seconds))
            except Unusable as unusable:
                return unusable.drop
        return replace(utterance, clips=clips)


@dataclass(frozen=True, kw_only=True)
class ReadSpeechStage(ReadStage):
    def complete(self, build: Build, parsed: dict[Source, ParsedFile]) -> Completed:
        """Each audio file joins the inputs, a missing one too, so that the sensor sees it change or arrive."""
        files = list(parsed.values())
        inputs, resolved = {file.name: file.digest for file in files}, []
        for file in files:
            tasks = [_plan(build, file, chunk) for chunk in file.chunks]
            inputs |= {audio.name: audio.digest for task in tasks for audio in task.audio.values()}
            resolved.append(replace(file, chunks=[result.summary for result in build.runner.make(tasks)]))
        build.snapshots.save()
        return Completed(resolved, inputs, files, parsed)

    def settings(self, build: Build, domain: str) -> str:
        speech = build.recipe.speech
        return key_of(super().settings(build, domain), speech.audio_field, speech.max_seconds)


def utterances(records: Iterable[Record]) -> Iterator[Utterance]:
    return (record for record in records if isinstance(record, Utterance))


def _plan(build: Build, manifest: ParsedFile, chunk: Chunk) -> ResolveAudio:
    folder, audio = build.project.locate(manifest.name).parent, {}
    rows = utterances(load_records(build.store, chunk.records))
    for written in sorted({clip.file for row in rows for clip in row.clips.values()}):
        # A manifest from Windows has backslashes. NUL is in no file's name, and system calls refuse it.
        path = os.path.expanduser(written.replace("\\", "/").replace("\0", "\ufffd"))
        audio[written] = build.user_file(folder / path)
    return ResolveAudio(chunk, audio, build.recipe.speech.max_seconds)
