"""The last pass: turn what was decided about a row range into its verdicts, its lines of the ledger and its counts."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import NO_RATE, NOBODY, is_alive
from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.row_ranges import RowRange
from molecule_assets.cleaning.deciding.splits import sides_of
from molecule_assets.cleaning.deciding.verdicts import (
    CAUSE,
    CHECK_TIMEOUT,
    HELD_OUT,
    TEST_SPLIT,
    UNJUDGED,
    Cause,
    Verdict,
)
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import UNREADABLE, Drop, Record, drop_of, is_prompt_alone
from molecule_assets.core.redaction import without_credentials
from molecule_assets.distilling.fitting import standings_among
from molecule_assets.distilling.merge.judge import EXPECTED, RESULT
from molecule_assets.distilling.merge.teachers import teacher_sums
from molecule_assets.distilling.pairing import pairs_among
from molecule_assets.distilling.pass_rates import rates_of
from molecule_assets.distilling.unanswered import index_of
from molecule_assets.engine.exchange import Partitions, Shared, Table, take
from molecule_assets.reading.chunks import load_records
from molecule_assets.recipe.settings import SelectSettings
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.store.objects import Store

SHOWN_CHARACTERS = 80
SHORTEST_CREDENTIAL = 6
LEDGER_COLUMNS = "cause line sample instead drop unjudged id is_guess majority hides_gold samples passed".split()
Lists = dict[str, list[Any]]
UNCHECKED = Drop("unchecked", 'it has no gold that verify can use, or no majority. To keep it, set unchecked = "keep"')
# The reasons for what never became a row, so that it has no columns to judge and its detail has no text to quote.
NOT_A_ROW = (
    "bad_json",
    "bad_row",
    "bad_encoding",
    "too_large",
    "too_deep",
    "incomplete",
    "above_header",
    "hidden_sheet",
)
# For a record that is dropped because of another: the reason, and the start of the detail.
INSTEAD = {
    Cause.COPY: ("duplicate", "same as"),
    Cause.NEAR_COPY: ("near_duplicate", "resembles"),
    Cause.HELD_OUT: (HELD_OUT, "matches the validation record"),
    Cause.NOT_CHOSEN: ("not_chosen", "the best answer to its prompt is"),
    Cause.REJECTED_ELSEWHERE: ("marked_bad", "the same answer is rejected at"),
}


@dataclass(frozen=True)
class Account:
    verdicts: np.ndarray
    causes: np.ndarray  # a CAUSE for each record
    ledger: Partitions  # with one column, `bytes`
    reasons: Counter[str]
    train_bytes: int
    teachers: dict[str, np.ndarray]  # as `teacher_sums` counts
    pairs: np.ndarray
    unanswered: np.ndarray
    unanswered_hiding_gold: np.ndarray
    unanswered_index: np.ndarray
    gold_conflicts: np.ndarray  # two records in each row
    sides: np.ndarray
    questions: Table  # the `record`s whose `question` is not their `opening`
    kept: Partitions  # with one column, `id`
    lost_pairs: Partitions  # the `record`s that have a `lost_pair`
    rates: Partitions | None  # these two under `[select]`, with one column, `bytes`
    standings: Partitions | None


def account_for(lookup: Shared[Lookup], select: SelectSettings | None, by_score: bool, row_range: RowRange) -> Account:
    records = row_range.load()
    verdicts = np.where(is_alive(records), records["side"], np.uint8(Verdict.DROPPED))
    verdicts[records["cause"] == Cause.FILTERED] = Verdict.FILTERED
    place_of = lookup().places(records["instead"][records["instead"] != NOBODY])
    ledger = bytearray()
    reasons = Counter[str]()
    teachers: dict[str, np.ndarray] = {}
    for annotated, span in row_range.spans():
        in_chunk = {name: column[span] for name, column in records.items()}
        drops = list(_drops(row_range.store, annotated, in_chunk, place_of))
        reasons.update(drop.reason for drop in drops)
        ledger += encode_drops(drops)
        for name, sums in teacher_sums(row_range.store, annotated, in_chunk, bool(select)):
            teachers[name] = teachers.get(name, 0) + sums
    in_conflict = records["other_gold"] != NOBODY
    causes = np.empty(len(verdicts), CAUSE)
    causes["cause"], causes["grade"] = records["cause"], records["grade"]
    return Account(
        verdicts,
        causes,
        row_range.exchange.keep({"bytes": np.frombuffer(ledger, np.uint8)}),
        reasons,
        int(records["bytes"][verdicts == Verdict.TRAIN].sum()),
        teachers,
        pairs_among(records),
        records["record"][records["is_unanswered"]],
        records["record"][records["is_unanswered"] & records["hides_gold"]],
        index_of(take(records, records["is_unanswered"]), is_checked=bool(select and select.verify)),
        np.stack([records["record"][in_conflict], records["other_gold"][in_conflict]], axis=1),
        sides_of(row_range, records),
        take(records, records["question"] != records["opening"], ["record", "question"]),
        row_range.exchange.keep(take(records, is_alive(records), ["id"])),
        row_range.exchange.keep(take(records, records["lost_pair"].astype(bool), ["record", "lost_pair"])),
        row_range.exchange.keep({"bytes": rates_of(records).view(np.uint8)}) if select else None,
        row_range.exchange.keep({"bytes": standings_among(records, by_score).view(np.uint8)}) if select else None,
    )


def _drops(
    store: Store, annotated: AnnotatedChunk, records: Table, place_of: Callable[[int], str]
) -> Iterator[DroppedRecord]:
    """One chunk's lines of the ledger."""
    rows = np.flatnonzero(~is_alive(records))
    if not len(rows):
        return
    as_read = load_records(store, annotated.chunk.records) if annotated.chunk.dropped else None
    verified = annotated.holder_of(RESULT) if (records["cause"] == Cause.WRONG).any() else None
    checked = verified.load(store).columns if verified else {}
    # Lists, since one item of an array costs several times as much, and most of a domain may be dropped.
    listed = {name: records[name].tolist() for name in LEDGER_COLUMNS if name in records}
    files, file_numbers = annotated.chunk.files, annotated.chunk.file_numbers().tolist()
    for row in rows.tolist():
        cause = listed["cause"][row]
        fault = drop_of(as_read[row]) if as_read else None
        if cause == Cause.FILTERED:
            drop = _filtered(as_read[row], listed["drop"][row]) if as_read else listed["drop"][row]
        elif cause == Cause.OVER_LIMIT:
            drop = Drop("over_limit", f"its source's limit is {annotated.limit[1] if annotated.limit else 0:,}")
        elif fault:
            drop = fault
        elif cause == Cause.WRONG:
            drop = _wrong_answer(listed, checked, row)
        elif cause in INSTEAD:
            reason, words = INSTEAD[cause]
            drop = Drop(reason, f"{words} {place_of(listed['instead'][row])}")
        elif cause == Cause.UNJUDGED:
            drop = Drop(UNJUDGED, listed["unjudged"][row])
        elif cause == Cause.NO_RESULT:
            drop = Drop("no_result", f"it gives no result that verify can read{_passing(listed, row)}")
        elif cause == Cause.PASS_RATE:
            drop = Drop("pass_rate", f"its prompt is outside select.pass_rate{_passing(listed, row)}")
        elif cause == Cause.UNCHECKED:
            drop = UNCHECKED
        else:
            drop = Drop(CHECK_TIMEOUT, "select.verify did not finish within its limits")
        file = files[file_numbers[row]]
        yield DroppedRecord(file, listed["line"][row], drop.reason, drop.detail, listed["sample"][row])


