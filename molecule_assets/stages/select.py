"""Select: among the answers to each prompt, tell the right from the wrong, rank them, and choose.

Everything here works on one array for the whole domain, by sorting, so a prompt with 10,000 answers costs no more for
each than one with two.
"""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.columns import Column, Columns, Value, as_float
from molecule_assets.mixing.permute import scramble
from molecule_assets.stages.domain_table import DomainTable, LazyColumn

VERIFY = "verify"  # the verifier's step
CORRECT, RESULT, EXPECTED = "verify.correct", "verify.result", "verify.expected"  # the verifier's columns
GOLD_HASH = "verify.gold"  # equal for two spellings of one gold
TIMED_OUT = "verify.timed_out"
UNCHECKED, WRONG, RIGHT, TOO_SLOW = range(4)
LEAST_MAJORITY = 2


class Answers:
    """What selection needs to know of each record, filled in chunk by chunk."""

    def __init__(self, count: int, by: Sequence[str], *, votes: bool) -> None:
        self.verdicts = np.full(count, UNCHECKED, np.uint8)
        self.majorities: dict[int, str] = {}  # by the prompt's hash, once the votes are counted
        self._by = by
        self._numbers = [np.full(count, np.nan) for _ in by]
        self._texts: list[dict[str, list[int]]] = [{} for _ in by]  # the rows of each value that is no number
        self._votes = np.zeros(count if votes else 0, np.uint64)
        self._results: dict[int, str] = {}
        self._golds = np.zeros(count, np.uint32)

    def add(self, start: int, columns: Columns) -> None:
        for number, key in enumerate(self._by):
            if (column := columns.get(key.removeprefix("-"))) is not None:
                self._add_sort_key(number, start, column)
        if (correct := columns.get(CORRECT)) is not None:
            verdicts = [UNCHECKED if one is None else RIGHT if one else WRONG for one in correct]
            self.verdicts[start : start + len(verdicts)] = verdicts
            self.verdicts[start + np.flatnonzero(np.array(columns[TIMED_OUT], bool))] = TOO_SLOW
        if (golds := columns.get(GOLD_HASH)) is not None:
            self._golds[start : start + len(golds)] = [int(str(gold)[:8], 16) if gold else 0 for gold in golds]
        for row, result in enumerate(columns.get(RESULT, ()) if len(self._votes) else (), start):
            if isinstance(result, str):
                self._votes[row] = vote = xxh3_64_intdigest(result.encode()) | 1
                self._results[vote] = result

    def count_votes(self, prompts: LazyColumn, voters: np.ndarray) -> None:
        """Where there is no gold, the result that two or more answers give, and more than give any other, is right."""
        rows = np.flatnonzero(voters & (self.verdicts == UNCHECKED)) if len(self._votes) else np.empty(0, np.int64)
        cast = rows[self._votes[rows] != 0]
        if not len(cast):
            return
        cast = cast[np.lexsort((self._votes[cast], prompts[cast]))]
        starts = np.flatnonzero(is_first(prompts[cast]) | is_first(self._votes[cast]))
        counts, prompt, vote = np.diff(starts, append=len(cast)), prompts[cast[starts]], self._votes[cast[starts]]
        order = np.lexsort((-counts, prompt))
        counts, prompt, vote = counts[order], prompt[order], vote[order]
        is_tied = np.append((prompt[1:] == prompt[:-1]) & (counts[1:] == counts[:-1]), False)
        wins = is_first(prompt) & ~is_tied & (counts >= LEAST_MAJORITY)
        prompt, vote = prompt[wins], vote[wins]
        decided = rows[np.isin(prompts[rows], prompt)]
        agrees = self._votes[decided] == vote[np.searchsorted(prompt, prompts[decided])]
        self.verdicts[decided] = np.where(agrees, RIGHT, WRONG)
        self.majorities = dict(zip(prompt.tolist(), map(self._results.__getitem__, vote.tolist()), strict=True))

    def gold_conflicts(self, prompts: LazyColumn) -> np.ndarray:
        """For each prompt that has two different golds, a record with each."""
        rows = np.flatnonzero(self._golds)
        rows = rows[np.lexsort((self._golds[rows], prompts[rows]))]
        seconds = np.flatnonzero(is_first(self._golds[rows]) & ~is_first(prompts[rows]))
        seconds = seconds[is_first(prompts[rows[seconds]])]
        return np.sort(np.stack([rows[seconds - 1], rows[seconds]], axis=1))

    def has_numbers(self, place: int) -> bool:
        """Whether some record has a number in this column of `by`."""
        return not np.isnan(self._numbers[place]).all()

    def sort_keys(self) -> list[np.ndarray]:
        """For each column of `by`, numbers that are lowest for the best. A record with no value comes last.

        Among numbers, a text such as "N/A" is no value.
        """
        keys = []
        for place, (key, texts) in enumerate(zip(self._by, self._texts, strict=True)):
            values = self._numbers[place].copy()
            if not self.has_numbers(place):
                for rank, text in enumerate(sorted(texts)):
                    values[texts[text]] = rank
            keys.append(np.nan_to_num(-values if key.startswith("-") else values, nan=np.inf, posinf=np.inf))
        return keys

    def _add_sort_key(self, number: int, start: int, column: Column) -> None:
        if isinstance(column, np.ndarray):
            self._numbers[number][start : start + len(column)] = column
            return
        values: list[Value] = list(column)
        floats = list(map(as_float, values))
        self._numbers[number][start : start + len(floats)] = [np.nan if one is None else one for one in floats]
        for row, (value, one) in enumerate(zip(values, floats, strict=True), start):
            if one is None and isinstance(value, str) and value.strip():
                self._texts[number].setdefault(value, []).append(row)


