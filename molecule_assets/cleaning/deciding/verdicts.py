"""What a merge decided, as later stages read it: one verdict for each record of a domain, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import lz4.frame
import msgspec
import numpy as np

from molecule_assets.core.records import Drop, Record
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.reading.chunks import Chunk, load_some_records
from molecule_assets.release.manifest import ShardEntry, TeacherEntry
from molecule_assets.store.objects import Store

VERDICTS_FILE, PAIRS_FILE = "verdicts.bin", "pairs.bin"
# What holding_out/ needs of a domain's own merge: a Side for each record, the `question` of each record for which that
# is not its table's `opening`, and the ids of the kept records.
SIDES_FILE, QUESTIONS_FILE, IDS_FILE = "sides.bin", "questions.msgpack", "ids.bin"
LOST_PAIRS_FILE = "lost_pairs.msgpack"  # a Drop for each record whose own rejected answer is filtered, by its number
PAIR = np.dtype(
    [
        ("chosen", "<i8"),  # two records' numbers
        ("rejected", "<i8"),
        ("is_given", "?"),  # whether the rejected side is that record's `rejected`, and not its own answer
        ("verdict", "u1"),  # their split
    ]
)
CAUSES_FILE = "causes.bin"  # for each record its Cause and its Grade, from which `ask` sees what is still wanted
CAUSE = np.dtype([("cause", "u1"), ("grade", "u1")])
STANDINGS_FILE = "standings.lz4"  # compressed, since nearly every answer has a standing
STANDING = np.dtype(  # an answer that could take the place of another to its prompt
    [
        ("record", "<i8"),
        ("best", "<i8"),  # the record that is that prompt's best answer
        ("place", "<i8"),  # its rank among that prompt's answers. The best has 0
        ("is_wrong", "?"),
        ("score", "<f8"),  # lowest for the best, where a worse one makes a pair. Otherwise NaN
    ]
)


class Verdict(IntEnum):
    DROPPED = 0  # for any other cause
    TRAIN = 1
    VAL = 2
    FILTERED = 3  # dropped for what it says, so no release may hold it


class Side(IntEnum):
    """Which split a record belongs to, whether or not it is kept, and why. A higher one is held out more strictly."""

    TRAIN_BY_HASH = 0
    TRAIN = 1  # as its file is declared
    VAL_BY_HASH = 2
    VAL = 3
    TEST = 4


class Cause(IntEnum):
    """Why a record is dropped."""

    NONE = 0
    AS_READ = 1
    FILTERED = 2
    OVER_LIMIT = 3
    WRONG = 4
    COPY = 5
    NEAR_COPY = 6
    HELD_OUT = 7
    NOT_CHOSEN = 8
    REJECTED_ELSEWHERE = 9
    TIMED_OUT = 10
    UNCHECKED = 11
    NO_RESULT = 12
    PASS_RATE = 13
    UNJUDGED = 14


CHECK_TIMEOUT = "check_timeout"  # the ledger's reason for TIMED_OUT
HELD_OUT, TEST_SPLIT, UNJUDGED = "held_out", "test_split", "unjudged"  # likewise
KEPT = (Verdict.TRAIN, Verdict.VAL)


class Merge(msgspec.Struct, frozen=True):
    chunks: list[Chunk]  # teacher data first, then raw
    read: int
    kept: int
    val_records: int
    dropped: dict[str, int] = {}
    filtered: int = 0
    train_bytes: int = 0
    val_fraction: float = 0.0
    declares_val: bool = False  # whether some file is a validation split
    signatures: list[Stored | None] = []  # for each chunk, the object with its MinHash signatures
    checked: list[Stored | None] = []  # and the one with its answers' results
    source_names: list[str | None] = []  # and its source's `name`
    ranked_by: str | None = None  # the column by which an answer can lose in a pair
    teachers: dict[str, TeacherEntry] = {}
    pairs: int = 0
    standings: int = 0
    unanswered: int | None = None  # counted only where answers are selected, or some prompts stand alone
    prompts_alone: bool = False  # whether some records are prompts that no teacher has been asked
    gold_conflicts: int = 0  # prompts that have two different golds
    first_gold_conflict: list[str] = []  # the places of one's
    blocked_pairs: list[str] = []  # the ids in `filter.blocked` that were found among the pairs
    made_from: list[Stored] = []  # for gc to keep

    @property
    def declares_held_out(self) -> bool:
        return self.declares_val or any(chunk.has_test_rows for chunk in self.chunks)

    @property
    def ledger(self) -> ShardEntry:
        return ShardEntry(read=self.read, kept=self.kept, dropped=self.dropped)


@dataclass(frozen=True)
class MergedChunk:
    chunk: Chunk
    verdicts: np.ndarray


def load_verdicts(store: Store, merge: Stored) -> np.ndarray:
    return np.frombuffer(store.read(merge.key, VERDICTS_FILE), np.uint8)


def merged_chunks(store: Store, merge: Stored) -> list[MergedChunk]:
    verdicts = load_verdicts(store, merge)
    start = 0
    chunks = []
    for chunk in store.summary(merge.key, Merge).chunks:
        chunks.append(MergedChunk(chunk, verdicts[start : start + chunk.rows]))
        start += chunk.rows
    return chunks


def load_pairs(store: Store, stored: Stored, merge: Merge) -> np.ndarray:
    return np.frombuffer(store.read(stored.key, PAIRS_FILE) if merge.pairs else b"", PAIR)


def load_standings(store: Store, stored: Stored, merge: Merge) -> np.ndarray:
    if not merge.standings:
        return np.empty(0, STANDING)
    with lz4.frame.open(store.checked_path(stored.key, STANDINGS_FILE)) as file:
        return np.frombuffer(file.read(), STANDING)


def pack_standings(standings: np.ndarray) -> bytes:
    """One frame of the file that `load_standings` reads."""
    return bytes(lz4.frame.compress(standings.tobytes()))


def load_lost_pairs(store: Store, file: StoredFile) -> dict[int, Drop]:
    return msgspec.msgpack.decode(file.read(store), type=dict[int, Drop])


def kept_records(store: Store, merge: Stored, verdicts: Sequence[Verdict] = KEPT) -> Iterator[Record]:
    for merged in merged_chunks(store, merge):
        rows = np.flatnonzero(np.isin(merged.verdicts, verdicts))
        if len(rows):
            yield from load_some_records(store, merged.chunk.records, rows)
