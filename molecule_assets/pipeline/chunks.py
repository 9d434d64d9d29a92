"""A chunk: a few MiB of parsed records, with a table of what merging needs to know about each."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from molecule_assets.records import (
    UNREADABLE,
    BatchRequest,
    BatchResult,
    Conversation,
    Drop,
    Record,
    Utterance,
    pack_records,
    unpack_records,
)
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store

CHUNK_BYTES = 4 << 20
RECORDS_FILE, ROWS_FILE = "records.msgpack", "rows.bin"
ROW = np.dtype([("line", "<u8"), ("hash", "<u8", (2,)), ("split", "<u8"), ("bytes", "<u4"), ("kind", "u1")])
DROP, DOCUMENT, CONVERSATION, UTTERANCE, HALF = range(5)  # a half is a batch request or result, before the join
NO_HASH = bytes(16)
NOT_UNICODE = Drop(
    "bad_encoding",
    "holds half of a character or bytes in another encoding. If the whole file is in another, set encoding",
)

Entry = tuple[int, str | None, Record]  # line, shape, record


class Chunk(msgspec.Struct, frozen=True):
    key: str
    digest: str  # of the records alone, so their tokens are reused when only line numbers move
    rows: int
    conversations: int
    halves: int
    shapes: dict[str, int]
    dropped: dict[str, int]
    first_problem: tuple[int, Drop] | None
    lines: int = 0  # how many lines a span covers
    first_line: int = 0  # what to add to its line numbers, which count from the span's start


class ChunkWriter:
    def __init__(self) -> None:
        self.size = 0
        self._packed: list[bytes] = []
        self._lines: list[int] = []
        self._kinds: list[int] = []
        self._hashes: list[bytes] = []
        self._splits: list[bytes] = []
        self._shapes: list[str | None] = []
        self._drops: list[tuple[int, Drop]] = []

    def add(self, line: int, shape: str | None, record: Record) -> None:
        try:
            packed = pack_records(record)
        except UnicodeEncodeError:
            record = NOT_UNICODE
            packed = pack_records(record)
        if type(record) is str:
            kind, identity = DOCUMENT, xxh3_128_digest(packed)
            split = identity
        elif type(record) is Conversation:
            kind, identity = CONVERSATION, _identity(record, packed)
            split = xxh3_128_digest(pack_records(record.first_prompt))
        elif type(record) is Utterance:  # one recording stays in one split, whatever tasks use it
            kind, identity = UTTERANCE, xxh3_128_digest(packed)
            split = xxh3_128_digest(pack_records(record.clips["audio"].identity))
        else:
            kind, identity, split = HALF if isinstance(record, BatchRequest | BatchResult) else DROP, NO_HASH, NO_HASH
            if isinstance(record, Drop):
                self._drops.append((line, record))
        self._packed.append(packed)
        self._lines.append(line)
        self._kinds.append(kind)
        self._hashes.append(identity)
        self._splits.append(split)
        self._shapes.append(shape)
        self.size += len(packed) + ROW.itemsize

    def is_at_a_cut(self) -> bool:
        """Cuts depend on the records beside them, not on the offset, so an edit moves only those near it."""
        half = CHUNK_BYTES // 2
        if self.size < half:
            return False
        return self.size >= 4 * half or int.from_bytes(self._hashes[-1]) % half < len(self._packed[-1])

    def commit(self, store: Store, key: str | None = None, lines: int = 0) -> tuple[Chunk, bool]:
        """The chunk, and whether it is new. Without a key it is named by its content."""
        rows = np.zeros(len(self._lines), ROW)
        rows["line"], rows["kind"], rows["bytes"] = self._lines, self._kinds, list(map(len, self._packed))
        rows["hash"] = np.frombuffer(b"".join(self._hashes), "<u8").reshape(-1, 2)
        rows["split"] = np.frombuffer(b"".join(self._splits), "<u8")[1::2]
        records = b"".join([b"\xdd", len(rows).to_bytes(4), *self._packed])  # a msgpack array
        shapes = dict(Counter(filter(None, self._shapes)))
        if key is None:
            key = key_of("chunk 1", digest_bytes(records), digest_bytes(rows.tobytes()), shapes)
            if existing := store.find(key, Chunk):
                return existing, False
        with store.draft() as draft:
            draft.write(RECORDS_FILE, records)
            draft.write(ROWS_FILE, rows)
            chunk = Chunk(
                key,
                draft.files[RECORDS_FILE].xxh128,
                len(rows),
                conversations=self._kinds.count(CONVERSATION),
                halves=self._kinds.count(HALF),
                shapes=shapes,
                dropped=dict(Counter(drop.reason for _, drop in self._drops)),
                first_problem=min(self._drops, key=lambda drop: drop[1].reason not in UNREADABLE, default=None),
                lines=lines,
            )
            return store.commit(draft, key, chunk), True


def _identity(conversation: Conversation, packed: bytes) -> bytes:
    """Records with equal text are duplicates, unless tools or train flags make them different lessons."""
    is_plain = conversation.tools is None and all(turn.train for turn in conversation.turns)
    return xxh3_128_digest(pack_records(conversation.text) if is_plain else packed)


def write_chunks(store: Store, entries: Iterable[Entry]) -> Iterator[tuple[Chunk, bool]]:
    writer = ChunkWriter()
    for entry in entries:
        writer.add(*entry)
        if writer.is_at_a_cut():
            yield writer.commit(store)
            writer = ChunkWriter()
    if writer.size:
        yield writer.commit(store)


def load_records(store: Store, key: str) -> list[Record]:
    return unpack_records(store.read(key, RECORDS_FILE))


def load_rows(store: Store, chunk: Chunk) -> np.ndarray:
    """The chunk's table, with lines numbered as in its file."""
    rows = np.frombuffer(store.read(chunk.key, ROWS_FILE), ROW).copy()
    rows["line"] += chunk.first_line
    return rows
