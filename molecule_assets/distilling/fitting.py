"""Where a prompt's best answer is too long for an example, the next best that fits stands in for it.

Lengths are in tokens, and the tokenizer is trained on the merge. So the merge only notes each prompt's standings.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import NOBODY, is_alive
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, picked
from molecule_assets.cleaning.deciding.verdicts import KEPT, STANDING, Cause, Merge
from molecule_assets.core.ordering import first_of_equals, first_with_same, is_first
from molecule_assets.distilling.select import RANKED_BY, best_first
from molecule_assets.engine.exchange import Table
from molecule_assets.engine.stages.stage import Stage


@dataclass(frozen=True, kw_only=True)
class FittedMergeStage(Stage[Merge]):
    """A domain's merge as the SFT and preference shards see it. shards/kinds/fit.py, which has the lengths, runs it."""


def note_standings(row_ranges: RowRanges, *, with_wrong: bool) -> None:
    """Rank the answers that could take another's place. A wrong one could only as the rejected side of a pair."""
    row_ranges.regroup(partial(_contenders, with_wrong), _standings)


def standings_among(records: Table, by_score: bool) -> np.ndarray:
    rows = np.flatnonzero(records["best"] != NOBODY)
    standings = np.empty(len(rows), STANDING)
    for name in ("record", "best", "place"):
        standings[name] = records[name][rows]
    standings["is_wrong"] = records["cause"][rows] == Cause.WRONG
    standings["score"] = records["rank"][rows, 0] if by_score else np.nan
    return standings


def _contenders(with_wrong: bool, row_range: RowRange) -> Table:
    records = row_range.load()
    rows = (is_alive(records) & records["is_answer"]) | (records["cause"] == Cause.NOT_CHOSEN)
    if with_wrong:
        rows |= (records["cause"] == Cause.WRONG) & ~records["is_guess"] & ~records["is_kept_too"]
    return picked(records, rows, "prompt", *RANKED_BY, "cause")


def _standings(records: Table) -> Table:
    prompts = records["group"]
    in_rank = best_first(records, np.arange(len(prompts)))
    best = first_with_same(prompts, in_rank[is_alive(records)[in_rank]], in_rank)
    starts_a_prompt = is_first(prompts[in_rank])
    places = np.arange(len(in_rank)) - first_of_equals(starts_a_prompt)
    is_alone = starts_a_prompt & np.roll(starts_a_prompt, -1)
    rows = np.flatnonzero((best >= 0) & ~is_alone)
    return {"record": records["record"][in_rank[rows]], "best": records["record"][best[rows]], "place": places[rows]}


def fit(verdicts: np.ndarray, pairs: np.ndarray, standings: np.ndarray, too_long: np.ndarray) -> np.ndarray:
    """Give the stand-ins their prompts' splits in `verdicts`, and return the pairs with any side replaced.

    What is too long keeps its verdict, so that the shard's ledger lists it.
    """
    pairs = pairs.copy()
    made = np.flatnonzero(~pairs["is_given"])  # a row's own pair is left as it is
    made = made[np.argsort(pairs["chosen"][made], kind="stable")]
    chosen = pairs["chosen"][made]
    is_spoilt = np.zeros(len(pairs), bool)
    for answers, fits in _prompts_with_one_too_long(standings, too_long):
        is_kept = np.isin(verdicts[answers["record"]], KEPT)
        lost_verdicts = verdicts[answers["record"][is_kept & ~fits]]
        reserves = answers["record"][~is_kept & fits & ~answers["is_wrong"]][: len(lost_verdicts)]
        verdicts[reserves] = lost_verdicts[: len(reserves)]
        is_kept = np.isin(verdicts[answers["record"]], KEPT)
        best = answers["best"][0]
        for number in made[np.searchsorted(chosen, best) : np.searchsorted(chosen, best, "right")].tolist():
            rejected = pairs["rejected"][number]
            sides = _sides(answers, fits, is_kept, rejected)
            if sides:
                pairs["chosen"][number], pairs["rejected"][number] = sides
            else:
                is_spoilt[number] = rejected in reserves and fits[answers["record"] == best].all()
    pairs = pairs[~is_spoilt]
    return pairs[np.lexsort((pairs["rejected"], pairs["chosen"]))]


def _prompts_with_one_too_long(standings: np.ndarray, too_long: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each such prompt's standings, best first, and whether each answer fits."""
    affected = standings[np.isin(standings["best"], standings["best"][np.isin(standings["record"], too_long)])]
    affected = affected[np.lexsort((affected["place"], affected["best"]))]
    starts = np.unique(affected["best"], return_index=True)[1]
    fits = ~np.isin(affected["record"], too_long)
    return zip(np.split(affected, starts)[1:], np.split(fits, starts)[1:], strict=True)


def _sides(answers: np.ndarray, fits: np.ndarray, is_kept: np.ndarray, rejected: int) -> tuple[int, int] | None:
    """The best kept answer that fits, and a loser that fits: a wrong one, or else the one with the worst score."""
    winners = answers[is_kept & fits]
    if not len(winners):
        return None
    winner = winners[0]
    if rejected not in answers["record"]:  # its file marks it bad
        return winner["record"], rejected
    others = answers[~is_kept & fits]
    is_worse = ~others["is_wrong"] & np.isfinite(others["score"]) & (others["score"] > winner["score"])
    losers = [*others["record"][others["is_wrong"]], *others["record"][is_worse][::-1]]
    if not losers:
        return None
    return winner["record"], rejected if rejected in losers else losers[0]
