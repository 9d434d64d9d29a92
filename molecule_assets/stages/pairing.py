"""Which answers make preference pairs."""

import numpy as np

from molecule_assets.settings.sources import BUILT_IN_COLUMNS
from molecule_assets.stages.chunks import Flag
from molecule_assets.stages.decide import Decision
from molecule_assets.stages.select import first_for_prompt, ranked
from molecule_assets.stages.verdicts import PAIR, Cause, Verdict


def find_pairs(decision: Decision) -> np.ndarray:
    """In the order of their chosen records. A record that holds its own rejected answer is paired with itself."""
    table, causes = decision.table, decision.causes
    wants_more = bool(decision.select and decision.select.pairs)
    if not wants_more and not (decision.flags & (Flag.HAS_REJECTED | Flag.MARKED_BAD)).any():
        return np.empty(0, PAIR)
    kept = ranked(table, np.flatnonzero(decision.alive & decision.is_answer), decision.ranks)
    # A copy's chosen answer is in the bins already, but its rejected one may be new.
    is_usable = np.isin(causes, (Cause.NONE, Cause.COPY, Cause.NOT_CHOSEN, Cause.REJECTED_ELSEWHERE))
    own = np.flatnonzero(decision.has(Flag.HAS_REJECTED) & is_usable)
    own = own[first_for_prompt(table, kept, own) >= 0]
    rejected = _rivals(decision, kept, np.flatnonzero(decision.has(Flag.MARKED_BAD) & (causes == Cause.AS_READ)))
    if wants_more:
        wrong = ranked(table, np.flatnonzero(causes == Cause.WRONG), decision.sort_keys)
        rivals = _rivals(decision, kept, np.concatenate([wrong, _clearly_worse(decision, kept)]))
        rivals = rivals[first_for_prompt(table, np.concatenate([own, rejected]), rivals) < 0]
        rejected = np.concatenate([rejected, rivals[np.unique(table["prompt"][rivals], return_index=True)[1]]])

    pairs = np.empty(len(own) + len(rejected), PAIR)
    pairs["rejected"] = np.concatenate([own, rejected])
    best = first_for_prompt(table, kept, pairs["rejected"])
    pairs["chosen"] = np.concatenate([own, best[len(own) :]])
    pairs["is_given"] = np.arange(len(pairs)) < len(own)
    # A declared validation prompt keeps no answer from another file, so its best one is in that split. Its pairs go
    # there too, whichever file gave them, and so no side of a training pair is from a validation file.
    pairs["verdict"] = np.where(decision.is_val[best], Verdict.VAL, decision.splits[pairs["chosen"]])
    return np.sort(pairs, order=["chosen", "rejected"])


def _rivals(decision: Decision, kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` whose prompt has a kept answer, and that are no copy of one."""
    hashes = decision.table["id"]
    return rows[(first_for_prompt(decision.table, kept, rows) >= 0) & ~np.isin(hashes[rows], hashes[kept])]


def _clearly_worse(decision: Decision, kept: np.ndarray) -> np.ndarray:
    """The answers that lost on the first column of `by`, the worst first.

    Only a number says that one is worse: to lose on length, on hash or in the alphabet does not.
    """
    by = decision.select.by if decision.select else ()
    if not by or by[0].removeprefix("-") in BUILT_IN_COLUMNS or not decision.answers.has_numbers(0):
        return np.empty(0, np.int64)
    key = decision.sort_keys[0]
    losers = ranked(decision.table, np.flatnonzero(decision.causes == Cause.NOT_CHOSEN), decision.sort_keys)[::-1]
    return losers[np.isfinite(key[losers]) & (key[losers] > key[first_for_prompt(decision.table, kept, losers)])]
