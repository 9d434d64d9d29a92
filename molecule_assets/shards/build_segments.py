"""Build a chunk's segments: for each split, the tokens of its kept records, with their index and their columns."""

from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.verdicts import KEPT
from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.reading.chunks import Chunk, load_table
from molecule_assets.release.manifest import SPLITS, ShardEntry, Split
from molecule_assets.release.shard import DTYPES, INDEX
from molecule_assets.shards.encode import Encoded
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

SegmentArrays = dict[str, np.ndarray]  # "index", "bin" and then each column, in the order of a segment's file


class Placing(msgspec.Struct, frozen=True):
    """All that a chunk's segments depend on, beside its ids. It does not say where the chunk stands in its domain."""

    chunk: Chunk
    verdicts: StoredSlice
    dtype: str

    @property
    def key(self) -> str:
        """Equal for segments that differ at most in their dtype."""
        return key_of(self.chunk.identity(), self.verdicts.identity())


class Segments(NamedTuple):
    arrays: dict[Split, SegmentArrays]  # for the splits that have some example
    entry: ShardEntry

    def write(self, draft: Draft) -> None:
        """A file for each split."""
        for split, arrays in self.arrays.items():
            with draft.open(split) as file:
                for values in arrays.values():
                    file.write(values)


def build_segments(store: Store, placing: Placing, encoded: Encoded) -> Segments:
    """A chunk's segments and their counts. Each index counts tokens, lines and files from the chunk's own start."""
    verdicts = np.frombuffer(placing.verdicts.read(store), np.uint8)
    table = load_table(store, placing.chunk)
    arrays = {}
    entry = ShardEntry()
    for split, verdict in zip(SPLITS, KEPT, strict=True):
        is_chosen = (verdicts == verdict) & (encoded.lengths > 0)
        if not is_chosen.any():
            continue
        segment = {"index": _index(placing.chunk, table, encoded, is_chosen)}
        segment |= select_tokens(encoded, is_chosen, placing.dtype)
        arrays[split] = segment
        entry += _count(split, segment, encoded, is_chosen)
    return Segments(arrays, entry)


def select_tokens(encoded: Encoded, is_chosen: np.ndarray, dtype: str) -> SegmentArrays:
    """The ids and the columns of the chosen records."""
    arrays = {"bin": _select(encoded.ids, encoded.lengths, is_chosen, DTYPES[dtype])}
    for name, column in encoded.columns.items():
        arrays[name] = _select(column, encoded.lengths, is_chosen, column.dtype)
    return arrays


def _index(chunk: Chunk, table: np.ndarray, encoded: Encoded, is_chosen: np.ndarray) -> np.ndarray:
    example_rows, example_lengths = encoded.examples()
    is_written = is_chosen[example_rows]
    rows = example_rows[is_written]
    index = np.zeros(len(rows), INDEX)
    index["end"] = np.cumsum(example_lengths[is_written])
    index["hash"] = table["hash"][rows]
    index["line"] = table["line"][rows]
    index["chunk"] = chunk.file_numbers()[rows]
    index["row"] = rows
    return index


def _count(split: Split, segment: SegmentArrays, encoded: Encoded, is_chosen: np.ndarray) -> ShardEntry:
    kept = int(np.count_nonzero(is_chosen))
    documents = len(segment["index"])
    tokens = len(segment["bin"])
    changes = Counter(name for row, names in encoded.changes.items() if is_chosen[row] for name in names)
    cut_from = Counter(str(length) for row, length in encoded.cut_from.items() if is_chosen[row])
    entry = ShardEntry(read=kept, kept=kept, extra_examples=documents - kept, changes=changes, cut_from=cut_from)
    if split == "train":
        return msgspec.structs.replace(entry, documents=documents, tokens=tokens)
    return msgspec.structs.replace(entry, val_documents=documents, val_tokens=tokens)


def _select(values: np.ndarray, lengths: np.ndarray, is_chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The chosen records' values. They lie in long runs, and copying runs is far quicker than a mask per token."""
    edges = np.flatnonzero(np.diff(is_chosen, prepend=False, append=False))
    bounds = np.concatenate([[0], np.cumsum(lengths)])[edges].reshape(-1, 2).tolist()
    return np.concatenate([values[start:end] for start, end in bounds], dtype=dtype, casting="unsafe")
