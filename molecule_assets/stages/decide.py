"""Decide, from tables and columns alone, what a domain keeps and in which split: filter, verify, dedup, choose."""

from collections.abc import Callable
from functools import partial

import numpy as np

from molecule_assets.errors import place_in_words
from molecule_assets.matching.minhash import BINS
from molecule_assets.records import Drop
from molecule_assets.settings import SelectSettings
from molecule_assets.stages.chunks import Flag, RecordType
from molecule_assets.stages.dedup import MINHASH, find_copies
from molecule_assets.stages.domain_table import ChunkToMerge, DomainTable, column_of
from molecule_assets.stages.filter import filter_chunk
from molecule_assets.stages.repeats import is_among, repeated, sorted_ids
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
from molecule_assets.stages.verdicts import Cause, Verdict
from molecule_assets.store.objects import Store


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
        repeated_ids: np.ndarray | None,
    ) -> None:
        """It holds about fifteen bytes for each record, and more only for those that a step must compare."""
        self.chunks, self.select, self.table = chunks, select, DomainTable(store, chunks)
        self.starts, count = self.table.starts, len(self.table)
        self.flags, self.is_answer = np.empty(count, np.uint8), np.empty(count, bool)
        self.filtered: dict[int, Drop] = {}
        self.answers = Answers(count, select.by if select else (), votes=bool(select and select.verify == "majority"))
        self.causes = np.full(count, Cause.NONE, np.uint8)
        # The record because of which each is dropped, such as its original.
        self.instead: np.ndarray = np.full(count, -1, np.int32 if count < 2**31 else np.int64)
        signatures = self._filter(store, near_threshold is not None)

        self.is_val = self.where(lambda one: one.use == "val")
        self._apply_limits()
        self.answers.count_votes(self.table["prompt"], self.is_answer & self.alive)
        self.causes[self.alive & (self.answers.verdicts == WRONG)] = Cause.WRONG
        self.causes[self.alive & (self.answers.verdicts == TOO_SLOW)] = Cause.TIMED_OUT
        self._drop_rejected()
        self.sort_keys = self.answers.sort_keys()
        # A checked answer comes before an unchecked one, and of equals, one that its file calls chosen.
        self.ranks = [self.answers.verdicts != RIGHT, *self.sort_keys, ~self.has(Flag.HAS_REJECTED)]
        self._dedup(repeated_ids, signatures, near_threshold or 1.0)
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
        return (self.verdicts == Verdict.TRAIN) | (self.verdicts == Verdict.VAL)

    def has(self, flag: Flag) -> np.ndarray:
        return self.flags & np.uint8(flag) != 0

    def where(self, holds: Callable[[ChunkToMerge], bool]) -> np.ndarray:
        """Which records are in the chunks of which this holds."""
        return np.repeat(np.array(list(map(holds, self.chunks)), bool), np.diff(self.starts))

    def places_of(self, records: np.ndarray) -> Callable[[int], str]:
        """A function that gives the address of any of these records."""
        records = np.unique(records)
        lines, samples = self.table["line"][records], self.table["sample"][records]

        def place_of(record: int) -> str:
            (number, row), at = self.table.locate(record), records.searchsorted(records.dtype.type(record))
            return place_in_words(self.chunks[number].file_of(row), lines[at], samples[at])

        return place_of

    def _filter(self, store: Store, wants_signatures: bool) -> np.ndarray | None:
        signatures = np.zeros((len(self.table), BINS), "<u2") if wants_signatures else None
        for one, span, table in self.table.by_chunk():
            self.flags[span], self.is_answer[span] = table["flags"], table["type"] == RecordType.CONVERSATION
            self.causes[span][table["type"] == RecordType.DROP] = Cause.AS_READ
            if one.steps:
                found = filter_chunk(store, one.chunk, table, one.teachers, one.steps, partial(_place_of, one, table))
                self.filtered |= {span.start + row: drop for row, drop in found.drops.items()}
                self.answers.add(span.start, found.columns)
                if signatures is not None and MINHASH in found.columns:
                    signatures[span] = found.columns[MINHASH]
        self.causes[list(self.filtered)] = Cause.FILTERED
        return signatures

    def _apply_limits(self) -> None:
        for limit in {one.limit for one in self.chunks if one.limit}:
            rows = np.flatnonzero(self.alive & self.where(lambda one: one.limit == limit))  # noqa: B023
            self.causes[over_limit(self.table, rows, limit[1])] = Cause.OVER_LIMIT

    def _drop_rejected(self) -> None:
        """An answer that one row rejects is not trained on, even where another row prefers it to something worse."""
        ids, in_pairs = self.table["id"], np.flatnonzero(self.alive & self.has(Flag.HAS_REJECTED))
        in_pairs = in_pairs[self.table["rejected"][in_pairs] != ids[in_pairs]]
        marked = np.flatnonzero(self.has(Flag.MARKED_BAD))  # a filter takes the row out, but not its verdict
        rejected, firsts = np.unique(np.append(self.table["rejected"][in_pairs], ids[marked]), return_index=True)
        rows = self._alive_with("id", rejected)
        self.instead[rows] = np.append(in_pairs, marked)[firsts[np.searchsorted(rejected, ids[rows])]]
        self.causes[rows] = Cause.REJECTED_ELSEWHERE

    def _dedup(self, repeated_ids: np.ndarray | None, signatures: np.ndarray | None, threshold: float) -> None:
        """Of copies, one in a validation file wins, then the best by `select.by`, and then the first."""
        if signatures is not None:
            rows = np.arange(len(self.table))
        elif repeated_ids is not None:
            rows = self._alive_with("id", repeated_ids)
        else:
            rows = self._alive_with("id", repeated(sorted_ids(table for _, _, table in self.table.by_chunk())))
        priorities = [key[rows] for key in [~self.is_val] * bool(self.is_val.any()) + self.sort_keys]
        order = np.lexsort(priorities[::-1]) if priorities else None
        original, cause = find_copies(self.table["hash"][rows], self.alive[rows], order, signatures, threshold)
        is_copy = original >= 0
        self.instead[rows[is_copy]], self.causes[rows[is_copy]] = rows[original[is_copy]], cause[is_copy]

    def _alive_with(self, name: str, ordered: np.ndarray) -> np.ndarray:
        """The records that are not dropped, and have one of these values."""
        found = [np.empty(0, np.int64)]
        for _, span, table in self.table.by_chunk() if len(ordered) else ():
            is_wanted = is_among(column_of(table, name), ordered) & (self.causes[span] == Cause.NONE)
            found.append(span.start + np.flatnonzero(is_wanted))
        return np.concatenate(found)

    def _hold_out(self) -> None:
        """No other file may answer a prompt of a declared validation file, whatever became of the answer there.

        Prompts are compared by their opening, as in the split by hash.
        """
        if self.is_val.any():
            declared = np.flatnonzero(self.is_val & (self.alive | self.is_answer | self.has(Flag.HAS_PROMPT)))
            others = self._alive_with("opening", np.unique(self.table["opening"][declared]))
            others = others[~self.is_val[others]]
            self.instead[others] = first_with_same(self.table["opening"], declared, others)
            self.causes[others[self.instead[others] >= 0]] = Cause.HELD_OUT_PROMPT

    def _split(self, val_fraction: float) -> np.ndarray:
        """By hash, unless the record's file is declared as a split, or one declared as training has its opening.

        Selection groups prompts that differ in the space around them, so there that space must not decide.
        """
        splits, limit = np.full(len(self.table), Verdict.TRAIN, np.uint8), np.uint64(int(val_fraction * 2**64))
        in_training = [np.empty(0, np.uint64)]
        for one, span, table in self.table.by_chunk() if limit else ():
            splits[span][table["opening" if self.select else "split"] < limit] = Verdict.VAL
            if one.use == "train":
                in_training.append(table["opening"].copy())
        if len(in_training) > 1:
            held_out = np.flatnonzero(splits == Verdict.VAL)
            splits[held_out[np.isin(self.table["opening"][held_out], np.concatenate(in_training))]] = Verdict.TRAIN
        splits[self.is_val] = Verdict.VAL
        return splits


def _place_of(one: ChunkToMerge, table: np.ndarray, row: int) -> str:
    return place_in_words(one.file_of(row), table["line"][row], table["sample"][row])
