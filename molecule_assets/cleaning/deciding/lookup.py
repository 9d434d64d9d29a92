"""Read a few values from anywhere in a domain, such as the addresses of the records that copies repeat."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from molecule_assets.cleaning.annotate import COLUMNS_FILE
from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.matching.minhash import BINS
from molecule_assets.core.columns import unpack_columns
from molecule_assets.core.errors import place_in_words
from molecule_assets.engine.inputs import Stored
from molecule_assets.reading.chunks import TABLE, TABLE_FILE, Chunk
from molecule_assets.store.objects import Store

MINHASH = "minhash"  # the column of signatures


class Lookup:
    """Reads the addresses and signatures of records, by their numbers.

    The files are mapped and not checked against their digests: the merge's first pass has checked them.
    """

    def __init__(self, store: Store, chunks: Sequence[Chunk], signed: Sequence[Stored | None]) -> None:
        self._store = store
        self._chunks = chunks
        self._starts = np.array(list(accumulate((chunk.rows for chunk in chunks), initial=0)))
        self._signed = signed

    @classmethod
    def of(cls, store: Store, chunks: list[AnnotatedChunk]) -> "Lookup":
        return cls(store, [annotated.chunk for annotated in chunks], signatures_of(chunks))

    def rows(self, ordered: np.ndarray) -> np.ndarray:
        """These records' rows of their chunks' tables."""
        tables = [self._table(number)[rows] for number, _, rows in rows_by_chunk(ordered, self._starts)]
        return np.concatenate([np.empty(0, TABLE), *tables])

    def addresses(self, ordered: np.ndarray) -> list[tuple[str, int, int]]:
        """Each one's file, line and sample number."""
        found: list[tuple[str, int, int]] = []
        for number, _, rows in rows_by_chunk(ordered, self._starts):
            chunk, table = self._chunks[number], self._table(number)[rows]
            lines = (table["line"] + np.uint64(chunk.first_line)).tolist()
            found += zip(map(chunk.file_of, rows.tolist()), lines, table["sample"].tolist(), strict=True)
        return found

    def places(self, records: np.ndarray) -> Callable[[int], str]:
        """A function that gives the address of any of these records, in words."""
        records = np.unique(records)
        in_words = [place_in_words(*address) for address in self.addresses(records)]
        return dict(zip(records.tolist(), in_words, strict=True)).__getitem__

    def signatures(self, records: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(records, return_inverse=True)
        found = np.zeros((len(distinct), BINS), "<u2")
        for number, span, rows in rows_by_chunk(distinct, self._starts):
            signed = self._signed[number]
            if signed:
                column = unpack_columns(_mapped(self._store.path(signed.key) / COLUMNS_FILE))[MINHASH]
                found[span] = column[rows] if isinstance(column, np.ndarray) else 0
        return found[places]

    def _table(self, number: int) -> np.ndarray:
        return np.frombuffer(_mapped(self._store.path(self._chunks[number].key) / TABLE_FILE), TABLE)


def rows_by_chunk(ordered: np.ndarray, starts: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
    """The number of each chunk that has some of these records, which of them, and their rows in it.

    `starts` has the number of each chunk's first record, and then how many records there are.
    """
    bounds = np.searchsorted(ordered, starts)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        span = slice(*bounds[number : number + 2])
        yield number, span, ordered[span] - starts[number]


def signatures_of(chunks: list[AnnotatedChunk]) -> list[Stored | None]:
    """For each chunk, the object that has its signatures."""
    holders = (annotated.holder_of(MINHASH) for annotated in chunks)
    return [holder and Stored(holder.key) for holder in holders]


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
