"""A shard that is a list of segments, read as if it were flat.

A segment is one file: its documents' index, their tokens, and then each column. Its index counts from its own
start, so it stays the same when others are added or removed round it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import cast

import numpy as np

from molecule_assets.release.joined import JoinedArray, LazyParts
from molecule_assets.release.manifest import SegmentEntry
from molecule_assets.release.mapping import map_file
from molecule_assets.release.shard import INDEX, Shard, require_size, token_bytes


@dataclass(frozen=True)
class Segment(Shard):
    """One segment as a shard of its own. `stem` is that of the shard that it is part of."""

    path: Path

    def checked(self) -> "Segment":
        require_size(self.path, self._start_of(len(self.columns)))
        return self

    def blocks(self) -> Iterator[np.ndarray]:
        yield self.tokens

    def index_blocks(self) -> Iterator[np.ndarray]:
        yield self.index

    def _map(self, suffix: str, dtype: np.dtype, count: int) -> np.ndarray:
        starts = {"index": 0, "bin": self.document_count * INDEX.itemsize}
        start = starts[suffix] if suffix in starts else self._start_of(list(self.columns).index(suffix))
        return np.frombuffer(self._bytes, dtype, count, start)

    def _start_of(self, column: int) -> int:
        """The offset in bytes of a column, by its number. One past the last gives the file's size."""
        columns_before = list(self.columns.values())[:column]
        return self.document_count * INDEX.itemsize + self.token_count * token_bytes(self.dtype, columns_before)

    @cached_property
    def _bytes(self) -> memoryview:
        return map_file(self.path, self._start_of(len(self.columns)))


@dataclass(frozen=True)
class SegmentedShard(Shard):
    entries: tuple[SegmentEntry, ...]
    paths: tuple[Path, ...]

    @cached_property
    def token_starts(self) -> list[int]:
        return list(accumulate((entry.tokens for entry in self.entries), initial=0))

    @cached_property
    def index(self) -> np.ndarray:
        index = np.concatenate([np.empty(0, INDEX), *self.index_blocks()])
        index.flags.writeable = False
        return index

    def segment(self, number: int) -> Segment:
        entry = self.entries[number]
        counts = entry.tokens, entry.documents
        return Segment(self.stem, self.dtype, *counts, self.paths[number], columns=self.columns, hold=self.hold)

    def pieces(self) -> Iterator[Shard]:
        return map(self.segment, range(len(self.entries)))

    def checked(self) -> "SegmentedShard":
        for piece in self.pieces():
            piece.checked()
        return self

    def blocks(self) -> Iterator[np.ndarray]:
        return (piece.tokens for piece in self.pieces())

    def index_blocks(self) -> Iterator[np.ndarray]:
        return (self._placed(number, self.segment(number).index) for number in range(len(self.entries)))

    def entry(self, document: int) -> np.void:
        number, row = self._find(document)
        return cast(np.void, self._placed(number, self._indexes[number][row : row + 1])[0])

    def span(self, document: int) -> slice:
        number, row = self._find(document)
        ends = self._ends[number]
        offset = self.token_starts[number]
        start = offset + int(ends[row - 1]) if row else offset
        return slice(start, offset + int(ends[row]))

    def _map(self, suffix: str, dtype: np.dtype, count: int) -> np.ndarray:
        segment = self._segment_opener()
        entries = self.entries
        parts = LazyParts(lambda number: segment(number)._map(suffix, dtype, entries[number].tokens))
        return cast(np.ndarray, JoinedArray(parts, self.token_starts, dtype))

    def _segment_opener(self) -> Callable[[int], Segment]:
        """The `segment` method of a copy of this shard, for its caches to call.

        Its own method would make a reference cycle, which would hold the release after its last use.
        """
        return replace(self).segment

    def _find(self, document: int) -> tuple[int, int]:
        """The number of the segment that holds a document, and the document's row there."""
        document = range(self.document_count)[document]  # checks the bounds, and resolves a negative index
        number = bisect_right(self._document_starts, document) - 1
        return number, document - self._document_starts[number]

    def _placed(self, number: int, rows: np.ndarray) -> np.ndarray:
        """Rows of a segment's index, as the flat one has them."""
        rows = rows.copy()
        rows["end"] += self.token_starts[number]
        rows["line"] += self.entries[number].first_line
        rows["chunk"] += self.entries[number].chunk
        return rows

    @cached_property
    def _document_starts(self) -> list[int]:
        return list(accumulate((entry.documents for entry in self.entries), initial=0))

    @cached_property
    def _indexes(self) -> LazyParts:
        segment = self._segment_opener()
        return LazyParts(lambda number: segment(number).index)

    @cached_property
    def _ends(self) -> LazyParts:
        indexes = self._indexes
        return LazyParts(lambda number: indexes[number]["end"])
