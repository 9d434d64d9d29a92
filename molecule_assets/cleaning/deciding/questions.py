"""Which question each conversation answers. All answers to one question share a split.

It is the first thing that the user says, unless that is a greeting or an instruction that many conversations share.
"""

from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import is_conversation
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, picked
from molecule_assets.core.ordering import is_first
from molecule_assets.engine.exchange import Table, take
from molecule_assets.reading.fingerprints import FOLLOW_UP, OPENING, OPENS_BRIEFLY, QUESTIONS, SYSTEM

MOST_SHARING = 64  # different conversations, for what they all say to be their question
MOST_AFTER_A_GREETING = 2  # different second questions, for a brief opening to be one
MOST_REWRITTEN = 10  # different prompts that become one, for each to keep the hash that it had
CANDIDATES = (OPENING, FOLLOW_UP, QUESTIONS, SYSTEM)  # a conversation's question is the first that is not shared


def choose_questions(row_ranges: RowRanges, stored: set[str]) -> None:
    """Set each record's `question`, and the hash that splits it. `stored` names the fingerprints that chunks have."""
    if OPENING in stored:
        row_ranges.regroup(_rewritten, _as_rewritten)
    if FOLLOW_UP in stored or SYSTEM in stored:
        for candidate in (name for name in CANDIDATES if name in stored or name == OPENING):
            row_ranges.regroup(partial(_with_candidate, candidate), _past_what_is_shared)


def _rewritten(row_range: RowRange) -> Table:
    records = row_range.load() | row_range.fingerprints()
    return picked(records, records[OPENING] != records["opening"], OPENING, "opening", "split")


def _as_rewritten(records: Table) -> Table:
    """A rewritten record is split by its text as read, and is then joined by any record that it now matches.

    Many that now match would nearly always have one in validation, so those are split by the text that they share.
    """
    matches_many = _are_many(records["group"], records["opening"], MOST_REWRITTEN)
    split = np.where(matches_many, records["group"], records["split"])
    return {"record": records["record"], "question": records["group"], "split": split}


def _with_candidate(candidate: str, row_range: RowRange) -> Table:
    """The conversations whose question is this candidate so far, each with the `next` that it has.

    If all are shared, as with a question under many personas, all that the user says decides.
    """
    records = row_range.load() | row_range.fingerprints()
    later = CANDIDATES[CANDIDATES.index(candidate) + 1 :]
    choices = [records[name] for name in (*later, QUESTIONS)]
    records["next"] = np.select([choice != 0 for choice in choices], choices, default=records[OPENING])
    records["conversation"] = records[OPENING] ^ records[QUESTIONS] ^ records[SYSTEM]
    records["after_greeting"] = records[FOLLOW_UP] * records[OPENS_BRIEFLY] * (candidate == OPENING)
    says_more = is_conversation(records) & ((records[FOLLOW_UP] | records[SYSTEM]) != 0)
    rows = says_more & (records["question"] == records[candidate])
    return picked(records, rows, "question", "next", "conversation", "after_greeting")


def _past_what_is_shared(records: Table) -> Table:
    is_shared = _are_many(records["group"], records["conversation"], MOST_SHARING)
    greeting = np.flatnonzero(records["after_greeting"])
    is_shared[greeting] |= _are_many(
        records["group"][greeting], records["after_greeting"][greeting], MOST_AFTER_A_GREETING
    )
    records = take(records, is_shared)
    return {"record": records["record"], "question": records["next"], "split": records["next"]}


def _are_many(groups: np.ndarray, values: np.ndarray, most: int) -> np.ndarray:
    """Whether each row's group has more than `most` different values."""
    order = np.lexsort((values, groups))
    numbers = np.cumsum(is_first(groups[order])) - 1
    distinct = np.bincount(numbers, is_first(groups[order], values[order]))
    are_many = np.empty(len(groups), bool)
    are_many[order] = distinct[numbers] > most
    return are_many
