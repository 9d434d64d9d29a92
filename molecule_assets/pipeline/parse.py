"""Parse source files into chunks, reading only what has changed."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.errors import raise_together
from molecule_assets.pipeline import chunks
from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.chunks import Chunk, ChunkWriter, write_chunks
from molecule_assets.records import Record
from molecule_assets.settings import SourceSettings
from molecule_assets.sources.discover import Source
from molecule_assets.sources.formats import read_values
from molecule_assets.sources.formats.json_lines import read_json_lines
from molecule_assets.sources.layout import Layout, detect_layout, suffix_of
from molecule_assets.sources.limits import UnreadableFile
from molecule_assets.sources.shapes import to_record
from molecule_assets.sources.spans import find_spans
from molecule_assets.speech.rows import to_utterance
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshot, still_holds

PARSER = "parser 1"  # raise this when any format or shape reads differently
ATTEMPTS = 3

Part = list[tuple[Chunk, bool]] | str  # chunks and whether each is new, or why the file cannot be read


class ParsedFile(msgspec.Struct, frozen=True):
    key: str
    digest: str
    layout: Layout
    chunks: list[Chunk]
    name: str = ""  # not stored: files with equal content share one object

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def shapes(self) -> dict[str, int]:
        return dict(sum((Counter(chunk.shapes) for chunk in self.chunks), Counter()))

    @property
    def keys(self) -> list[str]:
        return [self.key, *(chunk.key for chunk in self.chunks)]


@dataclass
class _Reading:
    source: Source
    snapshot: Snapshot
    key: str
    layout: Layout
    calls: list[Callable[[], Part]]


@dataclass
class Parsed:
    files: dict[Source, ParsedFile] = field(default_factory=dict)
    chunks_made: Counter[Source] = field(default_factory=Counter)


def parse_files(build: Build, sources: Sequence[Source]) -> Parsed:
    """A file that is rewritten while we read it is read again, so no digest ever stands for a mixture."""
    parsed, problems, pending = Parsed(), {}, list(dict.fromkeys(sources))
    for _ in range(ATTEMPTS):
        readings = []
        for source in pending:
            try:
                readings += _plan(build, source, parsed)
            except (UnreadableFile, OSError) as error:
                problems[source.name] = describe_failure(error)
        parts = iter(build.run("Reading", [call for reading in readings for call in reading.calls]))
        pending = []
        for reading in readings:
            own = list(islice(parts, len(reading.calls)))
            if not _is_unchanged(reading):
                pending.append(reading.source)
            elif failure := next((part for part in own if isinstance(part, str)), None):
                problems[reading.source.name] = failure
            else:
                _finish(
                    build.store, reading, [made for part in own if not isinstance(part, str) for made in part], parsed
                )
    build.snapshots.save()
    for source in pending:
        problems[source.name] = (
            "it keeps being rewritten while it is read. Build again when that ends; appending is fine."
        )
    raise_together([f"{name}: {problem}" for name, problem in sorted(problems.items())])
    return parsed


def describe_failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"it cannot be read ({error.strerror}). Check that it exists, its permissions, and any link to it."
    return str(error)


def _plan(build: Build, source: Source, parsed: Parsed) -> list[_Reading]:
    """Nothing, if the file was parsed before; else the work to do."""
    store, snapshot = build.store, build.snapshots.take(source.path)
    settings = replace(source.settings, path="-", exclude=(), requests=None)
    key = key_of(PARSER, snapshot.digest, suffix_of(source.path), settings, source.audio_field, chunks.CHUNK_BYTES)
    if known := store.find(key, ParsedFile):
        if all(store.find(chunk.key, Chunk) for chunk in known.chunks):
            parsed.files[source] = replace(known, name=source.name)
            return []
    size = snapshot.digest.bytes
    layout = detect_layout(source.path, size, settings)
    spans = find_spans(source.path, size, chunks.CHUNK_BYTES) if layout.is_plain_json_lines else None
    calls: list[Callable[[], Part]] = [partial(_parse_stream, store, source, size, layout)]
    if spans:
        calls = [partial(_parse_span, store, source, settings, start, end) for start, end in spans]
    return [_Reading(source, snapshot, key, layout, calls)]


def _is_unchanged(reading: _Reading) -> bool:
    try:
        return still_holds(reading.source.path, reading.snapshot)
    except FileNotFoundError:
        return False


def _finish(store: Store, reading: _Reading, made: list[tuple[Chunk, bool]], parsed: Parsed) -> None:
    placed, line = [], 0
    for chunk, is_new in made:
        placed.append(replace(chunk, first_line=line))
        line += chunk.lines
        parsed.chunks_made[reading.source] += is_new
    file = ParsedFile(reading.key, reading.snapshot.digest.xxh128, reading.layout, placed)
    parsed.files[reading.source] = replace(store.put(reading.key, file), name=reading.source.name)


def _shape_reader(source: Source) -> Callable[[object], tuple[str | None, Record]]:
    if source.audio_field:
        return partial(to_utterance, audio_field=source.audio_field)
    return partial(to_record, fields=source.settings.fields)


def _parse_span(store: Store, source: Source, settings: SourceSettings, start: int, end: int) -> Part:
    try:
        with source.path.open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
    except OSError as error:
        return describe_failure(error)
    key = key_of(PARSER, "span", digest_bytes(data), settings, source.audio_field)
    if chunk := store.find(key, Chunk):
        return [(chunk, False)]
    writer, shape = ChunkWriter(), _shape_reader(source)
    for line, value in read_json_lines(io.BytesIO(data), settings):
        writer.add(line, *shape(value))
    return [writer.commit(store, key, lines=int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))))]


def _parse_stream(store: Store, source: Source, size: int, layout: Layout) -> Part:
    values, shape = read_values(source.path, size, layout, source.settings), _shape_reader(source)
    try:
        return list(write_chunks(store, ((line, *shape(value)) for line, value in values)))
    except (UnreadableFile, FileNotFoundError) as error:
        return describe_failure(error)
