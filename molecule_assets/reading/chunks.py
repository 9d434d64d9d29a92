"""A chunk: a few MiB of parsed records, their columns, and a table of what merging needs to know about each."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import pairwise, starmap
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.core.columns import NO_COLUMNS, RowColumns, Value, unpack_row_columns
from molecule_assets.core.records import (
    PREPARE_FAILED,
    TO_ASK,
    Conversation,
    Drop,
    Record,
    Utterance,
    drop_of,
    unpack_records,
    unpack_some_records,
)
from molecule_assets.engine.exchange import Table
from molecule_assets.engine.inputs import Input, Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store

CHUNK_BYTES = 4 << 20
RECORDS_FILE = "records.msgpack"
TABLE_FILE = "table.bin"
COLUMNS_FILE = "columns.msgpack"
LOOKUPS_FILE = "lookups.msgpack"
GOLD_FILE = "gold.msgpack"
FINGERPRINTS_FILE = "fingerprints.msgpack"
HELD_OUT_AS = "split.held out as"  # the lookup that marks a row of a test split, with the detail of its drop
ID_OF_PROMPT_ROW = "ask.row"  # the lookup with the id of the row that an answer was asked for
ID_AS_READ = "record.id as read"  # the lookup with the id that a row had before it was rewritten, or became a bare drop
HASHES_AS_ASKED = "ask.hashes"  # the lookup with the hashes of an answer's prompt, from before any rewriting
DOCUMENT_ID = "ask.made from"  # the lookup that every record of the journal has: its document's id, or else empty
REWRITTEN_BY = "ask.rewritten by"  # the lookup that names the rewriters that changed a prompt before it was sent
TABLE = np.dtype(
    [
        ("line", "<u8"),
        ("sample", "<u4"),
        ("hash", "<u8", (2,)),
        ("split", "<u8"),  # a hash of what decides the split
        ("opening", "<u8"),  # the same, but for any space around a document or a conversation's first prompt
        ("prompt", "<u8"),  # a hash of all that comes before its last answer, but for space around each turn
        ("rejected", "<u8"),  # the first half of the `hash` that its rejected answer would have as a record
        ("bytes", "<u4"),
        ("answer_chars", "<u4"),
        ("teacher", "<u2"),  # 0 for its file, and else 1 more than its place in the chunk's `teachers`
        ("type", "u1"),
        ("flags", "u1"),
    ]
)


class RecordType(IntEnum):
    DROP = 0
    DOCUMENT = 1
    CONVERSATION = 2
    UTTERANCE = 3
    UNJOINED = 4  # a batch job's request or result


class Flag(IntEnum):
    """The bits of the table's `flags`."""

    HAS_REJECTED = 1
    HAS_GOLD = 2
    HAS_PROMPT = 4  # a drop that is still a conversation
    MARKED_BAD = 8
    SET_ASIDE = 16  # a drop that is no failure of its teacher's
    PROMPT_ALONE = 32
    TEST_SPLIT = 64  # it is read only so that its copies can be held out
    CUT_OFF = 128  # a drop whose teacher did not finish


def type_of(record: Record) -> RecordType:
    return RecordType.DROP if drop_of(record) else _TYPES.get(type(record), RecordType.UNJOINED)


_TYPES = {
    Drop: RecordType.DROP,
    str: RecordType.DOCUMENT,
    Conversation: RecordType.CONVERSATION,
    Utterance: RecordType.UTTERANCE,
}


class Entry(NamedTuple):
    """A record at its address, which is its file, its line and its sample number."""

    line: int
    shape: str | None
    record: Record
    sample: int = 0
    columns: Mapping[str, Value] | None = None
    lookups: Mapping[str, Value] | None = None  # columns that only `where` and `by` see
    teacher: str | None = None


class Chunk(Stored, frozen=True):
    """A stored run of records, and the place in the user's files that they come from.

    Equal content shares one object, so the store keeps no place. `in_file` gives one. Every chunk of a corpus has it,
    whether the chunk is a part of one file or holds many small ones.
    """

    may_hold_inputs = False
    digest: str  # of the records alone, so their tokens are reused when only line numbers or columns change
    columns_digest: str | None
    types: list[int]  # how many records there are of each RecordType
    shapes: dict[str, int]
    dropped: dict[str, int]
    first_drops: list[tuple[int, Drop]]  # one for each reason, with its line
    teachers: list[str]
    has_lookups: bool
    has_gold: bool
    fingerprints: tuple[str, ...] = ()  # the columns of fingerprints.py that it stores
    has_test_rows: bool = False
    lines: int = 0  # how many lines a span covers
    first_line: int = 0  # what to add to its line numbers, which count from the span's start
    files: tuple[str, ...] = ()  # the names of the files that its rows are from, in order
    ends: tuple[int, ...] = ()  # for each of those, the row after its last

    def identity(self) -> object:
        return self.key, self.first_line, key_of(self.files, self.ends)

    def in_file(self, name: str) -> "Chunk":
        """This chunk, with all of its rows in one file."""
        return replace(self, files=(name,), ends=(self.rows,))

    def without_place(self) -> "Chunk":
        """This chunk for a task whose result stays good when the file is renamed, or lines are added above it."""
        return replace(self, first_line=0, files=())

    def file_of(self, row: int) -> str:
        return self.files[bisect_right(self.ends, row)]

    def file_numbers(self) -> np.ndarray:
        """For each row, the position of its file in `files`."""
        return np.repeat(np.arange(len(self.ends)), np.diff(self.ends, prepend=0))

    def rows_by_file(self) -> Iterator[tuple[str, range]]:
        """Each file's name, with its rows."""
        return zip(self.files, starmap(range, pairwise((0, *self.ends))), strict=True)

    @property
    def rows(self) -> int:
        return sum(self.types)

    @property
    def is_final(self) -> bool:
        """Whether it may be cached. It may not if the user's function failed, perhaps for a passing reason."""
        return PREPARE_FAILED not in self.dropped

    @property
    def has_prompts_to_ask(self) -> bool:
        """Then all its prompts that stand alone are for `ask`, since such a file shares a chunk with no other kind."""
        return TO_ASK.reason in self.dropped

    def count(self, *types: RecordType) -> int:
        return sum(self.types[record_type] for record_type in types)

    @property
    def records(self) -> StoredFile:
        return StoredFile(self.key, RECORDS_FILE, self.digest)