def _filtered(record: Record, by_filter: Drop) -> Drop:
    """A filtered record's drop. One that had failed already keeps that reason, but no detail that could quote it."""
    fault = drop_of(record)
    if fault is None or is_prompt_alone(record):  # the filter is why such a prompt is not listed as unanswered
        return by_filter
    if by_filter.reason == TEST_SPLIT and fault.reason not in UNREADABLE:
        return by_filter
    if fault.reason in NOT_A_ROW:
        return fault
    if fault.reason == "marked_bad":
        return Drop(fault.reason, f"{fault.detail}; in no pair ({by_filter.reason})")
    return Drop(fault.reason, f"nothing of it is quoted, since it is filtered too ({by_filter.reason})")


def _wrong_answer(records: Lists, checked: Columns, row: int) -> Drop:
    """A wrong answer's drop. It ends with the id, since a pair may train on it."""
    subject = "the result in its closing sentence" if records["is_guess"][row] else "its result"
    detail = f"{subject} is {str(checked[RESULT][row])[:SHOWN_CHARACTERS]}"
    gold = checked[EXPECTED][row]
    majority = records["majority"][row]
    if gold and records["hides_gold"][row]:
        detail += ", which is not the gold that a filtered row gives"
    elif gold:
        detail += f", and the gold is {gold}"
    elif majority:
        detail += f", and the majority's is {majority[:SHOWN_CHARACTERS]}"
    if any(len(str(value)) >= SHORTEST_CREDENTIAL for value in (checked[RESULT][row], gold, majority)):
        detail = without_credentials(detail)  # which takes longer than all the rest
    return Drop("wrong_answer", f"{detail}{_passing(records, row)}; id {records['id'][row]:016x}")


def _passing(records: Lists, row: int) -> str:
    """The end of a detail. A dropped record has no columns in `trace`, so its prompt's figures stand here."""
    return _rate_in_words(records["samples"][row], records["passed"][row])


@lru_cache(maxsize=4096)
def _rate_in_words(samples: int, passed: int) -> str:
    return "" if passed == NO_RATE else f"; samples {samples}, pass_rate {passed / samples:.3g}"
