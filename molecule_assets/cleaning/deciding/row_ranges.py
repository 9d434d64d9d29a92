"""A domain's records as row ranges of chunks, and how a rule gets to see the records that share a hash.

No call holds more than one row range, or one part of the hashes. Records are numbered through the whole domain.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.engine.exchange import Exchange, Partitions, Table, collect, discard, joined, parts_by_hash, take
from molecule_assets.engine.tasks import CallAll
from molecule_assets.reading.chunks import TABLE, Flag, RecordType, load_table
from molecule_assets.reading.fingerprints import load_fingerprints, with_defaults
from molecule_assets.store.objects import Store

RECORDS_IN_A_RANGE = 1 << 18
MOST_RANGES = 1024  # each writes to every partition, so beyond this many the row ranges grow instead
T = TypeVar("T")


@dataclass(frozen=True)
class RowRange:
    """Some chunks that follow one another, and what has been decided about their records so far."""

    store: Store
    exchange: Exchange
    chunks: list[AnnotatedChunk]
    start: int  # the number of its first record
    blank: Table  # one row, with what each column holds until a rule changes it
    changes: tuple[tuple[list[Partitions], int], ...] = ()  # in order, each with this row range's part

    def load(self) -> Table:
        """Every column of columns.py, with the changes so far."""
        # Joined as bytes, since `concatenate` would copy the rows field by field.
        table = np.frombuffer(bytearray().join(annotated.table(self.store).data for annotated in self.chunks), TABLE)
        records = {name: table[name] for name in TABLE.names or ()}
        records |= {name: value.repeat(len(table), axis=0) for name, value in self.blank.items()}
        records |= {
            "record": np.arange(self.start, self.start + len(table)),
            "id": table["hash"][:, 0],
            "question": table["opening"].copy(),
            "is_answer": table["type"] == RecordType.CONVERSATION,
            "is_to_ask": self._has_prompts_to_ask() & (table["flags"] & Flag.PROMPT_ALONE != 0),
            "is_val": self.spread([annotated.use == "val" for annotated in self.chunks]).astype(bool),
            "cause": np.where(table["type"] == RecordType.DROP, np.uint8(Cause.AS_READ), np.uint8(Cause.NONE)),
        }
        for partitions, part in self.changes:
            changed = collect(partitions, part)
            rows = changed.pop("record") - self.start
            for name, values in changed.items():
                records[name][rows] = values
        return records

    def _has_prompts_to_ask(self) -> np.ndarray:
        return self.spread([annotated.chunk.has_prompts_to_ask for annotated in self.chunks]).astype(bool)

    def fingerprints(self) -> Table:
        """The columns of reading/fingerprints.py."""
        chunks = [annotated.chunk for annotated in self.chunks]
        tables = [load_fingerprints(self.store, chunk, load_table(self.store, chunk)) for chunk in chunks]
        return joined([with_defaults(np.empty(0, TABLE), {}), *tables])

    def with_changes(self, partitions: list[Partitions], part: int) -> "RowRange":
        return replace(self, changes=(*self.changes, (partitions, part)))

    def spread(self, for_each_chunk: Sequence[object]) -> np.ndarray:
        """A column in which every row has its chunk's value."""
        return np.repeat(np.array(for_each_chunk), np.array([annotated.chunk.rows for annotated in self.chunks], int))

    def spans(self) -> Iterator[tuple[AnnotatedChunk, slice]]:
        """Each chunk, with its rows in what `load` gives."""
        bounds = pairwise(accumulate((annotated.chunk.rows for annotated in self.chunks), initial=0))
        return ((annotated, slice(*span)) for annotated, span in zip(self.chunks, bounds, strict=True))


Pick = Callable[[RowRange], Table]  # some rows, with their `record` and the hash that groups them, as `group`
GroupRule = Callable[[Table], Table]  # from all the rows of some groups: the `record`s to change, and their new values


