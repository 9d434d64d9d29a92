"""Every column that the merge's rules see. A Table of records has some of them.

From the chunks' tables come those of `chunks.TABLE`, and `RowRange.load` adds:

    record      its number through the whole domain
    id          the first half of `hash`
    question    a hash that all answers to its question share: its `opening`, until questions.py chooses another
    is_answer   whether it is a conversation that could be read
    is_to_ask   whether it is a prompt for `ask`
    is_val      whether its file is a declared validation split
    cause       why it is dropped, as a Cause

A rule's own Table also has `group`, the hash by which its rows were brought together. The rest are below.
"""

from enum import IntEnum

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import Cause, Verdict
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.chunks import Flag
from molecule_assets.recipe.settings import SelectSettings

NOBODY = -1  # in a column of records' numbers
NOT_A_TEXT = NO_RATE = -1


class Grade(IntEnum):
    UNCHECKED = 0
    WRONG = 1
    RIGHT = 2
    TOO_SLOW = 3
    NO_RESULT = 4


def judged_columns(select: SelectSettings | None) -> Table:
    """The columns that judge.py fills in, as one row of their first values."""
    by = select.by if select else ()
    columns = {
        "drop": np.array([None]),  # why a filter dropped it
        "lost_pair": np.array([None]),  # why a filter dropped its own rejected answer
        "unjudged": np.array([None]),  # why it must wait, if it lacks a judge's score
        "grade": np.array([Grade.UNCHECKED], np.uint8),
        "is_guess": np.array([False]),  # whether its result was only taken from its closing sentence
        "rank": np.full((1, len(by)), np.inf),  # for each column of `by`, a number that is lowest for the best
    }
    for_selection = {
        # For each column of `by`, the place of its value among its row range's texts.
        "text": np.full((1, len(by)), NOT_A_TEXT, np.int32),
        "gold": np.zeros(1, np.uint32),  # a hash of its gold answer
        "result": np.array([None]),  # its final result, where votes are counted
        "vote": np.zeros(1, np.uint64),  # a hash of that
    }
    return columns | for_selection if select else columns


def decided_columns(select: SelectSettings | None) -> Table:
    """Those that later rules fill in, likewise."""
    return DECIDED_COLUMNS | SELECTED_COLUMNS if select else DECIDED_COLUMNS


SELECTED_COLUMNS = {
    "samples": np.zeros(1, np.int32),  # how many its prompt has
    "passed": np.full(1, NO_RATE, np.int32),  # and how many of those are right
    "best": np.array([NOBODY]),  # its prompt's best answer, if it is among several that could be in an example
    "place": np.zeros(1, np.int64),  # among those, from 0 for the best
}
DECIDED_COLUMNS = {
    "instead": np.array([NOBODY]),  # the record because of which it is dropped, such as its original
    "is_made": np.array([False]),  # whether a teacher made it from a document
    "majority": np.array([None]),  # the result that most answers to its prompt give
    "other_gold": np.array([NOBODY]),  # for one record of a prompt that has two golds, a record with the other
    "hides_gold": np.array([False]),  # whether it may have been checked against the gold of a filtered row
    "is_alone": np.array([False]),  # whether it shares no band of its signature, so that later rounds can skip it
    "side": np.array([Verdict.TRAIN], np.uint8),  # its split, even if it is dropped, since a pair may hold it
    "is_kept_too": np.array([False]),  # whether it is dropped, and a kept answer has its text
    "chosen": np.array([NOBODY]),  # what it loses to in a pair: itself, if the loser is its own `rejected`
    "pair_side": np.zeros(1, np.uint8),  # that pair's split
    "is_set_aside": np.array([False]),  # whether its prompt's pass rate is out of bounds
    "is_unanswered": np.array([False]),  # true of one record for each prompt that has no good answer
}


def is_alive(records: Table) -> np.ndarray:
    return np.asarray(records["cause"] == Cause.NONE)


def has(records: Table, flags: int) -> np.ndarray:
    """Whether each record has any of these flags."""
    return np.asarray(records["flags"] & np.uint8(flags) != 0)


def is_conversation(records: Table) -> np.ndarray:
    """Whether each is a usable answer, or one that was dropped as it was read and still has its prompt."""
    return np.asarray(records["is_answer"] | has(records, Flag.HAS_PROMPT))
