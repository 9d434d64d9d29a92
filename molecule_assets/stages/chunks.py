"""A chunk: a few MiB of parsed records, their columns, and a table of what merging needs to know about each."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from molecule_assets.columns import NO_COLUMNS, RowColumns, Value, pack_row_columns, unpack_row_columns
from molecule_assets.engine.inputs import Input, Stored, StoredFile
from molecule_assets.engine.tasks import Result, Task, make_here
from molecule_assets.records import (
    PREPARE_FAILED,
    Conversation,
    Drop,
    Record,
    Utterance,
    pack_records,
    unpack_records,
)
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store

CHUNK_BYTES = 4 << 20
RECORDS_FILE, TABLE_FILE, COLUMNS_FILE = "records.msgpack", "table.bin", "columns.msgpack"
# `split` is a hash of what decides the split, and `prompt` one of all that comes before a conversation's last answer.
TABLE = np.dtype(
    [("line", "<u8"), ("hash", "<u8", (2,)), ("split", "<u8"), ("prompt", "<u8"), ("bytes", "<u4"), ("type", "u1")]
)
NO_HASH = bytes(16)
NOT_UNICODE = Drop(
    "bad_encoding",
    "holds half of a character or bytes in another encoding. If the whole file is in another, set encoding",
)


class RecordType(IntEnum):
    DROP = 0
    DOCUMENT = 1
    CONVERSATION = 2
    UTTERANCE = 3
    UNJOINED = 4  # a batch job's request or result


def type_of(record: Record) -> RecordType:
    return _TYPES.get(type(record), RecordType.UNJOINED)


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


class Chunk(Stored, frozen=True):
    digest: str  # of the records alone, so their tokens are reused when only line numbers or columns change
    columns_digest: str | None
    types: list[int]  # how many records there are of each RecordType
    shapes: dict[str, int]
    dropped: dict[str, int]
    first_drops: list[tuple[int, Drop]]  # one for each reason, with its line
    lines: int = 0  # how many lines a span covers
    first_line: int = 0  # what to add to its line numbers, which count from the span's start

    def identity(self) -> object:
        return self.key, self.first_line

    def is_present(self, store: Store) -> bool:
        return store.is_untouched(self.key)  # a release links to its files, so a stray write there reaches them

    @property
    def rows(self) -> int:
        return sum(self.types)

    @property
    def is_final(self) -> bool:
        """The user's function may have failed for a passing reason, so such a chunk is not cached."""
        return PREPARE_FAILED not in self.dropped

    def count(self, *types: RecordType) -> int:
        return sum(self.types[one] for one in types)

    @property
    def records(self) -> StoredFile:
        return StoredFile(self.key, RECORDS_FILE, self.digest)


class PackedChunk(Input, frozen=True):
    """A chunk's files, before it has a key."""

    files: dict[str, bytes]
    types: list[int]
    shapes: dict[str, int]
    drops: list[tuple[int, Drop]]

    def identity(self) -> object:
        return [digest_bytes(data) for data in self.files.values()], self.shapes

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
            lines=lines,
        )


class StoreChunk(Task[Chunk], frozen=True):
    """A chunk that is named by its content, as those cut from a stream are."""

    step, version, activity = "chunk", 3, "Reading"
    packed: PackedChunk

    def run(self, store: Store, draft: Draft) -> Chunk:
        return self.packed.write(draft, self.key)

    def is_worth_storing(self, summary: Chunk) -> bool:
        return summary.is_final