class PackedChunk(Input, frozen=True):
    """A chunk's files, before it has a key."""

    files: dict[str, bytes]
    types: list[int]
    shapes: dict[str, int]
    drops: list[tuple[int, Drop]]
    teachers: list[str]
    fingerprints: tuple[str, ...]
    has_test_rows: bool

    def identity(self) -> object:
        return [digest_bytes(data) for data in self.files.values()], self.shapes, self.teachers

    def write(self, draft: Draft, key: str, lines: int = 0) -> Chunk:
        for name, data in self.files.items():
            draft.write(name, data)
        return Chunk(
            key,
            digest=draft.files[RECORDS_FILE].xxh128,
            columns_digest=draft.files[COLUMNS_FILE].xxh128 if COLUMNS_FILE in self.files else None,
            types=self.types,
            shapes=self.shapes,
            dropped=dict(Counter(drop.reason for _, drop in self.drops)),
            first_drops=list({drop.reason: (line, drop) for line, drop in reversed(self.drops)}.values()),
            teachers=self.teachers,
            has_lookups=LOOKUPS_FILE in self.files,
            has_gold=GOLD_FILE in self.files,
            fingerprints=self.fingerprints,
            has_test_rows=self.has_test_rows,
            lines=lines,
        )


class StoreChunk(Task[Chunk], frozen=True):
    """A chunk that is named by its content, as those cut from a stream are."""

    step, version, activity = "chunk", 9, "Reading"
    packed: PackedChunk

    def run(self, store: Store, draft: Draft) -> Chunk:
        return self.packed.write(draft, self.key)

    def is_worth_storing(self, summary: Chunk) -> bool:
        return summary.is_final


def load_records(store: Store, records: StoredFile) -> list[Record]:
    return unpack_records(records.read(store))


def load_some_records(store: Store, records: StoredFile, rows: Iterable[int]) -> Iterator[Record]:
    return unpack_some_records(records.read(store), rows)


def load_table(store: Store, chunk: Chunk) -> np.ndarray:
    """A copy of the chunk's table, with lines numbered as in its file."""
    table = np.frombuffer(bytearray(store.read(chunk.key, TABLE_FILE)), TABLE)  # `copy` goes field by field
    table["line"] += chunk.first_line
    return table


def rows_to_ask(chunk: Chunk, table: np.ndarray | Table) -> np.ndarray:
    return np.flatnonzero((table["flags"] & Flag.PROMPT_ALONE != 0) & chunk.has_prompts_to_ask)


def load_row_columns(store: Store, chunk: Chunk) -> RowColumns:
    return unpack_row_columns(store.read(chunk.key, COLUMNS_FILE)) if chunk.columns_digest else NO_COLUMNS


def load_lookups(store: Store, chunk: Chunk) -> RowColumns:
    return unpack_row_columns(store.read(chunk.key, LOOKUPS_FILE)) if chunk.has_lookups else NO_COLUMNS


def load_golds(store: Store, chunk: Chunk) -> dict[int, str]:
    """The chunk's gold answers, by the prompt's hash."""
    return msgspec.msgpack.decode(store.read(chunk.key, GOLD_FILE), type=dict[int, str]) if chunk.has_gold else {}


def load_entries(store: Store, chunks: Collection[Chunk]) -> Iterator[Entry]:
    """The chunks' entries, for a step that writes them again. They have no shapes, of which only counts are kept."""
    for chunk in chunks:
        table = load_table(store, chunk)
        columns = load_row_columns(store, chunk)
        lookups = load_lookups(store, chunk)
        lines = table["line"].tolist()
        teachers = table["teacher"].tolist()
        names = [None, *chunk.teachers]
        for row, record in enumerate(load_records(store, chunk.records)):
            yield Entry(
                lines[row], None, record, columns.sample(row), columns.of(row), lookups.of(row), names[teachers[row]]
            )