class RowRanges:
    """The whole domain. Its methods' functions are pickled to the workers, so they must be a module's own.

    Most rules need only `regroup`, or `change_each` if they compare no records. The rest are its steps.
    """

    def __init__(
        self, store: Store, exchange: Exchange, call_all: CallAll, chunks: list[AnnotatedChunk], blank: Table
    ) -> None:
        self.exchange = exchange
        self.call_all = call_all
        groups = cut_into_row_ranges(chunks, [annotated.chunk.rows for annotated in chunks])
        sizes = [sum(annotated.chunk.rows for annotated in group) for group in groups]
        self._starts = np.cumsum([0, *sizes])
        self._all = [
            RowRange(store, exchange, group, int(self._starts[number]), blank) for number, group in enumerate(groups)
        ]

    def __len__(self) -> int:
        return len(self._all)

    def each(self, function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Like `map` over the row ranges."""
        return self.call_all(
            [partial(function, *call_arguments) for call_arguments in zip(self._all, *arguments, strict=True)]
        )

    def change_each(self, function: Callable[..., Table], *arguments: Sequence[Any]) -> None:
        """Like `each`, for a function that gives changes to its own row range's records."""
        self.note_own_changes(self.each(partial(_keep, function), *arguments))

    def regroup(self, pick: Pick, rule: GroupRule) -> None:
        """Bring together the picked rows that share a `group`, and make the changes that the rule then gives."""
        self.note_changes(self.apply(self.partition(pick, len(self)), [rule] * len(self)))

    def partition(self, pick: Pick, parts: int) -> list[Partitions]:
        """Each row range's picked rows, in parts by their `group`."""
        return self.each(partial(_partition_by_group, pick, parts))

    def apply(self, partitions: list[Partitions], rules: Sequence[GroupRule]) -> list[Partitions]:
        """Apply one rule to each part. What they give is partitioned by `record`, with a part for each row range."""
        to_part = partial(_apply, self.exchange, self._starts, partitions)
        changes = self.call_all([partial(to_part, part, rule) for part, rule in enumerate(rules)])
        discard(partitions)
        return changes

    def partition_by_record(self, changes: Table) -> Partitions:
        return _partition_by_row_range(self.exchange, self._starts, changes)

    def note_changes(self, partitions: list[Partitions]) -> None:
        """Note changes that have a part for each row range. A row range applies its own whenever it is loaded."""
        self._all = [row_range.with_changes(partitions, number) for number, row_range in enumerate(self._all)]

    def note_own_changes(self, kept: Sequence[Partitions]) -> None:
        """Note the changes that each row range has kept for itself, in one part."""
        self._all = [row_range.with_changes([kept[number]], 0) for number, row_range in enumerate(self._all)]


def count_row_ranges(records: int) -> int:
    return min(MOST_RANGES, max(1, math.ceil(records / RECORDS_IN_A_RANGE)))


def cut_into_row_ranges(chunks: list[T], sizes: list[int]) -> list[list[T]]:
    """The chunks in consecutive groups, at least one, that are about equal in records."""
    row_ranges: dict[int, list[T]] = {0: []}
    total = sum(sizes)
    for chunk, start in zip(chunks, accumulate(sizes, initial=0), strict=False):
        row_ranges.setdefault(start * count_row_ranges(total) // (total + 1), []).append(chunk)
    return list(row_ranges.values())


def picked(records: Table, rows: np.ndarray, by: str, *names: str) -> Table:
    """These rows and columns, to be brought together by the column `by`."""
    return take(records, rows, ["record", *names]) | {"group": records[by][rows]}


def dropping(records: Table, rows: np.ndarray, cause: Cause, instead: np.ndarray | None = None) -> Table:
    """The changes that drop these rows, each because of the row that `instead` names."""
    numbers = records["record"][rows]
    changes = {"record": numbers, "cause": np.full(len(numbers), cause, np.uint8)}
    return changes if instead is None else changes | {"instead": records["record"][instead]}


def _keep(function: Callable[..., Table], row_range: RowRange, *arguments: object) -> Partitions:
    return row_range.exchange.keep(function(row_range, *arguments))


def _partition_by_group(pick: Pick, parts: int, row_range: RowRange) -> Partitions:
    rows = pick(row_range)
    return row_range.exchange.partition(rows, parts_by_hash(rows["group"], parts), parts)


def _apply(
    exchange: Exchange, starts: np.ndarray, partitions: list[Partitions], part: int, rule: GroupRule
) -> Partitions:
    return _partition_by_row_range(exchange, starts, rule(collect(partitions, part)))


def _partition_by_row_range(exchange: Exchange, starts: np.ndarray, rows: Table) -> Partitions:
    return exchange.partition(rows, np.searchsorted(starts, rows["record"], "right") - 1, len(starts) - 1)
