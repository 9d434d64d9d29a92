"""Which answers make preference pairs. A record is the rejected side of at most one, so it is noted there."""

from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import NOBODY, has, is_alive, is_conversation
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, picked
from molecule_assets.cleaning.deciding.verdicts import PAIR, Cause, Verdict
from molecule_assets.core.ordering import first_with_same
from molecule_assets.distilling.merge.judge import Survey
from molecule_assets.distilling.select import RANKED_BY, best_first, ranked
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.chunks import Flag
from molecule_assets.recipe.settings import SelectSettings
from molecule_assets.recipe.sources import BUILT_IN_COLUMNS


def pair_answers(row_ranges: RowRanges, select: SelectSettings | None, survey: Survey) -> None:
    """Note each pair on its rejected record."""
    row_ranges.regroup(_by_text, _kept_too)
    row_ranges.regroup(_by_prompt, partial(_pairs, bool(select and select.pairs), is_by_score(select, survey)))


def is_by_score(select: SelectSettings | None, survey: Survey) -> bool:
    """Only a number says that an answer is worse: to lose on length, on hash or in the alphabet does not."""
    has_a_column = bool(select and select.by and select.by[0].removeprefix("-") not in BUILT_IN_COLUMNS)
    return has_a_column and survey.has_numbers[0]


def pairs_among(records: Table) -> np.ndarray:
    rows = np.flatnonzero(records["chosen"] != NOBODY)
    pairs = np.empty(len(rows), PAIR)
    pairs["chosen"] = records["chosen"][rows]
    pairs["rejected"] = records["record"][rows]
    pairs["is_given"] = pairs["chosen"] == pairs["rejected"]
    pairs["verdict"] = records["pair_side"][rows]
    return pairs


def _by_text(row_range: RowRange) -> Table:
    records = row_range.load()
    return picked(records, is_conversation(records), "id", "cause")


def _kept_too(records: Table) -> Table:
    rows = np.flatnonzero(~is_alive(records) & np.isin(records["group"], records["group"][is_alive(records)]))
    return {"record": records["record"][rows], "is_kept_too": np.ones(len(rows), bool)}


def _by_prompt(row_range: RowRange) -> Table:
    records = row_range.load()
    names = ("cause", "is_guess", "is_kept_too", "is_val", "side")
    return picked(records, is_conversation(records), "prompt", *RANKED_BY, *names)


def _pairs(wants_more: bool, by_score: bool, records: Table) -> Table:
    prompts = records["group"]
    causes = records["cause"]
    everyone = np.arange(len(prompts))
    best = first_with_same(prompts, best_first(records, np.flatnonzero(is_alive(records))), everyone)
    # A copy's chosen answer is in the bins already, but its rejected one may be new.
    is_usable = np.isin(causes, (Cause.NONE, Cause.COPY, Cause.NOT_CHOSEN, Cause.REJECTED_ELSEWHERE))
    given_pairs = np.flatnonzero(has(records, Flag.HAS_REJECTED) & is_usable & (best >= 0))
    may_lose = (best >= 0) & ~records["is_kept_too"]
    rejected = np.flatnonzero(may_lose & has(records, Flag.MARKED_BAD) & (causes == Cause.AS_READ))
    if wants_more:
        may_lose &= ~np.isin(prompts, prompts[np.concatenate([given_pairs, rejected])])
        rivals = ranked(
            records, np.flatnonzero(may_lose & (causes == Cause.WRONG) & ~records["is_guess"]), list(records["rank"].T)
        )
        if by_score:
            scores = records["rank"][:, 0]
            is_worse = may_lose & (causes == Cause.NOT_CHOSEN) & np.isfinite(scores) & (scores > scores[best])
            worst_first = ranked(records, np.flatnonzero(is_worse), list(records["rank"].T))[::-1]
            rivals = np.concatenate([rivals, worst_first])
        rejected = np.concatenate([rejected, rivals[np.unique(prompts[rivals], return_index=True)[1]]])
    chosen = np.concatenate([given_pairs, best[rejected]])
    rejected = np.concatenate([given_pairs, rejected])
    # A declared validation prompt keeps no answer from another file, so its best one is in that split. Its pairs go
    # there too, whichever file gave them, and so no side of a training pair is from a validation file.
    sides = np.where(records["is_val"][best[rejected]], np.uint8(Verdict.VAL), records["side"][chosen])
    return {"record": records["record"][rejected], "chosen": records["record"][chosen], "pair_side": sides}
