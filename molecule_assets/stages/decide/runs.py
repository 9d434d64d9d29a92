"""A domain's records as runs of chunks, and how a rule gets to see the records that share a hash.

No call holds more than one run, or one part of the hashes. Records are numbered through the whole domain.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np

from molecule_assets.engine.exchange import Dealt, Exchange, Sheet, collect, discard, parts_by_hash, take
from molecule_assets.engine.tasks import CallAll
from molecule_assets.sources.splits import Use
from molecule_assets.stages.chunks import TABLE, Chunk, Flag, RecordType, load_table
from molecule_assets.stages.filter import Step
from molecule_assets.stages.verdicts import Cause
from molecule_assets.store.objects import Store

RECORDS_IN_A_RUN = 1 << 18
MOST_RUNS = 1024  # each deals to every part, so beyond this many the runs grow instead
NOBODY = -1  # in a column of records' numbers
T = TypeVar("T")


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


@dataclass(frozen=True)
class Run:
    """Some chunks that follow one another, and what has been decided about their records so far."""

    store: Store
    exchange: Exchange
    chunks: list[ChunkToMerge]
    start: int  # the number of its first record
    blank: Sheet  # one row, with what each column holds until a rule changes it
    changes: tuple[tuple[list[Dealt], int], ...] = ()  # in order, each with this run's part

    def load(self) -> Sheet:
        """The columns of the chunks' tables and of `blank`. `id` is the first half of `hash`."""
        table = np.concatenate([np.empty(0, TABLE), *(one.table(self.store) for one in self.chunks)])
        records = {name: table[name] for name in TABLE.names or ()}
        records |= {name: value.repeat(len(table), axis=0) for name, value in self.blank.items()}
        records |= {
            "record": np.arange(self.start, self.start + len(table)),
            "id": table["hash"][:, 0],
            "is_answer": table["type"] == RecordType.CONVERSATION,
            "is_val": self.spread([one.use == "val" for one in self.chunks]).astype(bool),
            "cause": np.where(table["type"] == RecordType.DROP, np.uint8(Cause.AS_READ), np.uint8(Cause.NONE)),
        }
        for dealt, part in self.changes:
            changed = collect(dealt, part)
            rows = changed.pop("record") - self.start
            for name, values in changed.items():
                records[name][rows] = values
        return records

    def spread(self, for_each_chunk: Sequence[object]) -> np.ndarray:
        return np.repeat(np.array(for_each_chunk), np.array([one.chunk.rows for one in self.chunks], int))

    def spans(self) -> Iterator[tuple[ChunkToMerge, slice]]:
        """Each chunk, with its rows in what `load` gives."""
        bounds = pairwise(accumulate((one.chunk.rows for one in self.chunks), initial=0))
        return ((one, slice(*span)) for one, span in zip(self.chunks, bounds, strict=True))


Pick = Callable[[Run], Sheet]  # some rows, with their `record` and the hash that groups them, as `key`
Rule = Callable[[Sheet], Sheet]  # from all the rows that have some keys: the `record`s to change, and their new values


