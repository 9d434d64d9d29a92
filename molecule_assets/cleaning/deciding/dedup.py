"""Rules for the records that have the same text: exact copies, and answers that another row rejects."""

import numpy as np

from molecule_assets.cleaning.deciding.columns import has, is_alive
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, dropping, picked
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.ordering import first_of_equals, first_with_same, is_first
from molecule_assets.engine.exchange import Table, joined
from molecule_assets.reading.chunks import Flag

PRECEDENCE = ("is_val", "is_made", "rank")  # the columns that `precedence` reads
IS_ANSWER, REJECTS_IN_A_PAIR, MARKS_AS_BAD = range(3)  # what a row says about its group


def drop_rejected(row_ranges: RowRanges) -> None:
    """Drop each answer that some row rejects, even where another row prefers it to something worse."""
    row_ranges.regroup(_answers_and_rejections, _rejected)


def drop_copies(row_ranges: RowRanges) -> None:
    row_ranges.regroup(_alive, _copies)


def precedence(records: Table) -> list[np.ndarray]:
    """Keys for `lexsort`. Of copies, one in a validation file wins, then the best by `select.by`, then the first.

    But what a teacher made never displaces an original, since it goes when its own original does.
    """
    return [records["record"], *records["rank"].T[::-1], records["is_made"], ~records["is_val"]]


def _answers_and_rejections(row_range: RowRange) -> Table:
    records = row_range.load()
    alive = is_alive(records)
    in_pairs = alive & has(records, Flag.HAS_REJECTED) & (records["rejected"] != records["id"])
    roles = {
        IS_ANSWER: picked(records, alive, "id"),
        REJECTS_IN_A_PAIR: picked(records, in_pairs, "rejected"),
        MARKS_AS_BAD: picked(records, has(records, Flag.MARKED_BAD), "id"),  # even one that a filter took out
    }
    return joined([rows | {"role": np.full(len(rows["group"]), role, np.uint8)} for role, rows in roles.items()])


def _rejected(records: Table) -> Table:
    answers = np.flatnonzero(records["role"] == IS_ANSWER)
    rejections = np.flatnonzero(records["role"] != IS_ANSWER)
    rejections = rejections[np.argsort(records["role"][rejections], kind="stable")]
    rejection = first_with_same(records["group"], rejections, answers)
    return dropping(records, answers[rejection >= 0], Cause.REJECTED_ELSEWHERE, rejection[rejection >= 0])


def _alive(row_range: RowRange) -> Table:
    records = row_range.load()
    records["rest_of_hash"] = records["hash"][:, 1]
    return picked(records, is_alive(records), "id", "rest_of_hash", *PRECEDENCE)


def _copies(records: Table) -> Table:
    ids, rests = records["group"], records["rest_of_hash"]
    rows = sharing_a_group(ids)
    rows = rows[np.lexsort([key[rows] for key in (*precedence(records), rests, ids)])]
    first = is_first(ids[rows], rests[rows])
    return dropping(records, rows[~first], Cause.COPY, rows[first_of_equals(first)[~first]])


def sharing_a_group(groups: np.ndarray) -> np.ndarray:
    """The rows whose group has another. Most have none, and one quick sort spares them the slow one."""
    order = np.argsort(groups)
    first = is_first(groups[order])
    return order[~(first & np.roll(first, -1))]
