"""Select: among the answers to each prompt, tell the right from the wrong, rank them, and choose.

Each rule works by sorting, so a prompt with 10,000 answers costs no more for each than one with two.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import Grade, has, is_alive, is_conversation
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, dropping, picked
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.ordering import first_of_equals, first_with_same, is_first
from molecule_assets.engine.exchange import Table, joined
from molecule_assets.mixing.permute import scramble
from molecule_assets.reading.chunks import Flag
from molecule_assets.reading.fingerprints import BARE_PROMPT

LEAST_MAJORITY = 2
CAUSES = {Grade.WRONG: Cause.WRONG, Grade.NO_RESULT: Cause.NO_RESULT, Grade.TOO_SLOW: Cause.TIMED_OUT}
NO_GOOD = (*CAUSES.values(), Cause.REJECTED_ELSEWHERE)
RANKED_BY = ("id", "grade", "rank", "flags")  # the columns that `best_first` reads


def count_votes(row_ranges: RowRanges) -> None:
    """Grade the answers that have no gold. A result is right if two or more give it, and more than give any other."""
    row_ranges.regroup(_voters, _by_majority)


def drop_disputed(row_ranges: RowRanges) -> None:
    """Drop the answers to a prompt that has several results and no majority. At most one of those can be right."""
    row_ranges.regroup(_voters, _disputed)


def drop_wrong(row_ranges: RowRanges) -> None:
    row_ranges.change_each(_wrong)


def drop_unchecked(row_ranges: RowRanges) -> None:
    row_ranges.change_each(_unchecked)


def drop_unjudged(row_ranges: RowRanges) -> None:
    row_ranges.change_each(_unjudged)


def keep_best(row_ranges: RowRanges, count: int) -> None:
    row_ranges.regroup(_rivals, partial(_not_chosen, count))


def note_unanswered(row_ranges: RowRanges) -> None:
    """Mark the prompts that have only wrong, bad or failed answers, ignoring records filtered or over a limit."""
    row_ranges.regroup(_attempts, _unanswered)


def note_gold_conflicts(row_ranges: RowRanges) -> None:
    row_ranges.regroup(_with_gold, _gold_conflicts)


def hide_filtered_golds(row_ranges: RowRanges) -> None:
    """Mark the rows that borrow a gold, if a filtered row has one for their prompt."""
    row_ranges.regroup(_borrowers_and_filtered_lenders, _with_a_filtered_lender)


def best_first(records: Table, rows: np.ndarray) -> np.ndarray:
    """`rows` by prompt, best first: checked before unchecked, then by `by`, then one that its file calls chosen."""
    keys = [records["grade"] != Grade.RIGHT, *records["rank"].T, ~has(records, Flag.HAS_REJECTED)]
    return ranked(records, rows, keys)


def ranked(records: Table, rows: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """`rows` by prompt, and each prompt's by these keys. A tie is broken by hash, and not by the order of files."""
    ties = scramble(records["id"][rows])
    return rows[np.lexsort((ties, *(key[rows] for key in reversed(keys)), records["group"][rows]))]


def _voters(row_range: RowRange) -> Table:
    records = row_range.load()
    rows = is_alive(records) & records["is_answer"] & (records["grade"] == Grade.UNCHECKED)
    return picked(records, rows, "prompt", "vote", "result")


def _by_majority(records: Table) -> Table:
    prompts, votes = records["group"], records["vote"]
    cast = np.flatnonzero(votes)
    cast = cast[np.lexsort((votes[cast], prompts[cast]))]
    starts = np.flatnonzero(is_first(prompts[cast], votes[cast]))
    counts = np.diff(starts, append=len(cast))
    results = cast[starts]  # a row for each result of each prompt
    order = np.lexsort((-counts, prompts[results]))
    counts, results = counts[order], results[order]
    is_tied = np.roll(~is_first(prompts[results], counts), -1)
    winners = results[is_first(prompts[results]) & ~is_tied & (counts >= LEAST_MAJORITY)]
    winner = first_with_same(prompts, winners, np.arange(len(prompts)))
    rows = np.flatnonzero(winner >= 0)
    grades = np.select(
        [votes[rows] == votes[winner[rows]], votes[rows] != 0], [Grade.RIGHT, Grade.WRONG], Grade.NO_RESULT
    )
    return {
        "record": records["record"][rows],
        "grade": grades.astype(np.uint8),
        "majority": records["result"][winner[rows]],
    }