class Runs:
    """Each method is a wave of calls, or two. Their functions are pickled, so they must be a module's own."""

    def __init__(
        self, store: Store, exchange: Exchange, call_all: CallAll, chunks: list[ChunkToMerge], blank: Sheet
    ) -> None:
        self.exchange, self.call_all = exchange, call_all
        groups = cut_into_runs(chunks, [one.chunk.rows for one in chunks])
        self.starts = np.cumsum([0, *(sum(one.chunk.rows for one in group) for group in groups)])
        self._runs = [Run(store, exchange, group, int(self.starts[n]), blank) for n, group in enumerate(groups)]

    def __len__(self) -> int:
        return len(self._runs)

    def each(self, function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Like `map` over the runs."""
        return self.call_all([partial(function, *own) for own in zip(self._runs, *arguments, strict=True)])

    def change_each(self, function: Callable[..., Sheet], *arguments: Sequence[Any]) -> None:
        """For a rule that needs no other run."""
        self.add_own_changes(self.each(partial(_keep, function), *arguments))

    def regroup(self, pick: Pick, rule: Rule) -> None:
        self.change_by_parts(self.deal(pick, len(self)), [rule] * len(self))

    def deal(self, pick: Pick, parts: int) -> list[Dealt]:
        return self.each(partial(_deal_by_key, pick, parts))

    def answer(self, dealt: list[Dealt], rules: Sequence[Rule]) -> list[Dealt]:
        """Apply one rule to each part. What they give is dealt by `record`, with a part for each run."""
        given = partial(_answer, self.exchange, self.starts, dealt)
        answers = self.call_all([partial(given, part, rule) for part, rule in enumerate(rules)])
        discard(dealt)
        return answers

    def change_by_parts(self, dealt: list[Dealt], rules: Sequence[Rule]) -> None:
        self._add_changes(self.answer(dealt, rules))

    def change(self, changes: Sheet) -> None:
        self._add_changes([_deal_by_run(self.exchange, self.starts, changes)])

    def add_own_changes(self, kept: Sequence[Dealt]) -> None:
        """One from each run."""
        self._runs = [replace(run, changes=(*run.changes, ([kept[n]], 0))) for n, run in enumerate(self._runs)]

    def _add_changes(self, dealt: list[Dealt]) -> None:
        self._runs = [replace(run, changes=(*run.changes, (dealt, n))) for n, run in enumerate(self._runs)]


def count_runs(records: int) -> int:
    return min(MOST_RUNS, max(1, math.ceil(records / RECORDS_IN_A_RUN)))


def cut_into_runs(chunks: list[T], sizes: list[int]) -> list[list[T]]:
    """At least one, and about equal in records."""
    runs: dict[int, list[T]] = {0: []}
    total = sum(sizes)
    for chunk, start in zip(chunks, accumulate(sizes, initial=0), strict=False):
        runs.setdefault(start * count_runs(total) // (total + 1), []).append(chunk)
    return list(runs.values())


def picked(records: Sheet, rows: np.ndarray, key: str, *names: str) -> Sheet:
    """What a Pick gives."""
    return take(records, rows, ["record", *names]) | {"key": records[key][rows]}


def dropping(records: Sheet, rows: np.ndarray, cause: Cause, instead: np.ndarray | None = None) -> Sheet:
    """What a Rule gives to drop these rows, each because of the row that `instead` names."""
    changes = {"record": (numbers := records["record"][rows]), "cause": np.full(len(numbers), cause, np.uint8)}
    return changes if instead is None else changes | {"instead": records["record"][instead]}


def is_alive(records: Sheet) -> np.ndarray:
    return np.asarray(records["cause"] == Cause.NONE)


def has(records: Sheet, flags: int) -> np.ndarray:
    """Whether each has any of them."""
    return np.asarray(records["flags"] & np.uint8(flags) != 0)


def is_conversation(records: Sheet) -> np.ndarray:
    """A usable answer, or one that was dropped as it was read and still has its prompt."""
    return np.asarray(records["is_answer"] | has(records, Flag.HAS_PROMPT))


def _keep(function: Callable[..., Sheet], run: Run, *arguments: object) -> Dealt:
    return run.exchange.keep(function(run, *arguments))


def _deal_by_key(pick: Pick, parts: int, run: Run) -> Dealt:
    rows = pick(run)
    return run.exchange.deal(rows, parts_by_hash(rows["key"], parts), parts)


def _answer(exchange: Exchange, starts: np.ndarray, dealt: list[Dealt], part: int, rule: Rule) -> Dealt:
    return _deal_by_run(exchange, starts, rule(collect(dealt, part)))


def _deal_by_run(exchange: Exchange, starts: np.ndarray, rows: Sheet) -> Dealt:
    return exchange.deal(rows, np.searchsorted(starts, rows["record"], "right") - 1, len(starts) - 1)
