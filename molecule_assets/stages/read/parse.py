"""Parse source files into chunks, reading only what has changed."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.engine.inputs import Input, Stored, Versioned
from molecule_assets.engine.tasks import FanOut, Result, Task, make_here
from molecule_assets.errors import raise_together
from molecule_assets.records import Record
from molecule_assets.settings import SourceSettings
from molecule_assets.sources.discover import Source
from molecule_assets.sources.formats import read_values
from molecule_assets.sources.formats.json_lines import read_json_lines
from molecule_assets.sources.layout import Layout, detect_layout, suffix_of
from molecule_assets.sources.limits import UnreadableFile
from molecule_assets.sources.row_columns import columns_of
from molecule_assets.sources.shapes import to_record
from molecule_assets.sources.spans import find_spans
from molecule_assets.speech.rows import to_utterance
from molecule_assets.stages import chunks
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import Chunk, ChunkWriter, Entry, write_chunks
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshot, still_holds

ATTEMPTS = 3
KEEPS_CHANGING = "it keeps being rewritten while it is read. Build again when that ends; appending is fine."


class ParsedFile(Stored, frozen=True):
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
    def dropped(self) -> Counter[str]:
        return sum((Counter(chunk.dropped) for chunk in self.chunks), Counter())


class Rewritten(UnreadableFile):
    """The file was changed, and not just appended to, while it was being read."""


class GrowingFile(Input, frozen=True):
    """A source file up to the size that it had when the build reached it, known by that content."""

    path: Path
    snapshot: Snapshot

    def identity(self) -> object:
        return self.snapshot.digest

    def has_held(self) -> bool:
        try:
            return still_holds(self.path, self.snapshot)
        except FileNotFoundError:
            return False

    def require_unchanged(self) -> None:
        if not self.has_held():
            raise Rewritten(KEEPS_CHANGING)


class Span(Input, frozen=True):
    """Whole lines of a JSON lines file."""

    data: bytes

    def identity(self) -> str:
        return digest_bytes(self.data)


class RowReader(Versioned, frozen=True):
    """How a source's values become records. Raise its version when any format or shape reads differently."""

    step, version = "reader", 2
    settings: SourceSettings
    audio_field: str | None

    @classmethod
    def of(cls, source: Source) -> "RowReader":
        return cls(replace(source.settings, path="-", exclude=(), requests=None), source.audio_field)

    def entries(self, values: Iterable[tuple[int, object]]) -> Iterator[Entry]:
        read: Callable[[object], tuple[str | None, Record]] = partial(to_record, fields=self.settings.fields)
        if self.audio_field:
            read = partial(to_utterance, audio_field=self.audio_field)
        names = self.settings.columns
        for line, value in values:
            shape, record = read(value)
            yield Entry(line, shape, record, 0, columns_of(value, names) if names else None)


class ParseSpan(Task[Chunk], frozen=True):
    step, version, activity = "span", 1, "Reading"
    span: Span
    reader: RowReader

    def run(self, store: Store, draft: Draft) -> Chunk:
        writer, data = ChunkWriter(), self.span.data
        for entry in self.reader.entries(read_json_lines(io.BytesIO(data), self.reader.settings)):
            writer.add(*entry)
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        return writer.pack().write(draft, self.key, lines)


class ParseFile(FanOut[ParsedFile, list[Result[Chunk]]], frozen=True):
    """Plain JSON lines are cut into spans that are parsed side by side. Any other file streams through one worker."""

    step, version, activity = "file", 1, "Reading"
    file: GrowingFile
    suffix: str
    reader: RowReader
    chunk_bytes: int

    @cached_property
    def layout(self) -> Layout:
        return detect_layout(self.file.path, self.file.snapshot.digest.bytes, self.reader.settings)

    def split(self, store: Store) -> list[Callable[[], list[Result[Chunk]]]]:
        path, size = self.file.path, self.file.snapshot.digest.bytes
        try:
            spans = find_spans(path, size, self.chunk_bytes) if self.layout.is_plain_json_lines else None
        except OSError as error:
            raise _cannot_read(error) from None
        if spans:
            return [partial(_parse_span, store, path, self.reader, start, end) for start, end in spans]
        return [partial(_parse_stream, store, path, self.reader, size, self.layout, self.chunk_bytes)]

    def gather(self, store: Store, parts: Sequence[list[Result[Chunk]]]) -> ParsedFile:
        placed, line = [], 0
        for part in parts:
            for result in part:
                placed.append(replace(result.summary, first_line=line))
                line += result.summary.lines
        return ParsedFile(self.key, self.file.snapshot.digest.xxh128, self.layout, placed)

    def count_made(self, parts: Sequence[list[Result[Chunk]]]) -> int:
        return sum(not result.reused for part in parts for result in part)


def parse_files(build: Build, sources: Sequence[Source]) -> dict[Source, Result[ParsedFile]]:
    """Parse each source, or find it parsed. The files that cannot be read are all named in one error.

    A file that is rewritten while it is read is read again, so no digest ever stands for a mixture.
    """
    parsed: dict[Source, Result[ParsedFile]] = {}
    problems: dict[Source, object] = {}
    pending = list(dict.fromkeys(sources))
    for _ in range(ATTEMPTS):
        tasks = {}
        for source in pending:
            try:
                file = GrowingFile(source.path, build.snapshots.take(source.path))
                tasks[source] = ParseFile(file, suffix_of(source.path), RowReader.of(source), chunks.CHUNK_BYTES)
            except OSError as error:
                problems[source] = _cannot_read(error)
        outcomes = build.runner.attempt(list(tasks.values()), expected=(UnreadableFile,))
        pending = []
        for (source, task), outcome in zip(tasks.items(), outcomes, strict=True):
            if isinstance(outcome, Result):
                named = replace(outcome.summary, name=source.name)
                parsed[source] = Result(outcome.key, named, outcome.reused, outcome.parts_made)
            elif isinstance(outcome, Rewritten) or not task.file.has_held():
                pending.append(source)
            else:
                problems[source] = outcome
    build.snapshots.save()
    problems |= dict.fromkeys(pending, KEEPS_CHANGING)
    raise_together(sorted({f"{source.name}: {problem}" for source, problem in problems.items()}))
    return parsed


def _parse_span(store: Store, path: Path, reader: RowReader, start: int, end: int) -> list[Result[Chunk]]:
    try:
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
    except OSError as error:
        raise _cannot_read(error) from None
    return [make_here(store, ParseSpan(Span(data), reader))]


def _parse_stream(
    store: Store, path: Path, reader: RowReader, size: int, layout: Layout, chunk_bytes: int
) -> list[Result[Chunk]]:
    try:
        return list(write_chunks(store, reader.entries(read_values(path, size, layout, reader.settings)), chunk_bytes))
    except FileNotFoundError as error:
        raise _cannot_read(error) from None


def _cannot_read(error: OSError) -> UnreadableFile:
    return UnreadableFile(
        f"it cannot be read ({error.strerror}). Check that it exists, its permissions, and any link to it."
    )
