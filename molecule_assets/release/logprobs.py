"""A shard's log-probabilities: a row for each token of a bin, or for each labelled token of an example.

They lie in parts, one file for each chunk and split in either layout, so that a change writes only its own. A part has
where each document's rows end, as uint32, and then the rows. For draws those are: where the entries of every 64th row
start, as uint32; each row's number of entries, as a byte; and the entries.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np

from molecule_assets.release.distributions import DRAW, Distributions, LogprobForm
from molecule_assets.release.joined import LazyParts
from molecule_assets.release.mapping import map_file
from molecule_assets.release.shard import require_size

LOGPROBS_FOLDER = "logprobs"
ROWS_IN_A_STRIDE = 64
OFFSET = np.dtype("<u4")


class PartEntry(msgspec.Struct, frozen=True, gc=False):
    digest: str  # which names its file
    documents: int
    rows: int
    bytes: int


class TeacherFit(msgspec.Struct, frozen=True):
    """Sums over the scored tokens of one domain's shards of one kind, in nats."""

    tokens: int = 0
    loss: float = 0.0  # the teacher's, on the real tokens
    stored_loss: float = 0.0  # the same, as far as the stored rows tell it
    loss_on_previous: float = 0.0  # these two likewise, were the rows out by one
    loss_on_next: float = 0.0

    def __add__(self, other: "TeacherFit") -> "TeacherFit":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return TeacherFit(*(round(ours + theirs, 3) for ours, theirs in pairs))

    def mean(self, total: float) -> float:
        return round(total / max(1, self.tokens), 3)


class LogprobsEntry(msgspec.Struct, frozen=True):
    """What a manifest says of them."""

    teacher: str
    form: LogprobForm
    context: int
    shards: list[str]
    parts: dict[str, list[PartEntry]]  # by the stem of the shard
    fits: dict[str, dict[str, TeacherFit]]  # by domain and kind of shard


def part_name(digest: str) -> str:
    return f"{LOGPROBS_FOLDER}/{digest}"


def pack_part(ends: np.ndarray, rows: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
    """A part's arrays, in order. For draws, `rows` are the entries."""
    if lengths is None:
        return [ends.astype(OFFSET), rows]
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    return [ends.astype(OFFSET), starts[::ROWS_IN_A_STRIDE].astype(OFFSET), lengths, rows]


class Part:
    def __init__(self, form: LogprobForm, documents: int, rows: int, data: memoryview) -> None:
        self._form = form
        self.ends = np.frombuffer(data, OFFSET, documents)
        start = self.ends.nbytes
        if form.top_k:
            self._rows = np.frombuffer(data, form.row, rows, start)
            return
        self._strides = np.frombuffer(data, OFFSET, -(-rows // ROWS_IN_A_STRIDE), start)
        self._lengths = np.frombuffer(data, np.uint8, rows, start + self._strides.nbytes)
        self._rows = np.frombuffer(data, DRAW, -1, start + self._strides.nbytes + rows)

    def stored(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Some rows as they are stored, with their lengths if they are draws."""
        if self._form.top_k:
            return self._rows[start:stop], None
        stride = start // ROWS_IN_A_STRIDE
        first = int(self._strides[stride]) + sum(self._lengths[stride * ROWS_IN_A_STRIDE : start].tolist())
        lengths = self._lengths[start:stop]
        return self._rows[first : first + int(lengths.sum())], lengths

    def between(self, start: int, stop: int) -> Distributions:
        return unpacked(self._form, [self.stored(start, stop)])


class ShardLogprobs:
    """One shard's parts, read as one. Files are mapped on first use, and a pickle holds only their paths."""

    def __init__(self, folder: Path, form: LogprobForm, entries: Sequence[PartEntry], hold: object) -> None:
        self.form = form
        self._arguments = folder, form, entries, hold
        self._row_starts = list(accumulate((entry.rows for entry in entries), initial=0))
        self._document_starts = list(accumulate((entry.documents for entry in entries), initial=0))

    def checked(self) -> "ShardLogprobs":
        """So that a missing file does not show only in mid-training."""
        folder, _, entries, _ = self._arguments
        for entry in entries:
            require_size(folder / part_name(entry.digest), entry.bytes)
        return self

    def rows_of(self, document: int) -> tuple[int, int]:
        """The first of a document's rows, and the one after its last."""
        number = bisect_right(self._document_starts, document) - 1
        ends, place = self._parts[number].ends, document - self._document_starts[number]
        offset = self._row_starts[number]
        return offset + (int(ends[place - 1]) if place else 0), offset + int(ends[place])

    def between(self, start: int, stop: int) -> Distributions:
        return unpacked(self.form, list(self.stored(start, stop)))

    def stored(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        number = bisect_right(self._row_starts, start) - 1
        while start < stop:
            offset, end = self._row_starts[number], min(stop, self._row_starts[number + 1])
            yield self._parts[number].stored(start - offset, end - offset)
            start, number = end, number + 1

    def row_counts(self) -> np.ndarray:
        """How many rows each document has."""
        counts = [np.diff(self._parts[number].ends, prepend=0) for number in range(len(self._row_starts) - 1)]
        return np.concatenate([np.empty(0, np.int64), *counts])

    def __reduce__(self) -> tuple[type["ShardLogprobs"], tuple[object, ...]]:
        return ShardLogprobs, self._arguments

    @cached_property
    def _parts(self) -> LazyParts:
        folder, form, entries, _ = self._arguments

        def open_part(number: int) -> Part:
            entry = entries[number]
            return Part(form, entry.documents, entry.rows, map_file(folder / part_name(entry.digest), entry.bytes))

        return LazyParts(open_part)


def unpacked(form: LogprobForm, pieces: Sequence[tuple[np.ndarray, np.ndarray | None]]) -> Distributions:
    """Runs of stored rows, one after another. Their bytes are joined, which is far quicker than their fields."""
    rows = pieces[0][0]
    if len(pieces) > 1:
        rows = np.concatenate([piece.view(np.uint8) for piece, _ in pieces]).view(rows.dtype)
    if form.top_k:
        return form.unpack_top_k(rows)
    return form.unpack_draws(np.concatenate([lengths for _, lengths in pieces if lengths is not None]), rows)
