"""Parse source files into chunks, reading only what has changed."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.core.errors import printable_name, raise_together
from molecule_assets.engine.inputs import Hint, Input, UserFile
from molecule_assets.engine.plugins.plugin import Plugin, read_plugin
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import FanOut, Result, Task, make_here
from molecule_assets.reading import chunks
from molecule_assets.reading.chunk_writer import ChunkWriter, write_chunks
from molecule_assets.reading.chunks import Chunk
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.files.growing import is_growing_in_mid_line, with_last_row_incomplete
from molecule_assets.reading.files.layout import FORMAT_OF_SUFFIX, Layout, detect_layout, suffix_of
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.files.spans import find_spans, spans_of, split_last_span
from molecule_assets.reading.files.streams import as_utf8, detect_compression, open_bytes
from molecule_assets.reading.formats import read_values
from molecule_assets.reading.formats.columnar import parts_of_parquet, read_parquet
from molecule_assets.reading.formats.json_lines import read_json_lines
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.speech_corpora import CORPORA
from molecule_assets.reading.speech_corpora.file_names import FILE_NAMES
from molecule_assets.reading.speech_corpora.manifests import ManifestFile
from molecule_assets.reading.stages.parsed_file import ParsedFile, with_source
from molecule_assets.reading.stages.rows import RowReader
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshot, Snapshots, still_holds

ATTEMPTS = 3
CHUNKS_IN_A_PART = 4  # of a Parquet file
MOST_LANES = 4  # workers on one compressed stream. Beyond that, unpacking it sets the pace
KEEPS_CHANGING = "it keeps being rewritten while it is read. Build again when that ends; appending is fine."


class ChangedWhileRead(UnreadableFile):
    """The file was changed, and not just appended to, while it was being read."""


class GrowingFile(Input, frozen=True):
    """A source file up to the size that it had when the build reached it, known by that content."""

    may_hold_inputs = False
    path: Path
    snapshot: Snapshot

    def identity(self) -> object:
        return self.snapshot.digest.xxh128

    @property
    def size(self) -> int:
        return self.snapshot.digest.bytes

    def has_held(self) -> bool:
        try:
            return still_holds(self.path, self.snapshot)
        except FileNotFoundError:
            return False

    def require_unchanged(self) -> None:
        if not self.has_held():
            raise ChangedWhileRead(KEEPS_CHANGING)


class FolderOfNames(GrowingFile, frozen=True):
    """A folder that is a manifest. Its files' names were listed beforehand, so nothing can change under its reader."""

    def has_held(self) -> bool:
        return True


class LineSpan(Input, frozen=True):
    """Whole lines of a JSON lines file."""

    data: bytes

    def identity(self) -> str:
        return digest_bytes(self.data)


class ParsedSpan(msgspec.Struct, frozen=True):
    chunk: Chunk
    audit: KeyAudit


class ParseSpan(Task[ParsedSpan], frozen=True):
    step, version, activity = "span", 5, "Reading"
    span: LineSpan
    reader: RowReader

    def run(self, store: Store, draft: Draft) -> ParsedSpan:
        writer = ChunkWriter()
        audit = KeyAudit()
        data = self.span.data
        for entry in self.reader.entries(read_json_lines(io.BytesIO(data), self.reader.settings), audit):
            writer.add(*entry)
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        return ParsedSpan(writer.pack().write(draft, self.key, lines), audit)

    def is_worth_storing(self, summary: ParsedSpan) -> bool:
        return summary.chunk.is_final


class ParsedPart(NamedTuple):
    place: int  # among its file's parts
    chunks: list[Chunk]
    audit: KeyAudit
    made: int  # how many of the chunks were not in the store


class InCorpus(Input, frozen=True):
    """How to read a speech manifest that is more than a file of rows."""

    layout: str
    companions: list[UserFile]
    facts: tuple[str, ...]

    @classmethod
    def of(cls, source: Source, snapshots: Snapshots) -> "InCorpus | None":
        if source.corpus is None:
            return None
        layout, found = source.corpus
        return cls(layout, [UserFile.of(path.name, path, snapshots) for path in found.companions], found.facts)


