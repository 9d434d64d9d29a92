"""Read many small files into shared chunks, since a chunk of its own costs each file milliseconds at every stage.

A file that unpacks to much, or that has a drop or needs a note of its own, is read alone.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec.structs import replace

from molecule_assets.engine.grouping import stable_groups
from molecule_assets.engine.inputs import Hint
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Result, Task, make_here
from molecule_assets.reading import chunks
from molecule_assets.reading.chunk_writer import ChunkWriter, is_unicode
from molecule_assets.reading.chunks import Entry, RecordType, StoreChunk, type_of
from molecule_assets.reading.discovery.answers import ANSWERS_FOLDER
from molecule_assets.reading.discovery.discover import Source, SourceList
from molecule_assets.reading.files.layout import BINARY_FORMATS, HEAD_BYTES, Layout, layout_of_head
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.files.streams import read_head
from molecule_assets.reading.formats import read_stream
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.rows.evidence import UNPAIRED
from molecule_assets.reading.stages.doubts import concerns_settled, has_doubts
from molecule_assets.reading.stages.parse import GrowingFile, parse_files
from molecule_assets.reading.stages.parsed_file import HowRead, ParsedFile, with_source
from molecule_assets.reading.stages.rows import RowReader
from molecule_assets.reading.stages.warnings import warnings_of
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

LEAST_FILES = 64  # small ones in a list, for packing to be worth while
MEAN_FILES = 1000  # in a pack
MOST_FILES = 4000
SMALL_SHARE = 16  # of a chunk
MOST_UNPACKED = 16  # times its size, so that a pack of compressed files stays small too
PACKED_TYPES = (RecordType.DOCUMENT, RecordType.CONVERSATION)


class _SmallFile(NamedTuple):
    name: str
    digest: str
    layout: Layout
    entries: list[Entry]
    audit: KeyAudit
    warnings: list[tuple[str, str]]  # their causes and keys

    @property
    def traits(self) -> object:
        """What the files of a chunk must share, since `where` and warnings go by the first one's audit."""
        return self.audit.columns, self.audit.found_fields, self.warnings


class ParsePack(Task[list[ParsedFile]], frozen=True):
    """Parse small files into chunks, each of files that stand in a row. Those that none has are to be read alone."""

    step, version, activity = "pack", 6, "Reading"
    files: dict[str, GrowingFile]
    reader: RowReader
    settled: list[str]  # the concerns that raise no doubt
    source: Hint[Source]  # any of them. All of it that bears on doubts and warnings is in the two fields above

    def run(self, store: Store, draft: Draft) -> list[ParsedFile]:
        read = (self._read(name, file) for name, file in self.files.items())
        packs = []
        for traits, run in groupby(read, lambda file: file.traits if file else None):
            if traits:
                packs.append(self._pack(store, [file for file in run if file]))
        return packs

    def _read(self, name: str, file: GrowingFile) -> _SmallFile | None:
        """A file's entries, or None if it must be read alone."""
        settings = self.reader.settings
        audit = KeyAudit()
        most = min(HEAD_BYTES, MOST_UNPACKED * file.size + 1)
        try:
            compression, data = read_head(file.path, file.size, most)
            layout = layout_of_head(file.path, compression, data, settings)
            if len(data) == most or layout.format in BINARY_FORMATS:  # it may unpack to much
                return None
            entries = list(self.reader.entries(read_stream(io.BytesIO(data), layout, settings), audit))
        except (UnreadableFile, OSError):
            return None
        has_remarks = UNPAIRED in audit.sightings or has_doubts(self.source.value, audit)
        if has_remarks or not all(
            type_of(entry.record) in PACKED_TYPES and is_unicode(entry.record) for entry in entries
        ):
            return None
        warnings = sorted((warning.cause, warning.key) for warning in warnings_of(self.source.value, audit))
        return _SmallFile(name, file.snapshot.digest.xxh128, layout, entries, audit, warnings)

    def _pack(self, store: Store, run: list[_SmallFile]) -> ParsedFile:
        writer = ChunkWriter()
        members = []
        ways: list[HowRead] = []
        for file in run:
            for entry in file.entries:
                writer.add(*entry)
            shapes = dict(Counter(entry.shape for entry in file.entries if entry.shape))
            how = HowRead(file.layout, shapes, file.audit.readings)
            if how not in ways:
                ways.append(how)
            members.append((file.digest, ways.index(how)))
        chunk = make_here(store, StoreChunk(writer.pack())).summary
        names = tuple(file.name for file in run)
        ends = tuple(accumulate(len(file.entries) for file in run))
        chunk = replace(chunk, files=names, ends=ends)
        return ParsedFile(self.key, "", run[0].layout, [chunk], run[0].audit, tuple(members), tuple(ways))


