"""A speech manifest's rows, with their audio found, identified by its content, and fit to use."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from molecule_assets.core.errors import MissingExtra
from molecule_assets.core.records import Clip, Drop, Record, Utterance
from molecule_assets.core.urls import is_url, public_name
from molecule_assets.engine.grouping import stable_groups
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunk_writer import ChunkWriter
from molecule_assets.reading.chunks import Chunk, load_entries, load_records
from molecule_assets.reading.discovery.build_sources import has_speech_sources
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.drop_ids import with_drop_id
from molecule_assets.reading.shapes.values import Unusable
from molecule_assets.reading.speech_corpora.containers import EMBEDDED_PREFIX
from molecule_assets.reading.stages.corpus import ReadStage
from molecule_assets.reading.stages.join import Completed
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.speech.audio import AudioLength, audio_bytes, measure, seconds_within
from molecule_assets.speech.decoders import has_pyav
from molecule_assets.speech.limits import limits_of
from molecule_assets.speech.segments import implausibility, without_overshoot, without_times_if_cut
from molecule_assets.speech.stages.filtered_audio import AUDIO_FILES, NAME_SEPARATOR
from molecule_assets.speech.stages.remote_audio import FOLDERS_ABOVE, remote_names
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store

# On average, in one task that measures audio.
GROUP_FILES = 1024
GROUP_BYTES = 128 << 20


class Measured(Struct, frozen=True, array_like=True):
    length: AudioLength
    digest: str


class Lengths(Struct, frozen=True):
    """What measuring found, by a recording's name, which is followed by its place if another file holds it."""

    usable: dict[str, Measured]
    unusable: dict[str, Drop]


class MeasureAudio(Task[Lengths], frozen=True):
    """Some recordings' true lengths. Each is opened once, however many rows are cut from it."""

    step, version, activity = "measure audio", 2, "Checking audio"
    files: list[UserFile]
    places: list[str]  # of the recordings that each file holds, or one empty place where it is itself the recording
    has_pyav: bool  # so that installing it brings back the rows that were dropped for lack of it

    def run(self, store: Store, draft: Draft) -> Lengths:
        measured = {file.name + place: self._measure(file, place) for file in self.files for place in self.places}
        return Lengths(
            {name: outcome for name, outcome in measured.items() if isinstance(outcome, Measured)},
            {name: outcome for name, outcome in measured.items() if isinstance(outcome, Drop)},
        )

    def _measure(self, file: UserFile, place: str) -> Measured | Drop:
        try:
            audio = audio_bytes(file.path, Clip(file.name, place=place))
            return Measured(measure(audio, file.name), digest_bytes(audio) if isinstance(audio, bytes) else file.digest)
        except Unusable as unusable:
            return unusable.drop
        except MissingExtra as missing:
            if self.has_pyav:  # the build has it and this worker does not
                raise
            return Drop("audio_needs_extra", str(missing))


class Resolved(Struct, frozen=True):
    chunk: Chunk
    implausible: int
    first_implausible: tuple[int, str]


class ResolveAudio(Task[Resolved], frozen=True):
    step, version, activity = "resolve audio", 10, "Checking audio"
    chunk: Chunk
    # A file's name and a place in it, by each path as the manifest writes it, but for those that it may not name.
    audio: dict[str, tuple[str, str]]
    lengths: list[MeasureAudio]
    max_seconds: float
    may_be_cut_already: bool  # whether a row's times may be those in a longer recording. Kaldi's never are

    def run(self, store: Store, draft: Draft) -> Resolved:
        writer = ChunkWriter()
        implausible = {}
        lengths: dict[str, Measured | Drop] = {}
        for task in self.lengths:
            measured = task.summary(store)
            lengths |= measured.usable | measured.unusable
        for entry in load_entries(store, [self.chunk]):
            record = self._resolve(entry.record, lengths) if isinstance(entry.record, Utterance) else entry.record
            shape = record.task if isinstance(record, Utterance) else None
            lookups = {**(entry.lookups or {}), AUDIO_FILES: self._files_of(entry.record)}
            writer.add(*with_drop_id(entry._replace(shape=shape, record=record, lookups=lookups), entry.record))
            why = implausibility(record) if isinstance(record, Utterance) else None
            if why:
                implausible[entry.line + self.chunk.first_line] = why
        first_implausible = next(iter(implausible.items()), (0, ""))
        return Resolved(writer.pack().write(draft, self.key), len(implausible), first_implausible)

    def _files_of(self, as_written: Record) -> str | None:
        """A row's value of AUDIO_FILES. Audio that lies within the manifest is no file of its own."""
        clips = as_written.clips.values() if isinstance(as_written, Utterance) else ()
        found = [self.audio[clip.file] for clip in clips if clip.file in self.audio]
        return NAME_SEPARATOR.join(name for name, place in found if not place) or None

    def _resolve(self, utterance: Utterance, lengths: dict[str, Measured | Drop]) -> Record:
        clips = {}
        for role, clip in utterance.clips.items():
            if clip.file not in self.audio:
                shown = public_name(clip.file) if is_url(clip.file) else clip.file
                return Drop("audio_missing", f"{shown} is outside the manifest's bucket, host or repository")
            name, place = self.audio[clip.file]
            measured = lengths[name + place]
            if isinstance(measured, Drop):
                return measured
            try:
                named = replace(clip, file=name, digest=measured.digest, place=place)
                if self.may_be_cut_already:
                    named = without_times_if_cut(named, measured.length)
                named = without_overshoot(named, measured.length)
                clips[role] = replace(named, seconds=seconds_within(measured.length, named, self.max_seconds))
            except Unusable as unusable:
                return unusable.drop
        return replace(utterance, clips=clips)


