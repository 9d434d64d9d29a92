"""The tables of a domain's chunks as one, without holding them all. Records are numbered through the domain."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import msgspec
import numpy as np

from molecule_assets.sources.splits import Use
from molecule_assets.stages.chunks import TABLE, Chunk, load_table
from molecule_assets.stages.filter import Step
from molecule_assets.store.objects import Store

MOST_HELD = 1 << 21  # records. A larger domain's tables are read again whenever they are needed


class ChunkToMerge(msgspec.Struct, frozen=True):
    file: str
    chunk: Chunk
    steps: list[Step]
    use: Use | None
    teacher: str | None  # the source's `name`
    limit: tuple[int, int] | None  # the number of its source, and how many records that may give
    is_teacher_data: bool

    @property
    def teachers(self) -> list[str]:
        """By the numbers in its `table`."""
        return [self.teacher or name for name in (*(self.chunk.files or [self.file]), *self.chunk.teachers)]

    def table(self, store: Store) -> np.ndarray:
        table = load_table(store, self.chunk)
        if files := self.chunk.files:
            table["teacher"] = np.where(table["teacher"], table["teacher"] + len(files) - 1, self.chunk.file_numbers())
        return table

    def file_of(self, row: int) -> str:
        return self.chunk.file_of(row, self.file)


class DomainTable:
    """`table[name][records]` gives those records' values, and reads only the chunks that have them."""

    def __init__(self, store: Store, chunks: list[ChunkToMerge]) -> None:
        self._store, self._chunks = store, chunks
        self.starts = list(accumulate((one.chunk.rows for one in chunks), initial=0))
        self._held: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, name: str) -> "LazyColumn":
        return LazyColumn(self, name)

    def of_chunk(self, number: int) -> np.ndarray:
        if (table := self._held.get(number)) is None:
            table = self._chunks[number].table(self._store)
            if len(self) <= MOST_HELD:
                self._held[number] = table
        return table

    def by_chunk(self) -> Iterator[tuple[ChunkToMerge, slice, np.ndarray]]:
        """Each chunk, with its records' numbers and its table."""
        for number, one in enumerate(self._chunks):
            yield one, slice(*self.starts[number : number + 2]), self.of_chunk(number)

    def locate(self, record: int) -> tuple[int, int]:
        """Its chunk's number, and its row there."""
        number = bisect_right(self.starts, record) - 1
        return number, record - self.starts[number]


class LazyColumn:
    def __init__(self, table: DomainTable, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, records: np.ndarray) -> np.ndarray:
        values, starts = np.empty(len(records), TABLE["line" if self._name == "id" else self._name]), self._table.starts
        order = np.argsort(records, kind="stable")
        bounds = np.searchsorted(records[order], starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            table, own = self._table.of_chunk(number), order[bounds[number] : bounds[number + 1]]
            values[own] = column_of(table, self._name)[records[own] - starts[number]]
        return values


def column_of(table: np.ndarray, name: str) -> np.ndarray:
    """The name `id` stands for the first half of `hash`."""
    return table["hash"][:, 0] if name == "id" else table[name]