def ranked(table: DomainTable, rows: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """`rows` by prompt, and each prompt's from the best. A tie is broken by hash, so no file's order has a say."""
    ties = scramble(table["id"][rows])
    return rows[np.lexsort((ties, *(key[rows] for key in reversed(keys)), table["prompt"][rows]))]


def not_chosen(table: DomainTable, in_rank: np.ndarray, keep: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that come after the first `keep` of their prompt, and for each that prompt's best."""
    first = is_first(table["prompt"][in_rank])
    best = np.flatnonzero(first)[np.cumsum(first) - 1]
    is_surplus = np.arange(len(in_rank)) - best >= keep
    return in_rank[is_surplus], in_rank[best[is_surplus]]


def over_limit(table: DomainTable, rows: np.ndarray, limit: int) -> np.ndarray:
    """All but the prompts of lowest hash that have up to `limit` distinct records, so that growth displaces few.

    Teachers that were asked the same prompts keep the same ones. A prompt's answers are never parted, since the right
    one might go, so the first prompt stays even if it alone is over the limit.
    """
    rows = rows[np.lexsort((table["id"][rows], scramble(table["prompt"][rows])))]
    prompts = np.cumsum(is_first(table["prompt"][rows]))
    over = prompts[np.cumsum(is_first(table["id"][rows])) > limit]
    return rows[prompts >= max(2, over[0])] if len(over) else rows[:0]


def is_first(ordered: np.ndarray) -> np.ndarray:
    """Whether each value starts a run of equal ones."""
    first = np.ones(len(ordered), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return first


def first_for_prompt(table: DomainTable, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of `candidates` that has its prompt, or -1."""
    return first_with_same(table["prompt"], candidates, rows)


def first_with_same(values: LazyColumn, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of `candidates` that has its value, or -1."""
    distinct, firsts = np.unique(values[candidates], return_index=True)
    if not len(distinct):
        return np.full(len(rows), -1)
    places = np.minimum(np.searchsorted(distinct, own := values[rows]), len(distinct) - 1)
    return np.where(distinct[places] == own, candidates[firsts[places]], -1)
