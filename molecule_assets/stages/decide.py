"""Decide, from tables and columns alone, what a domain keeps and in which split: filter, verify, dedup, choose."""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import msgspec
import numpy as np

from molecule_assets.errors import place_in_words
from molecule_assets.matching.minhash import BINS
from molecule_assets.records import Drop
from molecule_assets.settings import SelectSettings
from molecule_assets.sources.splits import Use
from molecule_assets.stages.chunks import TABLE, Chunk, Flag, RecordType, load_table
from molecule_assets.stages.dedup import MINHASH, find_copies
from molecule_assets.stages.filter import Step, filter_chunk
from molecule_assets.stages.select import (
    RIGHT,
    TOO_SLOW,
    WRONG,
    Answers,
    first_with_same,
    not_chosen,
    over_limit,
    ranked,
)
from molecule_assets.stages.verdicts import KEPT, Cause, Verdict
from molecule_assets.store.objects import Store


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
        """By the numbers in the chunk's table."""
        return [self.teacher or name for name in (self.file, *self.chunk.teachers)]


class Decision:
    """The fate of each of a domain's records. They are numbered through the whole domain.

    A record goes for the first of: being unreadable, failing a rule, being over its source's limit, being wrong,
    being rejected by another row, being a copy, and not being chosen. So none is lost as a copy of one that is then
    dropped for what it says.
    """

    def __init__(
        self,
        store: Store,
        chunks: list[ChunkToMerge],
        select: SelectSettings | None,
        near_threshold: float | None,
        val_fraction: float,
    ) -> None:
        self.chunks, self.select = chunks, select
        self.starts = list(accumulate((one.chunk.rows for one in chunks), initial=0))
        count = self.starts[-1]
        self.table = np.empty(count, TABLE)
        self.filtered: dict[int, Drop] = {}
        self.answers = Answers(count, select.by if select else (), votes=bool(select and select.verify == "majority"))
        self.causes = np.full(count, Cause.NONE, np.uint8)
        self.instead = np.full(count, -1)  # the record because of which each is dropped, such as its original
        signatures = self._filter(store, near_threshold is not None)

        self.is_val = self.where(lambda one: one.use == "val")
        self.is_answer = self.table["type"] == RecordType.CONVERSATION
        self._apply_limits()
        self.answers.count_votes(self.table["prompt"], self.is_answer & self.alive)
        self.causes[self.alive & (self.answers.verdicts == WRONG)] = Cause.WRONG
        self.causes[self.alive & (self.answers.verdicts == TOO_SLOW)] = Cause.TIMED_OUT
        self._drop_rejected()
        self.sort_keys = self.answers.sort_keys()
        # A checked answer comes before an unchecked one, and of equals, one that its file calls chosen.
        self.ranks = [self.answers.verdicts != RIGHT, *self.sort_keys, ~self.has(Flag.HAS_REJECTED)]
        self._dedup(signatures, near_threshold or 1.0)
        self._hold_out()
        if select and select.keep != "all":
            in_rank = ranked(self.table, np.flatnonzero(self.alive & self.is_answer), self.ranks)
            surplus, self.instead[surplus] = not_chosen(self.table, in_rank, select.keep)
            self.causes[surplus] = Cause.NOT_CHOSEN
        self.splits = self._split(val_fraction)  # of dropped records too, which a pair may hold
        self.verdicts = self.splits.copy()
        self.verdicts[~self.alive] = Verdict.DROPPED
        self.verdicts[self.causes == Cause.FILTERED] = Verdict.FILTERED

    @property
    def alive(self) -> np.ndarray:
        return self.causes == Cause.NONE

    @property
    def is_kept(self) -> np.ndarray:
        return np.isin(self.verdicts, KEPT)

    def has(self, flag: Flag) -> np.ndarray:
        return self.table["flags"] & flag != 0

    def where(self, holds: Callable[[ChunkToMerge], bool]) -> np.ndarray:
        """Which records are in the chunks of which this holds."""
        return np.repeat(np.array(list(map(holds, self.chunks)), bool), np.diff(self.starts))

    def chunk_of(self, record: int) -> int:
        return bisect_right(self.starts, record) - 1

    def place_of(self, record: int) -> str:
        where = self.table[record]
        return place_in_words(self.chunks[self.chunk_of(record)].file, where["line"], where["sample"])

    def _filter(self, store: Store, wants_signatures: bool) -> np.ndarray | None:
        signatures = np.zeros((len(self.table), BINS), "<u2") if wants_signatures else None
        for one, start in zip(self.chunks, self.starts, strict=False):
            span = slice(start, start + one.chunk.rows)
            self.table[span] = load_table(store, one.chunk)
            if one.steps:
                place_of = partial(lambda start, row: self.place_of(start + row), start)
                found = filter_chunk(store, one.chunk, self.table[span], one.teachers, one.steps, place_of)
                self.filtered |= {start + row: drop for row, drop in found.drops.items()}
                self.answers.add(start, found.columns)
                if signatures is not None and MINHASH in found.columns:
                    signatures[span] = found.columns[MINHASH]
        self.causes[self.table["type"] == RecordType.DROP] = Cause.AS_READ
        self.causes[list(self.filtered)] = Cause.FILTERED
        return signatures

    def _apply_limits(self) -> None:
        for limit in {one.limit for one in self.chunks if one.limit}:
            rows = np.flatnonzero(self.alive & self.where(lambda one: one.limit == limit))  # noqa: B023
            self.causes[over_limit(self.table, rows, limit[1])] = Cause.OVER_LIMIT

    def _drop_rejected(self) -> None:
        """An answer that one row rejects is not trained on, even where another row prefers it to something worse."""
        hashes = self.table["hash"][:, 0]
        in_pairs = np.flatnonzero(self.alive & self.has(Flag.HAS_REJECTED) & (self.table["rejected"] != hashes))
        marked = np.flatnonzero(self.has(Flag.MARKED_BAD))  # a filter takes the row out, but not its verdict
        rejected, firsts = np.unique(np.append(self.table["rejected"][in_pairs], hashes[marked]), return_index=True)
        rows = np.flatnonzero(self.alive & np.isin(hashes, rejected))
        self.instead[rows] = np.append(in_pairs, marked)[firsts[np.searchsorted(rejected, hashes[rows])]]
        self.causes[rows] = Cause.REJECTED_ELSEWHERE

    def _dedup(self, signatures: np.ndarray | None, threshold: float) -> None:
        """Of copies, one in a validation file wins, then the best by `select.by`, and then the first."""
        priorities = [~self.is_val] * bool(self.is_val.any()) + self.sort_keys
        order = np.lexsort(priorities[::-1]) if priorities else None
        original, cause = find_copies(self.table, self.alive, order, signatures, threshold)
        is_copy = original >= 0
        self.instead[is_copy], self.causes[is_copy] = original[is_copy], cause[is_copy]

    def _hold_out(self) -> None:
        """No other file may answer a prompt of a declared validation file, whatever became of the answer there.

        Prompts are compared by their opening, as in the split by hash.
        """
        if self.is_val.any():
            declared = np.flatnonzero(self.is_val & (self.alive | self.is_answer | self.has(Flag.HAS_PROMPT)))
            others = np.flatnonzero(self.alive & ~self.is_val)
            self.instead[others] = first_with_same(self.table["opening"], declared, others)
            self.causes[others[self.instead[others] >= 0]] = Cause.HELD_OUT_PROMPT

    def _split(self, val_fraction: float) -> np.ndarray:
        """By hash, unless the record's file is declared as a split, or one declared as training has its opening.

        Selection groups prompts that differ in the space around them, so there that space must not decide.
        """
        openings = self.table["opening"]
        is_held_out = (openings if self.select else self.table["split"]) < np.uint64(int(val_fraction * 2**64))
        if (is_train := self.where(lambda one: one.use == "train")).any():
            is_held_out[is_held_out] = ~np.isin(openings[is_held_out], openings[is_train])
        return np.where(is_held_out | self.is_val, Verdict.VAL, Verdict.TRAIN).astype(np.uint8)