def layout_of(path: Path, size: int, settings: SourceSettings, corpus: InCorpus | None) -> Layout:
    if corpus is None or corpus.layout == "table":
        return detect_layout(path, size, settings)
    return Layout(corpus.layout, None if corpus.layout == FILE_NAMES else detect_compression(path))


def values_of(
    path: Path, size: int, layout: Layout, settings: SourceSettings, corpus: InCorpus | None
) -> Iterator[tuple[int, object]]:
    if corpus is None:
        return read_values(path, size, layout, settings)
    companions = {file.name: file.path for file in corpus.companions}
    return CORPORA[corpus.layout].read(ManifestFile(path, size, settings, companions, corpus.facts))


class ParseFile(FanOut[ParsedFile, list[ParsedPart]], frozen=True):
    """Parse one file. JSON lines and Parquet are cut into parts for several workers, and others stream through one."""

    step, version, activity = "file", 8, "Reading"
    file: GrowingFile
    suffix: str
    reader: RowReader
    chunk_bytes: int
    corpus: InCorpus | None = None
    workers: Hint[int] = Hint(1)  # its share of them
    may_grow: bool = False  # as a teacher's output does
    ends_in_mid_row: bool = False
    reads_every_sheet: bool = False  # whatever split its name says

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.file.path, self.file.size, self.reader.settings, self.corpus)

    def split(self, store: Store) -> list[Callable[[], list[ParsedPart]]]:
        path = self.file.path
        with _explaining(OSError):
            layout = self.layout
            spans = find_spans(path, self.file.size, self.chunk_bytes) if layout.is_plain_json_lines else None
            if spans:
                if self.may_grow:
                    spans = split_last_span(path, spans, self.chunk_bytes)
                return [partial(self._parse_span, store, start, end) for start, end in spans]
            if layout.format == "jsonl" and not self.corpus:
                lanes = self.workers.value if layout.is_quick_to_unpack and self.file.size > self.chunk_bytes else 1
                return [partial(self._parse_lane, store, layout, lane, lanes) for lane in range(lanes)]
            if layout == Layout("parquet") and not self.corpus:
                parts = parts_of_parquet(path, CHUNKS_IN_A_PART * self.chunk_bytes)
                if parts:
                    return [partial(self._parse_rows, store, rows) for rows in parts]
        return [partial(self._parse_whole, store, layout)]

    def gather(self, store: Store, parts: Sequence[list[ParsedPart]]) -> ParsedFile:
        placed = []
        audit = KeyAudit()
        line = 0
        for part in sorted(chain.from_iterable(parts), key=lambda part: part.place):
            audit.add(part.audit, line)
            for chunk in part.chunks:
                placed.append(replace(chunk, first_line=line))
                line += chunk.lines
        return ParsedFile(self.key, self.file.snapshot.digest.xxh128, self.layout, placed, audit)

    def count_made(self, parts: Sequence[list[ParsedPart]]) -> int:
        return sum(part.made for part in chain.from_iterable(parts))

    def _parse_span(self, store: Store, start: int, end: int) -> list[ParsedPart]:
        with _explaining(OSError), self.file.path.open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
        return [self._part_of_span(store, start, data)]

    def _parse_lane(self, store: Store, layout: Layout, lane: int, lanes: int) -> list[ParsedPart]:
        """Parse one worker's share of a stream's spans. Each unpacks all of it, so no text passes between them."""
        with _explaining(FileNotFoundError), open_bytes(self.file.path, self.file.size, layout.compression) as stream:
            if (layout.encoding, layout.line_end) != ("utf-8", "\n"):
                stream = as_utf8(stream, str(layout.encoding), layout.line_end)
            spans = islice(enumerate(spans_of(stream, self.chunk_bytes)), lane, None, lanes)
            return [self._part_of_span(store, place, data) for place, data in spans]

    def _parse_rows(self, store: Store, rows: range) -> list[ParsedPart]:
        with _explaining(FileNotFoundError), self.file.path.open("rb") as file:
            part = self._part_of_values(store, rows.start, read_parquet(file, self.reader.settings, rows))
        if part.chunks:  # with every column ignored there are no rows
            part.chunks[-1] = replace(part.chunks[-1], lines=len(rows))
        return [part]

    def _parse_whole(self, store: Store, layout: Layout) -> list[ParsedPart]:
        with _explaining(FileNotFoundError):
            settings = replace(self.reader.settings, use="train") if self.reads_every_sheet else self.reader.settings
            values = values_of(self.file.path, self.file.size, layout, settings, self.corpus)
            if self.ends_in_mid_row:
                values = with_last_row_incomplete(values)
            return [self._part_of_values(store, 0, values)]

    def _part_of_span(self, store: Store, place: int, data: bytes) -> ParsedPart:
        result = make_here(store, ParseSpan(LineSpan(data), self.reader))
        return ParsedPart(place, [result.summary.chunk], result.summary.audit, made=int(not result.reused))

    def _part_of_values(self, store: Store, place: int, values: Iterator[tuple[int, object]]) -> ParsedPart:
        audit = KeyAudit()
        results = list(write_chunks(store, self.reader.entries(values, audit), self.chunk_bytes))
        made = sum(not result.reused for result in results)
        return ParsedPart(place, [result.summary for result in results], audit, made)


