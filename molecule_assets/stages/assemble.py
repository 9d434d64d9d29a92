"""Assemble: a domain's kept records, in order, as one shard for each split."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack

import msgspec
import numpy as np

from molecule_assets.engine.inputs import StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.errors import MoleculeError
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.release.manifest import SPLITS, ShardEntry, Split
from molecule_assets.release.shard import DTYPES, INDEX, Shard
from molecule_assets.stages.chunks import Chunk, load_row_columns, load_table
from molecule_assets.stages.encode import EncodeChunk, Encoded
from molecule_assets.stages.verdicts import KEPT, LEDGER_FILE
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class Shards(msgspec.Struct, frozen=True):
    """A domain's shards. The ledger covers this step alone: it reads what the merge kept."""

    entry: ShardEntry
    dtype: str
    is_slow: bool  # whether `tokenizers` had to stand in for fastokens


class ChunkToWrite(msgspec.Struct, frozen=True):
    number: int  # among all of the merge's chunks
    first_record: int
    file: str
    chunk: Chunk
    encoded: EncodeChunk


class WriteShards(Task[Shards], frozen=True):
    step, version, activity = "shards", 3, "Writing shards"
    verdicts: StoredFile
    chunks: list[ChunkToWrite]
    dtype: str
    columns: dict[str, str]

    def run(self, store: Store, draft: Draft) -> Shards:
        verdicts = np.frombuffer(self.verdicts.read(store), np.uint8)
        with ShardWriter(draft, self.dtype, self.columns) as writer:
            for one in self.chunks:
                own = verdicts[one.first_record : one.first_record + one.chunk.rows]
                table, is_kept = load_table(store, one.chunk), np.isin(own, KEPT)
                _require_encoded(store, one, table, is_kept)
                encoded, columns = one.encoded.load(store), load_row_columns(store, one.chunk)
                writer.add(one.number, table, own, encoded)
                writer.add_drops(
                    [
                        DroppedRecord(one.file, int(table["line"][row]), drop.reason, drop.detail, columns.sample(row))
                        for row, drop in sorted(encoded.drops.items())
                        if is_kept[row]
                    ]
                )
        return Shards(writer.entry(), self.dtype, is_slow=any(not one.encoded.fast for one in self.chunks))


def open_shard(store: Store, key: str, split: Split) -> Shard:
    shards = store.summary(key, Shards)
    return Shard(store.path(key) / split, shards.dtype, *shards.entry.counts(split))


def _require_encoded(store: Store, one: ChunkToWrite, table: np.ndarray, is_kept: np.ndarray) -> None:
    for error, rows in one.encoded.summary(store).failures.items():
        if kept := [row for row in rows if is_kept[row]]:
            raise MoleculeError(f"{one.file}:{table['line'][kept[0]]}: {error}")


class ShardWriter(ExitStack):
    """Writes tokens, their columns, indexes and drops together, so that they cannot disagree."""

    def __init__(self, draft: Draft, dtype: str, columns: Mapping[str, str]) -> None:
        super().__init__()
        names = [LEDGER_FILE, *(f"{split}.{suffix}" for split in SPLITS for suffix in ("bin", "index", *columns))]
        self._files = {name: self.enter_context(draft.open(name)) for name in names}
        self._dtype = DTYPES[dtype]
        self._tokens: Counter[str] = Counter()
        self._documents: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._changes: Counter[str] = Counter()
        self._records = 0

    def add(self, chunk_number: int, table: np.ndarray, verdicts: np.ndarray, encoded: Encoded) -> None:
        records, lengths = encoded.examples()
        for split, verdict in zip(SPLITS, KEPT, strict=True):
            chosen = (verdicts == verdict) & (encoded.lengths > 0)
            rows = records[chosen[records]]
            index = np.zeros(len(rows), INDEX)
            index["end"] = self._tokens[split] + np.cumsum(lengths[chosen[records]])
            index["hash"], index["line"] = table["hash"][rows], table["line"][rows]
            index["chunk"], index["row"] = chunk_number, rows
            self._records += int(np.count_nonzero(chosen))
            self._changes.update(name for row, names in encoded.changes.items() if chosen[row] for name in names)
            self._files[f"{split}.index"].write(index)
            self._files[f"{split}.bin"].write(_select(encoded.ids, encoded.lengths, chosen, self._dtype))
            for name, values in encoded.columns.items():
                self._files[f"{split}.{name}"].write(_select(values, encoded.lengths, chosen, values.dtype))
            self._tokens[split] += int(encoded.lengths[chosen].sum())
            self._documents[split] += len(index)

    def add_drops(self, drops: list[DroppedRecord]) -> None:
        self._dropped.update(drop.reason for drop in drops)
        self._files[LEDGER_FILE].write(encode_drops(drops))

    def entry(self) -> ShardEntry:
        return ShardEntry(
            read=self._records + self._dropped.total(),
            kept=self._records,
            dropped=dict(sorted(self._dropped.items())),
            documents=self._documents["train"],
            val_documents=self._documents["val"],
            tokens=self._tokens["train"],
            val_tokens=self._tokens["val"],
            extra_examples=self._documents.total() - self._records,
            changes=dict(sorted(self._changes.items())),
        )


def _select(values: np.ndarray, lengths: np.ndarray, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The chosen records' values. They lie in long runs, and copying runs is far quicker than a mask per token."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    bounds = np.concatenate([[0], np.cumsum(lengths)])[edges].reshape(-1, 2).tolist()
    return np.concatenate([values[:0], *(values[start:end] for start, end in bounds)], dtype=dtype, casting="unsafe")
