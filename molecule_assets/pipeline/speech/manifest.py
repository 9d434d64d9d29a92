"""`speech_manifest`: rows whose audio is found, identified by its content, and fit to use."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.chunks import Chunk, ChunkWriter, load_records, load_rows
from molecule_assets.pipeline.merge import Merge, merge_corpora
from molecule_assets.pipeline.parse import ParsedFile, parse_files
from molecule_assets.pipeline.read import require_readable, store_corpus
from molecule_assets.records import Record, Utterance
from molecule_assets.sources.shapes.values import Dropped
from molecule_assets.speech.audio import clip_seconds
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

Found = dict[
    str, tuple[str, str]
]  # by its path as the manifest writes it: a file's name in the project, and its digest


def read_speech(build: Build, domains: Sequence[str]) -> dict[str, Built[Merge]]:
    sources = {domain: build.sources.of(domain, "speech") for domain in domains}
    parsed = parse_files(build, [source for own in sources.values() for source in own])
    for domain, own in sources.items():
        files = [parsed.files[source] for source in own]
        require_readable(files, build.project.recipe.read)
        inputs = {file.name: file.digest for file in files}
        resolved = [_resolve(build, file, inputs) for file in files]
        store_corpus(build, domain, "speech", resolved, inputs, files)
    build.snapshots.save()
    merges = merge_corpora(build, "speech_manifest", domains)
    for domain, built in merges.items():
        build.notice_drops(domain, "speech", built.summary.dropped)
    return merges


def utterances(records: Iterable[Record]) -> Iterator[Utterance]:
    return (record for record in records if isinstance(record, Utterance))


def _resolve(build: Build, file: ParsedFile, inputs: dict[str, str]) -> ParsedFile:
    """Adds each audio file to `inputs`, a missing one too, so that the sensor sees it change or arrive."""
    project, makers, keys = build.project, {}, []
    folder = project.locate(file.name).parent
    for chunk in file.chunks:
        found: Found = {}
        for written in {
            clip.file for one in utterances(load_records(build.store, chunk.key)) for clip in one.clips.values()
        }:
            # A manifest from Windows has backslashes. NUL is in no file's name, and system calls refuse it.
            path = folder / os.path.expanduser(written.replace("\\", "/").replace("\0", "\ufffd"))
            found[written] = (name := project.name_of(path), build.snapshots.digest_or_missing(path))
            inputs[name] = found[written][1]
        limit = project.recipe.speech.max_seconds
        keys.append(key := key_of("resolved 1", chunk.key, chunk.first_line, sorted(found.items()), limit))
        makers[key] = partial(_resolve_chunk, build.store, key, chunk, project.root, found, limit)
    built = build.make("Checking audio", Chunk, makers)
    return replace(file, chunks=[built[key].summary for key in keys])


def _resolve_chunk(store: Store, key: str, chunk: Chunk, root: Path, found: Found, max_seconds: float) -> Chunk:
    writer = ChunkWriter()
    for line, record in zip(load_rows(store, chunk)["line"].tolist(), load_records(store, chunk.key), strict=True):
        if isinstance(record, Utterance):
            try:
                clips = {}
                for role, clip in record.clips.items():
                    name, digest = found[clip.file]
                    named = replace(clip, file=name, digest=digest)
                    clips[role] = replace(named, seconds=clip_seconds(root / name, named, max_seconds))
                record = replace(record, clips=clips)
            except Dropped as dropped:
                record = dropped.drop
        writer.add(line, record.task if isinstance(record, Utterance) else None, record)
    return writer.commit(store, key)[0]