def _disputed(records: Table) -> Table:
    prompts, counts = np.unique(records["group"][records["vote"] != 0], return_counts=True)
    return dropping(records, np.flatnonzero(np.isin(records["group"], prompts[counts > 1])), Cause.UNCHECKED)


def _wrong(row_range: RowRange) -> Table:
    records = row_range.load()
    graded = {cause: np.flatnonzero(is_alive(records) & (records["grade"] == grade)) for grade, cause in CAUSES.items()}
    return joined([dropping(records, rows, cause) for cause, rows in graded.items()])


def _unchecked(row_range: RowRange) -> Table:
    records = row_range.load()
    rows = is_alive(records) & records["is_answer"] & (records["grade"] == Grade.UNCHECKED)
    return dropping(records, np.flatnonzero(rows), Cause.UNCHECKED)


def _unjudged(row_range: RowRange) -> Table:
    records = row_range.load()
    return dropping(records, np.flatnonzero(is_alive(records) & records["unjudged"].astype(bool)), Cause.UNJUDGED)


def _rivals(row_range: RowRange) -> Table:
    records = row_range.load()
    return picked(records, is_alive(records) & records["is_answer"], "prompt", *RANKED_BY)


def _not_chosen(keep: int, records: Table) -> Table:
    in_rank = best_first(records, np.arange(len(records["group"])))
    best = first_of_equals(is_first(records["group"][in_rank]))
    is_surplus = np.arange(len(in_rank)) - best >= keep
    return dropping(records, in_rank[is_surplus], Cause.NOT_CHOSEN, in_rank[best[is_surplus]])


def _attempts(row_range: RowRange) -> Table:
    records = row_range.load() | row_range.fingerprints()
    return picked(records, is_conversation(records), BARE_PROMPT, "prompt", "cause", "flags", "is_set_aside")


def _unanswered(records: Table) -> Table:
    """A question that stands alone has been asked if a teacher was given it under some system prompt."""
    prompts = records["prompt"]
    has_failed = np.isin(records["cause"], (*NO_GOOD, Cause.AS_READ)) & ~records["is_set_aside"]
    is_settled = ~has_failed & ~np.isin(records["cause"], (Cause.FILTERED, Cause.OVER_LIMIT, Cause.HELD_OUT))
    is_alone = has(records, Flag.PROMPT_ALONE)
    was_asked = is_alone & (prompts == records["group"]) & np.isin(prompts, records["group"][~is_alone])
    was_asked &= ~np.isin(prompts, prompts[~is_alone])  # else its row may be the one to list, for its gold
    failed = np.flatnonzero(has_failed & ~was_asked & ~np.isin(prompts, prompts[is_settled]))
    with_gold_first = failed[np.argsort(~has(records, Flag.HAS_GOLD)[failed], kind="stable")]
    rows = with_gold_first[np.unique(prompts[with_gold_first], return_index=True)[1]]
    return {"record": records["record"][rows], "is_unanswered": np.ones(len(rows), bool)}


def _borrowers_and_filtered_lenders(row_range: RowRange) -> Table:
    records = row_range.load()
    rows = is_conversation(records) & (has(records, Flag.HAS_GOLD) == (records["cause"] == Cause.FILTERED))
    return picked(records | row_range.fingerprints(), rows, BARE_PROMPT, "cause")


def _with_a_filtered_lender(records: Table) -> Table:
    is_lender = records["cause"] == Cause.FILTERED
    rows = np.flatnonzero(~is_lender & np.isin(records["group"], records["group"][is_lender]))
    return {"record": records["record"][rows], "hides_gold": np.ones(len(rows), bool)}


def _with_gold(row_range: RowRange) -> Table:
    records = row_range.load()
    return picked(records, records["gold"] != 0, "prompt", "gold")


def _gold_conflicts(records: Table) -> Table:
    order = np.lexsort((records["gold"], records["group"]))
    prompts = records["group"][order]
    seconds = np.flatnonzero(is_first(records["gold"][order]) & ~is_first(prompts))
    seconds = seconds[is_first(prompts[seconds])]
    return {"record": records["record"][order[seconds]], "other_gold": records["record"][order[seconds - 1]]}