def prepare_plugin(build: Build, source: Source) -> Plugin | None:
    return build.once(_read_plugin, source.settings.prepare) if source.settings.prepare else None


def _read_plugin(build: Build, reference: str) -> Plugin:
    return read_plugin(build.project.root, reference)


def parse_files(build: Build, sources: Sequence[Source]) -> dict[Source, Result[ParsedFile]]:
    """Parse each source, or find it parsed. The files that cannot be read are all named in one error.

    A file that is rewritten while it is read is read again, so no digest ever stands for a mixture.
    """
    parsed: dict[Source, Result[ParsedFile]] = {}
    problems: dict[Source, object] = {}
    pending = list(dict.fromkeys(sources))
    for _ in range(ATTEMPTS):
        files = {}
        tasks = {}
        for source in pending:
            try:
                file = _as_it_is_now(source, build.snapshots)
                is_cut = _format_of(source) in ("csv", "tsv") and is_growing_in_mid_line(file.path, file.snapshot)
                files[source] = file, InCorpus.of(source, build.snapshots), is_cut
            except OSError as error:
                problems[source] = _cannot_read(error)
        total = max(1, sum(file.size for file, _, _ in files.values()))
        for source, (file, corpus, is_cut) in files.items():
            reader = RowReader.of(source, prepare_plugin(build, source))
            workers = Hint(min(max(1, round(build.runner.width * file.size / total)), MOST_LANES))
            suffix, may_grow = suffix_of(source.path), source.listing.kind == "teacher"
            every_sheet = _reads_every_sheet(source)
            tasks[source] = ParseFile(
                file, suffix, reader, chunks.CHUNK_BYTES, corpus, workers, may_grow, is_cut, every_sheet
            )
        outcomes = build.runner.attempt(list(tasks.values()), expected=(UnreadableFile,))
        pending = []
        for (source, task), outcome in zip(tasks.items(), outcomes, strict=True):
            if isinstance(outcome, Result):
                parsed[source] = Result(
                    outcome.key, with_source(outcome.summary, source), outcome.reused, outcome.parts_made
                )
            elif isinstance(outcome, ChangedWhileRead) or not task.file.has_held():
                pending.append(source)
            else:
                problems[source] = outcome
    build.snapshots.save()
    problems |= dict.fromkeys(pending, KEEPS_CHANGING)
    raise_together(sorted({f"{printable_name(source.name)}: {problem}" for source, problem in problems.items()}))
    return parsed


def _as_it_is_now(source: Source, snapshots: Snapshots) -> GrowingFile:
    digest = source.names_digest
    if digest:
        return FolderOfNames(source.path, snapshots.take_folder(source.path, digest))
    return GrowingFile(source.path, snapshots.take(source.path))


def _format_of(source: Source) -> str | None:
    return source.settings.format or FORMAT_OF_SUFFIX.get(suffix_of(source.path))


def _reads_every_sheet(source: Source) -> bool:
    has_one_use = bool(source.settings.use) or source.use in ("val", "test") or source.is_benchmark
    return has_one_use and _format_of(source) == "spreadsheet"


@contextmanager
def _explaining(kind: type[OSError]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise _cannot_read(error) from None


def _cannot_read(error: OSError) -> UnreadableFile:
    return UnreadableFile(
        f"it cannot be read ({error.strerror}). Check that it exists, its permissions, and any link to it."
    )
