"""What a merge decided, as later stages read it: one verdict for each record of a domain, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import msgspec
import numpy as np

from molecule_assets.engine.inputs import Stored
from molecule_assets.records import Record
from molecule_assets.release.manifest import ShardEntry
from molecule_assets.stages.chunks import Chunk, load_records
from molecule_assets.store.objects import Store

VERDICTS_FILE, LEDGER_FILE = "verdicts.bin", "dropped.jsonl"


class Verdict(IntEnum):
    DROPPED = 0  # unreadable, or a copy
    TRAIN = 1
    VAL = 2
    FILTERED = 3  # dropped for what it says, so no release may hold it


KEPT = (Verdict.TRAIN, Verdict.VAL)


class Merge(msgspec.Struct, frozen=True):
    chunks: list[tuple[str, Chunk]]  # with their files' names: teacher data first, then raw
    read: int
    kept: int
    dropped: dict[str, int]
    filtered: int
    val_records: int
    train_bytes: int
    val_fraction: float
    declares_val: bool  # whether some file is a validation split

    @property
    def ledger(self) -> ShardEntry:
        return ShardEntry(read=self.read, kept=self.kept, dropped=self.dropped)


@dataclass(frozen=True)
class MergedChunk:
    file: str
    chunk: Chunk
    verdicts: np.ndarray


def merged_chunks(store: Store, merge: Stored) -> list[MergedChunk]:
    verdicts, start, chunks = np.frombuffer(store.read(merge.key, VERDICTS_FILE), np.uint8), 0, []
    for file, chunk in store.summary(merge.key, Merge).chunks:
        chunks.append(MergedChunk(file, chunk, verdicts[start : start + chunk.rows]))
        start += chunk.rows
    return chunks


def kept_records(store: Store, merge: Stored, verdicts: Sequence[Verdict] = KEPT) -> Iterator[Record]:
    for merged in merged_chunks(store, merge):
        if len(rows := np.flatnonzero(np.isin(merged.verdicts, verdicts))):
            yield from map(load_records(store, merged.chunk.records).__getitem__, rows)
