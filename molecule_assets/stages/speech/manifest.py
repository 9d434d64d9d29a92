"""A speech manifest's rows, with their audio found, identified by its content, and fit to use."""

import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.tasks import Task
from molecule_assets.errors import MissingExtra
from molecule_assets.records import Clip, Drop, Record, Utterance
from molecule_assets.sources.discover import Source
from molecule_assets.sources.shapes.values import Unusable
from molecule_assets.speech.audio import Length, measure, seconds_within
from molecule_assets.speech.decoders import has_pyav
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunk_writer import ChunkWriter
from molecule_assets.stages.chunks import Chunk, load_entries, load_records
from molecule_assets.stages.read.corpus import ReadStage
from molecule_assets.stages.read.join import Completed
from molecule_assets.stages.read.parse import ParsedFile
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

GROUP_FILES, GROUP_BYTES = 1024, 128 << 20  # on average, in one task that measures audio


class Lengths(Struct, frozen=True):
    usable: dict[str, Length]
    unusable: dict[str, Drop]


class MeasureAudio(Task[Lengths], frozen=True):
    """Some recordings' true lengths, by name. Each is opened once, however many rows are cut from it."""

    step, version, activity = "measure audio", 1, "Checking audio"
    files: list[UserFile]
    has_pyav: bool  # so that installing it brings back the rows that were dropped for lack of it

    def run(self, store: Store, draft: Draft) -> Lengths:
        measured = {file.name: self._measure(file) for file in self.files}
        return Lengths(
            {name: one for name, one in measured.items() if isinstance(one, Length)},
            {name: one for name, one in measured.items() if isinstance(one, Drop)},
        )

    def _measure(self, file: UserFile) -> Length | Drop:
        try:
            return measure(file.path, Clip(file.name))
        except Unusable as unusable:
            return unusable.drop
        except MissingExtra as missing:
            if self.has_pyav:  # the build has it and this worker does not
                raise
            return Drop("audio_needs_extra", str(missing))


class ResolveAudio(Task[Chunk], frozen=True):
    step, version, activity = "resolve audio", 5, "Checking audio"
    chunk: Chunk
    audio: dict[str, tuple[str, str]]  # a file's name and digest, by each path as the manifest writes it
    lengths: list[MeasureAudio]
    max_seconds: float

    def run(self, store: Store, draft: Draft) -> Chunk:
        writer = ChunkWriter()
        lengths: dict[str, Length | Drop] = {}
        for measured in (task.summary(store) for task in self.lengths):
            lengths |= measured.usable | measured.unusable
        for entry in load_entries(store, [self.chunk]):
            record = self._resolve(entry.record, lengths) if isinstance(entry.record, Utterance) else entry.record
            writer.add(*entry._replace(shape=record.task if isinstance(record, Utterance) else None, record=record))
        return writer.pack().write(draft, self.key)

    def _resolve(self, utterance: Utterance, lengths: dict[str, Length | Drop]) -> Record:
        clips = {}
        for role, clip in utterance.clips.items():
            name, digest = self.audio[clip.file]
            if isinstance(length := lengths[name], Drop):
                return length
            named = replace(clip, file=name, digest=digest)
            try:
                clips[role] = replace(named, seconds=seconds_within(length, named, self.max_seconds))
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
            inputs |= {name: digest for task in tasks for name, digest in task.audio.values()}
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
    lengths = [MeasureAudio(group, has_pyav()) for group in _groups({file.name: file for file in audio.values()})]
    named = {written: (file.name, file.digest) for written, file in audio.items()}
    return ResolveAudio(chunk, named, lengths, build.recipe.speech.max_seconds)


def _groups(files: dict[str, UserFile]) -> Iterator[list[UserFile]]:
    """Each file decides for itself whether a group ends with it, so that adding one changes only its own group."""
    group = []
    for name, file in sorted(files.items()):
        group.append(file)
        chance = 1 / GROUP_FILES + (file.snapshot.digest.bytes if file.snapshot else 0) / GROUP_BYTES
        if zlib.crc32(os.fsencode(name)) < chance * 2**32:
            yield group
            group = []
    if group:
        yield group
