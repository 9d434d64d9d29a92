"""Read many small files into shared chunks, since a chunk of its own costs each file milliseconds at every stage.

A file about which there is anything to say, such as a drop or a warning, is read alone, so that it is named.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import replace

from molecule_assets.engine.inputs import Hint
from molecule_assets.engine.tasks import Result, Task, make_here
from molecule_assets.records import pack_records
from molecule_assets.sources.discover import Listing, Source
from molecule_assets.sources.formats import read_values
from molecule_assets.sources.layout import Layout, detect_layout
from molecule_assets.sources.limits import UnreadableFile
from molecule_assets.sources.unread import KeyAudit
from molecule_assets.stages import chunks
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunk_writer import ChunkWriter
from molecule_assets.stages.chunks import Entry, RecordType, StoreChunk, type_of
from molecule_assets.stages.read.parse import GrowingFile, parse_files
from molecule_assets.stages.read.parsed_file import HowRead, ParsedFile, named
from molecule_assets.stages.read.rows import RowReader
from molecule_assets.stages.read.warnings import warnings_of
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

LEAST_FILES = 64  # in a row, for packing to be worth while
MEAN_FILES, MOST_FILES = 1000, 4000  # in a pack
SMALL_SHARE = 16  # of a chunk
PACKED_TYPES = (RecordType.DOCUMENT, RecordType.CONVERSATION)


class _Read(NamedTuple):
    name: str
    digest: str
    layout: Layout
    entries: list[Entry]
    audit: KeyAudit


class ParsePack(Task[list[ParsedFile]], frozen=True):
    """Each result is one chunk, of files that stand in a row. The files that none has are to be read alone."""

    step, version, activity = "pack", 1, "Reading"
    files: dict[str, GrowingFile]
    reader: RowReader
    source: Hint[Source]  # any of them, for its settings

    def run(self, store: Store, draft: Draft) -> list[ParsedFile]:
        read = (self._read(name, file) for name, file in self.files.items())
        # `where` applies to the files that have its column, so those in a chunk must have the same ones.
        runs = (list(run) for alike, run in groupby(read, lambda one: one and [one.audit.columns]) if alike)
        return [self._pack(store, [one for one in run if one]) for run in runs]

    def _read(self, name: str, file: GrowingFile) -> _Read | None:
        settings, audit = self.reader.settings, KeyAudit()
        try:
            layout = detect_layout(file.path, file.size, settings)
            if layout.compression or layout.format in ("parquet", "arrow", "spreadsheet"):  # it may unpack to much
                return None
            entries = list(self.reader.entries(read_values(file.path, file.size, layout, settings), audit))
        except (UnreadableFile, OSError):
            return None
        has_remarks = audit.unpaired or audit.past_the_options or any(warnings_of(self.source.value, audit))
        if has_remarks or not all(type_of(entry.record) in PACKED_TYPES and _is_unicode(entry) for entry in entries):
            return None
        return _Read(name, file.snapshot.digest.xxh128, layout, entries, audit)

    def _pack(self, store: Store, run: list[_Read]) -> ParsedFile:
        writer, audit, members = ChunkWriter(), KeyAudit(), []
        ways: dict[tuple[Layout, tuple[tuple[str, int], ...]], int] = {}
        for one in run:
            for entry in one.entries:
                writer.add(*entry)
            audit.add(one.audit)
            shapes = Counter(entry.shape for entry in one.entries if entry.shape)
            members.append((one.digest, ways.setdefault((one.layout, tuple(shapes.items())), len(ways))))
        chunk = make_here(store, StoreChunk(writer.pack())).summary
        names, ends = tuple(one.name for one in run), tuple(accumulate(len(one.entries) for one in run))
        how = tuple(HowRead(layout, dict(shapes)) for layout, shapes in ways)
        chunk = replace(chunk, files=names, ends=ends)
        return ParsedFile(self.key, "", run[0].layout, [chunk], audit, tuple(members), how)


def _is_unicode(entry: Entry) -> bool:
    try:
        return bool(pack_records(entry.record))
    except UnicodeEncodeError:
        return False


def parse_in_packs(build: Build, lists: Sequence[Sequence[Source]]) -> list[dict[Source, Result[ParsedFile]]]:
    """As `parse_files` does for each list, in its order, but that a pack stands under its first file alone."""
    plans = [[(group, _plan(build, group)) for group in _groups(build, sources)] for sources in lists]
    outcomes = iter(build.runner.attempt([task for own in plans for _, task in own], expected=(UnreadableFile,)))
    packs: list[dict[str, Result[ParsedFile] | None]] = [{} for _ in lists]  # None for a pack's later files
    for own, packed in zip(plans, packs, strict=True):
        for (group, _), outcome in zip(own, outcomes, strict=False):
            for file in outcome.summary if isinstance(outcome, Result) else ():
                assert isinstance(outcome, Result)
                first, *later = file.chunks[0].files
                summary = replace(named(file, group[0]), name=first)
                packed |= dict.fromkeys(later) | {first: Result(file.key, summary, outcome.reused, not outcome.reused)}
    pairs = list(zip(lists, packs, strict=True))
    alone = parse_files(build, [one for sources, packed in pairs for one in sources if one.name not in packed])
    return [
        {one: result for one in sources if (result := packed[one.name] if one.name in packed else alone[one])}
        for sources, packed in pairs
    ]


def _plan(build: Build, group: list[Source]) -> ParsePack:
    files = {one.name: GrowingFile(one.path, taken) for one in group if (taken := build.snapshots.taken(one.path))}
    return ParsePack(files, RowReader.of(group[0], None), Hint(replace(group[0], listing=Listing())))


def _groups(build: Build, sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Each file decides for itself whether a group ends with it, so that adding one changes only its own group."""
    if len(sources) < LEAST_FILES:
        return
    sizes = {one.name: _size_if_packable(build, one) for one in sources}
    for alike, own in groupby(sources, lambda one: sizes[one.name] is not None and (one.settings, one.use)):
        if alike and len(run := list(own)) >= LEAST_FILES:
            group = []
            for source in run:
                group.append(source)
                chance = 1 / MEAN_FILES + 2 * (sizes[source.name] or 0) / chunks.CHUNK_BYTES
                if crc32(source.name.encode()) < chance * 2**32 or len(group) == MOST_FILES or source is run[-1]:
                    yield group
                    group = []


def _size_if_packable(build: Build, source: Source) -> int | None:
    if source.audio_field or source.settings.prepare or source.name.lower().endswith((".warc", ".wet")):
        return None
    snapshot = build.snapshots.take_if_readable(source.path)
    return snapshot.digest.bytes if snapshot and snapshot.digest.bytes <= chunks.CHUNK_BYTES // SMALL_SHARE else None