class ChunkWriter:
    def __init__(self) -> None:
        self.size = 0
        self._packed: list[bytes] = []
        self._lines: list[int] = []
        self._types: list[int] = []
        self._hashes: list[bytes] = []
        self._splits: list[bytes] = []
        self._prompts: dict[int, int] = {}  # by row, where it is not the split's hash
        self._shapes: list[str | None] = []
        self._drops: list[tuple[int, Drop]] = []
        self._samples: dict[int, int] = {}  # these two are by row, and hold only the rows that have some
        self._columns: dict[int, Mapping[str, Value]] = {}

    def add(
        self, line: int, shape: str | None, record: Record, sample: int = 0, columns: Mapping[str, Value] | None = None
    ) -> None:
        try:
            packed = pack_records(record)
        except UnicodeEncodeError:
            record = NOT_UNICODE
            packed = pack_records(record)
        if type(record) is str:
            kind, identity = RecordType.DOCUMENT, xxh3_128_digest(packed)
            split = identity
        elif type(record) is Conversation:
            kind, identity = RecordType.CONVERSATION, _identity(record)
            split = xxh3_128_digest(pack_records(record.first_prompt))
            if record.tools or record.turns[0].role != "user" or any(t.role == "user" for t in record.turns[1:]):
                self._prompts[len(self._packed)] = xxh3_64_intdigest(pack_records(record.whole_prompt))
        elif type(record) is Utterance:  # one recording stays in one split, whatever tasks use it
            kind, identity = RecordType.UTTERANCE, xxh3_128_digest(packed)
            split = xxh3_128_digest(pack_records(record.clips["audio"].identity))
        elif type(record) is Drop:
            kind, identity, split, columns = RecordType.DROP, NO_HASH, NO_HASH, None
            self._drops.append((line, record))
        else:
            kind, identity, split = RecordType.UNJOINED, NO_HASH, NO_HASH
        if sample:
            self._samples[len(self._packed)] = sample
        if columns:
            self._columns[len(self._packed)] = columns
        self._packed.append(packed)
        self._lines.append(line)
        self._types.append(kind)
        self._hashes.append(identity)
        self._splits.append(split)
        self._shapes.append(shape)
        self.size += len(packed) + TABLE.itemsize

    def is_at_a_cut(self, chunk_bytes: int) -> bool:
        """Cuts depend on the records beside them, not on the offset, so an edit moves only those near it."""
        half = chunk_bytes // 2
        if self.size < half:
            return False
        return self.size >= 4 * half or int.from_bytes(self._hashes[-1]) % half < len(self._packed[-1])

    def pack(self) -> PackedChunk:
        table = np.zeros(len(self._lines), TABLE)
        table["line"], table["type"], table["bytes"] = self._lines, bytearray(self._types), list(map(len, self._packed))
        table["hash"] = np.frombuffer(b"".join(self._hashes), "<u8").reshape(-1, 2)
        table["split"] = np.frombuffer(b"".join(self._splits), "<u8")[1::2]
        table["prompt"] = table["split"]
        table["prompt"][list(self._prompts)] = np.array(list(self._prompts.values()), "<u8")
        as_one_array = b"".join([b"\xdd", len(table).to_bytes(4), *self._packed])  # msgpack's array header
        files = {RECORDS_FILE: as_one_array, TABLE_FILE: table.tobytes()}
        if self._samples or self._columns:
            files[COLUMNS_FILE] = pack_row_columns(self._row_columns())
        types = np.bincount(table["type"], minlength=len(RecordType)).tolist()
        return PackedChunk(files, types, dict(Counter(filter(None, self._shapes))), self._drops)

    def _row_columns(self) -> RowColumns:
        rows = range(len(self._packed))
        values: dict[str, list[Value]] = {}
        for row, columns in self._columns.items():
            for name, value in columns.items():
                if name not in values:
                    values[name] = [None] * len(rows)
                values[name][row] = value
        return RowColumns([self._samples.get(row, 0) for row in rows] if self._samples else [], values)


def _identity(conversation: Conversation) -> bytes:
    """Records with equal text are duplicates, unless tools or train flags make them different lessons."""
    is_plain = conversation.tools is None and all(turn.train for turn in conversation.turns)
    lesson = conversation.text if is_plain else ("conversation", conversation.turns, conversation.tools)
    return xxh3_128_digest(pack_records(lesson))


def write_chunks(store: Store, entries: Iterable[Entry], chunk_bytes: int) -> Iterator[Result[Chunk]]:
    writer = ChunkWriter()
    for entry in entries:
        writer.add(*entry)
        if writer.is_at_a_cut(chunk_bytes):
            yield make_here(store, StoreChunk(writer.pack()))
            writer = ChunkWriter()
    if writer.size:
        yield make_here(store, StoreChunk(writer.pack()))


def load_records(store: Store, records: StoredFile) -> list[Record]:
    return unpack_records(records.read(store))


def load_table(store: Store, chunk: Chunk) -> np.ndarray:
    """With lines numbered as in the chunk's file."""
    table = np.frombuffer(store.read(chunk.key, TABLE_FILE), TABLE).copy()
    table["line"] += chunk.first_line
    return table


def load_row_columns(store: Store, chunk: Chunk) -> RowColumns:
    return unpack_row_columns(store.read(chunk.key, COLUMNS_FILE)) if chunk.columns_digest else NO_COLUMNS


def load_entries(store: Store, chunks: Collection[Chunk]) -> Iterator[Entry]:
    """For a step that writes the records again. Their shapes were counted, and are not kept one by one."""
    for chunk in chunks:
        lines, columns = load_table(store, chunk)["line"].tolist(), load_row_columns(store, chunk)
        for row, record in enumerate(load_records(store, chunk.records)):
            yield Entry(lines[row], None, record, columns.sample(row), columns.of(row))
