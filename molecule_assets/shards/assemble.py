"""Assemble: a domain's kept records, in order, as one shard for each split."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.verdicts import KEPT
from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import Chunk, load_row_columns, load_table
from molecule_assets.release.ledger import LEDGER_FILE, DroppedRecord, encode_drops
from molecule_assets.release.manifest import SPLITS, SegmentEntry, ShardEntry, Split
from molecule_assets.release.segments import SegmentedShard
from molecule_assets.release.shard import DTYPES, INDEX, Shard
from molecule_assets.shards.encode import EncodeChunk, Encoded
from molecule_assets.store.atomic import Draft, DraftFile
from molecule_assets.store.objects import Store


class StoredSegment(Stored, frozen=True):
    entry: SegmentEntry


class Shards(msgspec.Struct, frozen=True):
    """A domain's shards. The ledger covers this step alone: it reads what the merge kept."""

    entry: ShardEntry
    dtype: str
    is_slow: bool  # whether `tokenizers` had to stand in for fastokens
    columns: dict[str, str] = {}
    segments: dict[str, list[StoredSegment]] | None = None  # by split, unless the layout is flat


class ChunkToWrite(msgspec.Struct, frozen=True):
    number: int  # as the index counts: a chunk that files share has one number for each of them
    first_record: int
    file: str
    chunk: Chunk
    encoded: EncodeChunk


class WriteShards(Task[Shards], frozen=True):
    step, version, activity = "shards", 5, "Writing shards"
    verdicts: StoredFile
    chunks: list[ChunkToWrite]
    dtype: str
    columns: dict[str, str]

    def run(self, store: Store, draft: Draft) -> Shards:
        verdicts, writer, dropped = self.verdicts.read(store), ShardWriter(self.dtype), Counter[str]()
        names = [LEDGER_FILE, *(f"{split}.{end}" for split in SPLITS for end in ("bin", "index", *self.columns))]
        with ExitStack() as stack:
            files = {name: stack.enter_context(draft.open(name)) for name in names}
            for one in self.chunks:
                own = verdicts[one.first_record : one.first_record + one.chunk.rows]
                dropped += write_drops(store, files[LEDGER_FILE], one, own)
                table, encoded = load_table(store, one.chunk), one.encoded.load(store)
                for split, arrays in writer.add(one.number, one.chunk, table, np.frombuffer(own, np.uint8), encoded):
                    for suffix, values in arrays.items():
                        files[f"{split}.{suffix}"].write(values)
        is_slow = any(not one.encoded.fast for one in self.chunks)
        return Shards(writer.entry.with_drops(dropped), self.dtype, is_slow, self.columns)


def open_shard(store: Store, key: str, split: Split) -> Shard:
    shards = store.summary(key, Shards)
    stem, counts = store.path(key) / split, shards.entry.counts(split)
    if shards.segments is None:
        return Shard(stem, shards.dtype, *counts, columns=shards.columns)
    entries = tuple(one.entry for one in shards.segments[split])
    paths = tuple(store.path(one.key) / split for one in shards.segments[split])
    return SegmentedShard(stem, shards.dtype, *counts, entries, paths, columns=shards.columns)


def write_drops(store: Store, ledger: DraftFile, one: ChunkToWrite, verdicts: bytes) -> Counter[str]:
    """List a chunk's kept records that gave no example, and count them by reason. Raises if encoding failed on one."""
    encoded = one.encoded.summary(store)
    if not (encoded.drops or encoded.failures):
        return Counter()
    lines = load_table(store, one.chunk)["line"].tolist()
    for error, rows in encoded.failures.items():
        if kept := [row for row in rows if verdicts[row] in KEPT]:
            raise MoleculeError(f"{one.chunk.file_of(kept[0], one.file)}:{lines[kept[0]]}: {error}")
    columns = load_row_columns(store, one.chunk)
    drops = [
        DroppedRecord(one.chunk.file_of(row, one.file), lines[row], drop.reason, drop.detail, columns.sample(row))
        for row, drop in sorted(encoded.drops.items())
        if verdicts[row] in KEPT
    ]
    ledger.write(encode_drops(drops))
    return Counter(drop.reason for drop in drops)


class ShardWriter:
    """Gives tokens, their columns, their index and their counts together, so that they cannot disagree."""

    def __init__(self, dtype: str) -> None:
        self._dtype, self.entry = DTYPES[dtype], ShardEntry()

    def add(
        self, number: int, chunk: Chunk, table: np.ndarray, verdicts: np.ndarray, encoded: Encoded
    ) -> Iterator[tuple[Split, dict[str, np.ndarray]]]:
        """For each split, what to add to each of its files."""
        records, lengths = encoded.examples()
        for split, verdict in zip(SPLITS, KEPT, strict=True):
            chosen = (verdicts == verdict) & (encoded.lengths > 0)
            rows = records[chosen[records]]
            index = np.zeros(len(rows), INDEX)
            index["end"] = self.entry.counts(split)[0] + np.cumsum(lengths[chosen[records]])
            index["hash"], index["line"] = table["hash"][rows], table["line"][rows]
            index["chunk"], index["row"] = number + chunk.file_numbers()[rows], rows
            arrays = {"index": index, "bin": _select(encoded.ids, encoded.lengths, chosen, self._dtype)}
            arrays |= {name: _select(own, encoded.lengths, chosen, own.dtype) for name, own in encoded.columns.items()}
            kept, is_train = int(np.count_nonzero(chosen)), split == "train"
            self.entry += ShardEntry(
                read=kept,
                kept=kept,
                documents=len(rows) * is_train,
                val_documents=len(rows) * (not is_train),
                tokens=len(arrays["bin"]) * is_train,
                val_tokens=len(arrays["bin"]) * (not is_train),
                extra_examples=len(rows) - kept,
                changes=Counter(name for row, names in encoded.changes.items() if chosen[row] for name in names),
            )
            yield split, arrays


def _select(values: np.ndarray, lengths: np.ndarray, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The chosen records' values. They lie in long runs, and copying runs is far quicker than a mask per token."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    bounds = np.concatenate([[0], np.cumsum(lengths)])[edges].reshape(-1, 2).tolist()
    return np.concatenate([values[:0], *(values[start:end] for start, end in bounds)], dtype=dtype, casting="unsafe")
