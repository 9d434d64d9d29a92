"""Gather records into chunks, and work out each one's row of the table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from molecule_assets.core.columns import RowColumns, Value, pack_columns, pack_row_columns
from molecule_assets.core.records import (
    NO_SCORE,
    NOT_FOR_TRAINING,
    Conversation,
    Drop,
    Record,
    Utterance,
    compress_records,
    is_prompt_alone,
    pack_records,
)
from molecule_assets.core.redaction import without_credentials
from molecule_assets.engine.exchange import Table
from molecule_assets.engine.tasks import Result, make_here
from molecule_assets.reading.chunks import (
    COLUMNS_FILE,
    DOCUMENT_ID,
    FINGERPRINTS_FILE,
    GOLD_FILE,
    HASHES_AS_ASKED,
    HELD_OUT_AS,
    ID_AS_READ,
    LOOKUPS_FILE,
    RECORDS_FILE,
    TABLE,
    TABLE_FILE,
    Chunk,
    Entry,
    Flag,
    PackedChunk,
    RecordType,
    StoreChunk,
)
from molecule_assets.reading.fingerprints import (
    AS_ASKED,
    ASKED,
    ASKED_AS_VAL,
    BARE_PROMPT,
    GOLD_AS_ASKED,
    MADE_FROM,
    OPENING,
    REFERENCE,
    TEXT,
    TEXT_AS_READ,
    clip_hash,
    fingerprints_of,
    prompt_hash,
    short_hash,
    with_defaults,
)
from molecule_assets.store.objects import Store

MOST_TEACHERS = 1000  # in one chunk. Any more go by their file's name
SET_ASIDE = ("other_sample", "user_filter", NO_SCORE, *NOT_FOR_TRAINING)
NO_HASH = bytes(16)
NOT_UNICODE = Drop(
    "bad_encoding",
    "holds half of a character or bytes in another encoding. If the whole file is in another, set encoding",
)


class ChunkWriter:
    def __init__(self, *, of_pairs: bool = False) -> None:
        self.size = 0
        self._of_pairs = of_pairs
        self._packed: list[bytes] = []
        self._lines: list[int] = []
        self._types = bytearray()
        self._hashes: list[bytes] = []
        self._splits: list[bytes] = []
        self._answer_chars: list[int] = []
        self._shapes: list[str | None] = []
        self._drops: list[tuple[int, Drop]] = []
        self._teachers: dict[str, int] = {}
        # The rest are by row, and hold only the rows that have some.
        self._golds: dict[int, str] = {}
        self._sparse: dict[str, dict[int, int]] = defaultdict(dict)
        self._fingerprints: dict[str, dict[int, int]] = defaultdict(dict)
        self._as_asked: dict[int, list[int]] = {}
        self._columns: dict[int, Mapping[str, Value]] = {}
        self._lookups: dict[int, Mapping[str, Value]] = {}

    def add(
        self,
        line: int,
        shape: str | None,
        record: Record,
        sample: int = 0,
        columns: Mapping[str, Value] | None = None,
        lookups: Mapping[str, Value] | None = None,
        teacher: str | None = None,
    ) -> None:
        """Add a record. The arguments are the fields of an Entry."""
        row = len(self._packed)
        answer_chars = 0
        if type(record) is Drop:
            record = _shareable(record)
        try:
            packed = pack_records(record)
        except UnicodeEncodeError:
            record = NOT_UNICODE
            packed = pack_records(record)
        if type(record) is str:
            kind = RecordType.DOCUMENT
            identity = xxh3_128_digest(packed)
            split = identity
            answer_chars = len(record) if teacher else 0
            if record[:1].isspace() or record[-1:].isspace():
                self._sparse["opening"][row] = short_hash(record.strip())
        elif type(record) is Conversation:
            kind = RecordType.DROP if record.fault else RecordType.CONVERSATION
            identity = self.identity_of(record)
            opening = record.first_prompt
            split = xxh3_128_digest(pack_records(opening))
            if opening != opening.strip():
                self._sparse["opening"][row] = self._sparse["prompt"][row] = short_hash(opening.strip())
            answer_chars = len(record.turns[-1].content) + len(record.turns[-1].reasoning or "")
            if len(record.turns) != 2 or record.tools or record.rejected or record.gold or record.fault:
                self._note_conversation(row, line, record)
            elif not _is_one_bare_exchange(record):
                self._note_fingerprints(row, record)
        elif type(record) is Utterance:  # one recording stays in one split, whatever tasks use it
            kind = RecordType.UTTERANCE
            identity = xxh3_128_digest(pack_records(record.identity))
            split = xxh3_128_digest(pack_records(record.clips["audio"].identity))
            if "ref_audio" in record.clips and record.clips["ref_audio"] != record.clips["audio"]:
                self._fingerprints[REFERENCE][row] = clip_hash(record.clips["ref_audio"])
        elif type(record) is Drop:
            kind = RecordType.DROP
            identity = split = NO_HASH
            columns = None
            lookups = {ID_AS_READ: short_hash(record), **(lookups or {})}  # drop_ids.py gives most a better one
            self._drops.append((line, record))
            if record.reason in SET_ASIDE:
                self._sparse["flags"][row] = Flag.SET_ASIDE
        else:
            kind = RecordType.UNJOINED
            identity = split = NO_HASH
        if sample:
            self._sparse["sample"][row] = sample
        if teacher and (teacher in self._teachers or len(self._teachers) < MOST_TEACHERS):
            self._sparse["teacher"][row] = self._teachers.setdefault(teacher, len(self._teachers) + 1)
        if columns:
            self._columns[row] = columns
        if lookups:
            self._lookups[row] = lookups
            if DOCUMENT_ID in lookups:
                self._note_asked(row, lookups)
            if HELD_OUT_AS in lookups:
                self._sparse["flags"][row] = self._sparse["flags"].get(row, 0) | Flag.TEST_SPLIT | Flag.SET_ASIDE
                self._golds.pop(row, None)
        self._packed.append(packed)
        self._lines.append(line)
        self._types.append(kind)
        self._hashes.append(identity)
        self._splits.append(split)
        self._answer_chars.append(answer_chars)
        self._shapes.append(shape)
        self.size += len(packed) + TABLE.itemsize

    def identity_of(self, conversation: Conversation) -> bytes:
        """The hash that duplicates share: of the text, unless tools or train flags make it a different lesson."""
        is_plain = conversation.tools is None and all(turn.train for turn in conversation.turns)
        lesson = conversation.text if is_plain else ("conversation", conversation.turns, conversation.tools)
        return xxh3_128_digest(pack_records((lesson, conversation.rejected) if self._of_pairs else lesson))

    def is_at_a_cut(self, chunk_bytes: int) -> bool:
        """Whether the chunk should end here. That depends on the last record, so an edit moves only nearby cuts."""
        half = chunk_bytes // 2
        if self.size < half:
            return False
        return self.size >= 4 * half or int.from_bytes(self._hashes[-1]) % half < len(self._packed[-1])

    def pack(self, as_read: tuple[np.ndarray, Table] | None = None) -> PackedChunk:
        """The chunk's files.

        For rewritten rows, `as_read` is their earlier table and fingerprints. Their splits and prompts stay.
        """
        table = np.zeros(len(self._lines), TABLE)
        table["line"] = self._lines
        table["type"] = self._types
        table["answer_chars"] = self._answer_chars
        table["bytes"] = list(map(len, self._packed))
        table["hash"] = np.frombuffer(b"".join(self._hashes), "<u8").reshape(-1, 2)
        table["prompt"] = table["opening"] = table["split"] = np.frombuffer(b"".join(self._splits), "<u8")[1::2]
        for name, values in self._sparse.items():
            table[name][list(values)] = np.array(list(values.values()), TABLE[name])
        fingerprints = {name: np.zeros(len(table), np.uint64) for name in self._fingerprints}
        for name, values in self._fingerprints.items():
            fingerprints[name][list(values)] = np.array(list(values.values()), np.uint64)
        if as_read is not None:
            earlier_table, earlier = as_read
            now = with_defaults(table, fingerprints)
            fingerprints[TEXT_AS_READ] = _where_different(earlier[TEXT], now[TEXT])
            fingerprints[OPENING] = _where_different(table["opening"], earlier_table["opening"])
            fingerprints[BARE_PROMPT] = _where_different(earlier[BARE_PROMPT], earlier_table["prompt"])
            for name in ("split", "opening", "prompt"):
                table[name] = earlier_table[name]
        elif self._as_asked:
            self._take_hashes_as_asked(table, fingerprints)
        fingerprints = {name: column for name, column in sorted(fingerprints.items()) if column.any()}
        as_one_array = b"".join([b"\xdd", len(table).to_bytes(4), *self._packed])  # msgpack's array header
        files = {RECORDS_FILE: compress_records(as_one_array), TABLE_FILE: table.tobytes()}
        if self._sparse["sample"] or self._columns:
            samples = table["sample"].tolist() if self._sparse["sample"] else []
            files[COLUMNS_FILE] = pack_row_columns(RowColumns(samples, self._by_name(self._columns)))
        if self._lookups:
            files[LOOKUPS_FILE] = pack_row_columns(RowColumns([], self._by_name(self._lookups)))
        if fingerprints:
            files[FINGERPRINTS_FILE] = pack_columns(fingerprints)
        if self._golds:
            by_prompt: dict[int, str] = {}
            for row, gold in self._golds.items():
                by_prompt.setdefault(int(table["prompt"][row]), gold)
            files[GOLD_FILE] = msgspec.msgpack.encode(by_prompt)
        types = np.bincount(table["type"], minlength=len(RecordType)).tolist()
        shapes = dict(Counter(filter(None, self._shapes)))
        has_test_rows = bool((table["flags"] & Flag.TEST_SPLIT).any())
        return PackedChunk(files, types, shapes, self._drops, list(self._teachers), tuple(fingerprints), has_test_rows)

    def _note_asked(self, row: int, lookups: Mapping[str, Value]) -> None:
        self._fingerprints[ASKED][row] = 1
        if lookups[DOCUMENT_ID]:
            self._fingerprints[MADE_FROM][row] = int(str(lookups[DOCUMENT_ID]), 16)
        for name in (GOLD_AS_ASKED, ASKED_AS_VAL):
            if lookups.get(name):
                self._fingerprints[name][row] = 1
        hashes = str(lookups.get(HASHES_AS_ASKED) or "").split()
        if len(hashes) == len(AS_ASKED):
            self._as_asked[row] = [int(value, 16) for value in hashes]

    def _take_hashes_as_asked(self, table: np.ndarray, fingerprints: Table) -> None:
        """A teacher is sent the rewritten prompt, and its answer must have the gold and the split of the one read."""
        rows = list(self._as_asked)
        split, opening, prompt, bare = np.array(list(self._as_asked.values()), np.uint64).T
        for name in (OPENING, BARE_PROMPT):
            fingerprints.setdefault(name, np.zeros(len(table), np.uint64))
        fingerprints[OPENING][rows] = _where_different(table["opening"][rows], opening)
        fingerprints[BARE_PROMPT][rows] = _where_different(bare, prompt)
        table["split"][rows], table["opening"][rows], table["prompt"][rows] = split, opening, prompt

    def _note_fingerprints(self, row: int, record: Conversation) -> None:
        for name, value in fingerprints_of(record).items():
            self._fingerprints[name][row] = value

    def _note_conversation(self, row: int, line: int, record: Conversation) -> None:
        self._note_fingerprints(row, record)
        self._sparse["prompt"][row] = prompt_hash(record)
        flags = 0
        if record.rejected:
            flags |= Flag.HAS_REJECTED
            self._sparse["rejected"][row] = int.from_bytes(self.identity_of(record.as_rejected())[:8], "little")
        if record.gold:
            flags |= Flag.HAS_GOLD
            self._golds[row] = record.gold
        if record.fault:
            self._drops.append((line, _shareable(record.fault)))
            flags |= Flag.HAS_PROMPT
            if is_prompt_alone(record):
                flags |= Flag.PROMPT_ALONE | Flag.SET_ASIDE
            if record.fault.reason in SET_ASIDE:
                flags |= Flag.SET_ASIDE
            if record.fault.reason == "marked_bad":
                flags |= Flag.MARKED_BAD
            if record.fault.reason == "truncated":
                flags |= Flag.CUT_OFF
        if flags:
            self._sparse["flags"][row] = flags

    def _by_name(self, by_row: dict[int, Mapping[str, Value]]) -> dict[str, list[Value]]:
        values: dict[str, list[Value]] = {}
        for row, columns in by_row.items():
            for name, value in columns.items():
                if name not in values:
                    values[name] = [None] * len(self._packed)
                values[name][row] = value
        return values


def _where_different(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A column of fingerprints as it is stored: 0 in each row where another column says the same."""
    return hashes * (hashes != known)


@lru_cache(maxsize=1024)
def _shareable(drop: Drop) -> Drop:
    """The drop without credentials. A release holds every detail, and one may quote a key or a server's message."""
    return Drop(drop.reason, without_credentials(drop.detail))


def is_unicode(record: Record) -> bool:
    """Whether all of a record's text could be decoded."""
    try:
        return bool(pack_records(record))
    except UnicodeEncodeError:
        return False


def _is_one_bare_exchange(conversation: Conversation) -> bool:
    """Whether it is a question and its answer, with no space round them. Then `hash` is that of their text."""
    question, answer = conversation.turns
    has_edges = question.content[:1].strip() and answer.content[-1:].strip()
    return bool(has_edges) and question.role == "user" and question.train and answer.train


def write_chunks(store: Store, entries: Iterable[Entry], chunk_bytes: int) -> Iterator[Result[Chunk]]:
    writer = ChunkWriter()
    for entry in entries:
        writer.add(*entry)
        if writer.is_at_a_cut(chunk_bytes):
            yield make_here(store, StoreChunk(writer.pack()))
            writer = ChunkWriter()
    if writer.size:
        yield make_here(store, StoreChunk(writer.pack()))