def parse_in_packs(build: Build, lists: Sequence[Sequence[Source]]) -> list[dict[Source, Result[ParsedFile]]]:
    """Parse each list as `parse_files` does, in its order. A pack stands under its first file alone."""
    packs_by_list = _make_packs(build, lists)
    names_by_list = []  # of the files that are in a pack
    unpacked = []
    for sources, packs in zip(lists, packs_by_list, strict=True):
        packed = {name for pack in packs.values() for name in pack.summary.chunks[0].files}
        names_by_list.append(packed)
        unpacked += [source for source in sources if source.name not in packed]
    alone = parse_files(build, unpacked)

    results = []
    for sources, packs, packed in zip(lists, packs_by_list, names_by_list, strict=True):
        parsed = {}
        for source in sources:
            if source.name in packs:
                parsed[source] = packs[source.name]
            elif source.name not in packed:
                parsed[source] = alone[source]
        results.append(parsed)
    return results


def _make_packs(build: Build, lists: Sequence[Sequence[Source]]) -> list[dict[str, Result[ParsedFile]]]:
    """Each list's packs, by the names of their first files. The tasks of all the lists share the workers."""
    groups = [(number, group) for number, sources in enumerate(lists) for group in _groups(build, sources)]
    outcomes = build.runner.attempt([_plan(build, group) for _, group in groups], expected=(UnreadableFile,))
    packs_by_list: list[dict[str, Result[ParsedFile]]] = [{} for _ in lists]
    for (number, group), outcome in zip(groups, outcomes, strict=True):
        packs_by_list[number].update(_packs_in(outcome, group[0]))
    return packs_by_list


def _packs_in(outcome: Result[list[ParsedFile]] | Exception, like: Source) -> Iterator[tuple[str, Result[ParsedFile]]]:
    """A task's packs, with their first files' names. If a file changed there are none, and each is read alone."""
    if isinstance(outcome, Result):
        for pack in outcome.summary:
            pack = with_source(pack, like)
            yield pack.name, Result(pack.key, pack, outcome.reused, parts_made=int(not outcome.reused))


def _plan(build: Build, group: list[Source]) -> ParsePack:
    files = {}
    for source in group:
        snapshot = build.snapshots.taken(source.path)
        if snapshot:
            files[source.name] = GrowingFile(source.path, snapshot)
    source = replace(group[0], listing=SourceList())
    return ParsePack(files, RowReader.of(source, None), concerns_settled(source), Hint(source))


def _groups(build: Build, sources: Sequence[Source]) -> Iterator[list[Source]]:
    if len(sources) < LEAST_FILES:
        return
    sizes = {}
    for source in sources:
        size = _size_if_packable(build, source)
        if size is not None:
            sizes[source.name] = size
    if len(sizes) < LEAST_FILES:
        return

    def chance_of(source: Source) -> float:
        return 1 / MEAN_FILES + 2 * sizes[source.name] / chunks.CHUNK_BYTES

    for is_packable, alike in groupby(sources, lambda source: source.name in sizes and (source.settings, source.use)):
        run = list(alike)
        if is_packable and len(run) > 1:
            yield from stable_groups(run, lambda source: source.name, chance_of, MOST_FILES)


def _size_if_packable(build: Build, source: Source) -> int | None:
    if source.is_prompts or source.name.startswith(f"{ANSWERS_FOLDER}/"):  # see Chunk.has_prompts_to_ask
        return None
    if source.audio_field or source.settings.prepare or source.name.lower().endswith((".warc", ".wet")):
        return None
    snapshot = build.snapshots.take_if_readable(source.path)
    return snapshot.digest.bytes if snapshot and snapshot.digest.bytes <= chunks.CHUNK_BYTES // SMALL_SHARE else None
