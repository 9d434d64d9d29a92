"""What reading gives for a file, or for a pack of small ones."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from molecule_assets.core.records import Drop
from molecule_assets.engine.inputs import Stored
from molecule_assets.reading.chunk_writer import write_chunks
from molecule_assets.reading.chunks import Chunk, Entry
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.files.layout import Layout
from molecule_assets.reading.files.split_names import Use
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.store.objects import Store


class HowRead(msgspec.Struct, frozen=True):
    layout: Layout
    shapes: dict[str, int]
    readings: list[Reading]


class Member(NamedTuple):
    name: str
    digest: str
    how: HowRead
    rows: int


class ParsedFile(Stored, frozen=True):
    """One file, or a pack of small ones that share a chunk and go by the first one's name."""

    digest: str
    layout: Layout
    chunks: list[Chunk]
    audit: KeyAudit
    packed: tuple[tuple[str, int], ...] = ()  # for each file of a pack, its digest and which of `ways` is its own
    ways: tuple[HowRead, ...] = ()
    # These are not stored, since files with equal content share one object.
    name: str = ""
    use: Use | None = None
    teacher: str | None = None
    origin: str = ""  # the path of its source in the recipe
    limit: tuple[str, int] | None = None  # that path, and the source's limit

    def members(self) -> list[Member]:
        """The user's files that it stands for."""
        if not self.packed:
            return [Member(self.name, self.digest, HowRead(self.layout, self.shapes, self.audit.readings), self.rows)]
        (chunk,) = self.chunks
        return [
            Member(name, digest, self.ways[way], len(rows))
            for (name, rows), (digest, way) in zip(chunk.rows_by_file(), self.packed, strict=True)
        ]

    def with_chunks(self, chunks: Iterable[Chunk]) -> "ParsedFile":
        """This file, which is no pack, with these chunks as its own."""
        return replace(self, chunks=[chunk.in_file(self.name) for chunk in chunks])

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def shapes(self) -> dict[str, int]:
        return dict(sum((Counter(chunk.shapes) for chunk in self.chunks), Counter()))

    @property
    def first_drops(self) -> list[tuple[int, Drop]]:
        """The drops that each chunk kept as examples, by their line in the file."""
        return [(chunk.first_line + line, drop) for chunk in self.chunks for line, drop in chunk.first_drops]

    @property
    def dropped(self) -> Counter[str]:
        return sum((Counter(chunk.dropped) for chunk in self.chunks), Counter())


def write_joined(store: Store, file: ParsedFile, entries: Iterable[Entry], key: str, chunk_bytes: int) -> ParsedFile:
    """The file under a join's `key`, with these entries for its own. Its shapes stay as they were counted before."""
    written = [result.summary for result in write_chunks(store, entries, chunk_bytes)]
    if written:
        written[0] = replace(written[0], shapes=file.shapes)
    return replace(file, key=key).with_chunks(written)


def with_source(file: ParsedFile, source: Source) -> ParsedFile:
    """The file with its source's name and settings. A pack has its files' names already, and goes by the first."""
    settings = source.settings
    limit = (settings.path, settings.limit) if settings.limit else None
    file = replace(file, use=source.use, teacher=settings.name, origin=settings.path, limit=limit)
    if file.packed:
        return replace(file, name=file.chunks[0].files[0])
    return replace(file, name=source.name).with_chunks(file.chunks)