class ReadSpeechStage(ReadStage):
    kind = "speech"

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain)

    def complete(self, build: Build, domain: str, parsed: dict[Source, ParsedFile]) -> Completed:
        """Find and measure each row's audio.

        Each audio file joins the inputs, a missing one too, so that the sensor sees it change or arrive.
        """
        found = [
            (source, _find_audio(build, source, chunk)) for source, file in parsed.items() for chunk in file.chunks
        ]
        remote = {name for _, audio in found for name in audio.remote}
        build.mirror.fetch_named(domain, remote, build.snapshots, build.reporter.progress)
        tasks = [_plan(build, source, audio) for source, audio in found]
        results = iter(build.runner.make(tasks))
        resolved = {}
        for source, file in parsed.items():
            parts = [result.summary for result in islice(results, len(file.chunks))]
            first = next((part.first_implausible for part in parts if part.implausible), (0, ""))
            audit = replace(file.audit, implausible=sum(part.implausible for part in parts), first_implausible=first)
            resolved[source] = replace(file, audit=audit).with_chunks(part.chunk for part in parts)
        others = [build.user_file(path) for source in parsed for path in source.companions]
        others += [file for task in tasks for measuring in task.lengths for file in measuring.files]
        inputs = {file.name: file.digest for file in others} | {file.name: file.digest for file in parsed.values()}
        build.snapshots.save()
        return Completed(list(resolved.values()), inputs, list(parsed.values()), resolved)

    def settings(self, build: Build, domain: str) -> str:
        speech = build.recipe.speech
        return key_of(super().settings(build, domain), speech.audio_field, limits_of(speech).max_seconds)


def utterances(records: Iterable[Record]) -> Iterator[Utterance]:
    return (record for record in records if isinstance(record, Utterance))


class _Audio(NamedTuple):
    """Where a chunk's audio is. The keys are the paths as its rows write them."""

    chunk: Chunk
    paths: dict[str, Path]
    embedded: dict[str, str]  # places within the manifest's own file
    remote: list[str]  # the names of those that must be fetched


def _find_audio(build: Build, manifest: Source, chunk: Chunk) -> _Audio:
    rows = utterances(load_records(build.store, chunk.records))
    written = sorted({clip.file for row in rows for clip in row.clips.values()})
    embedded = {
        path: path.removeprefix(EMBEDDED_PREFIX)
        for path in written
        if manifest.corpus and path.startswith(EMBEDDED_PREFIX)
    }
    # A manifest from Windows has backslashes. NUL is in no file's name, and system calls refuse it.
    paths = {
        as_written: os.path.expanduser(as_written.replace("\\", "/").replace("\0", "\ufffd"))
        for as_written in written
        if as_written not in embedded
    }
    names = remote_names(build, manifest, list(paths.values()))
    if is_url(manifest.name):
        paths = {as_written: path for as_written, path in paths.items() if path in names}
    local = [path for path in paths.values() if path not in names]
    folder = _where_paths_start(manifest.folder, build.project.root, local)
    if folder != manifest.folder:
        build.notice(f"{manifest.name}: no audio is where its paths lead from its folder, so they start from {folder}.")
    located = {}
    for as_written, path in paths.items():
        if path in names:
            located[as_written] = build.project.locate(names[path])
        else:
            located[as_written] = folder / (public_name(path) if is_url(path) else path)
    return _Audio(chunk, located, embedded, list(names.values()))


def _plan(build: Build, manifest: Source, found: _Audio) -> ResolveAudio:
    chunk, paths, embedded, _ = found
    files = {as_written: build.user_file(path) for as_written, path in paths.items()}
    lengths = [MeasureAudio(group, [""], has_pyav()) for group in _groups({file.name: file for file in files.values()})]
    places = list(embedded.values())
    if places:
        holder = build.user_file(manifest.path)
        lengths += [
            MeasureAudio([holder], places[at : at + GROUP_FILES], has_pyav())
            for at in range(0, len(places), GROUP_FILES)
        ]
    audio = {as_written: (file.name, "") for as_written, file in files.items()}
    audio |= {as_written: (manifest.name, place) for as_written, place in embedded.items()}
    is_kaldi = manifest.corpus is not None and manifest.corpus.layout == "kaldi"
    return ResolveAudio(
        chunk, audio, lengths, limits_of(build.recipe.speech).max_seconds, may_be_cut_already=not is_kaldi
    )


def _where_paths_start(folder: Path, root: Path, paths: Collection[str]) -> Path:
    """The manifest's folder. If no file is there, one above it or the project's, as a toolkit may have run there."""
    relative = [path for path in paths if not os.path.isabs(path)]
    for candidate in (folder, *folder.parents[:FOLDERS_ABOVE], root):
        if any(os.path.lexists(candidate / path) for path in relative):
            return candidate
    return folder


def _groups(files: dict[str, UserFile]) -> Iterator[list[UserFile]]:
    def chance_of(name: str) -> float:
        snapshot = files[name].snapshot
        size = snapshot.digest.bytes if snapshot else 0
        return 1 / GROUP_FILES + size / GROUP_BYTES

    return ([files[name] for name in names] for names in stable_groups(sorted(files), str, chance_of))
