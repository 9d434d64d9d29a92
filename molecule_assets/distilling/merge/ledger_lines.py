"""One chunk's lines of its domain's ledger.

Most of a selected domain is dropped, and putting that into words is most of a merge's work. So the lines are stored by
what was decided, and an appended answer has them written again only for the chunks whose records it affects.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import lz4.frame
import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotated
from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import NO_RATE, is_alive
from molecule_assets.cleaning.deciding.verdicts import CHECK_TIMEOUT, HELD_OUT, TEST_SPLIT, UNJUDGED, Cause
from molecule_assets.core.columns import Value
from molecule_assets.core.records import UNREADABLE, Drop, Record, drop_of, is_prompt_alone
from molecule_assets.core.redaction import without_credentials
from molecule_assets.distilling.merge.judge import EXPECTED, RESULT
from molecule_assets.engine.exchange import Table, take
from molecule_assets.engine.inputs import Input, Stored
from molecule_assets.engine.tasks import Task, make_here
from molecule_assets.reading.chunks import Chunk, load_records
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store

LINES_FILE = "dropped.jsonl.lz4"
SHOWN_CHARACTERS = 80
SHORTEST_CREDENTIAL = 6
FEWEST_STORED = 256  # lines. Fewer take less time to write again than to store
LEDGER_COLUMNS = "cause line sample drop unjudged id is_guess majority hides_gold samples passed".split()
Lists = dict[str, list[Any]]  # each of LEDGER_COLUMNS, with an item for each dropped row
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


class DroppedRows(Input, frozen=True):
    """What a merge decided about the rows that it drops from one chunk. It is known by its content."""

    may_hold_inputs = False
    rows: np.ndarray
    columns: Table  # those of LEDGER_COLUMNS, for these rows
    instead: dict[int, str]  # where the other record is, for each row that is dropped because of another

    def identity(self) -> str:
        columns = {
            name: column.tolist() if column.dtype == object else column.tobytes()
            for name, column in self.columns.items()
        }
        return digest_bytes(msgspec.msgpack.encode((self.rows.tobytes(), columns, self.instead)))


class LedgerLines(msgspec.Struct, frozen=True):
    compressed: bytes  # as one LZ4 frame
    reasons: dict[str, int]
    holder: Stored | None  # the object that has them, if they are stored


class WriteLedgerLines(Task[dict[str, int]], frozen=True):
    """The summary counts the lines by reason."""

    step, version, activity = "ledger lines", 1, "Listing dropped records"
    chunk: Chunk
    dropped: DroppedRows
    checked: Annotated | None  # the verifier's columns, if some answer is wrong
    limit: int | None  # of its source

    def run(self, store: Store, draft: Draft) -> dict[str, int]:
        lines = self.lines(store)
        draft.write(LINES_FILE, lines.compressed)
        return lines.reasons

    def lines(self, store: Store) -> LedgerLines:
        drops = list(self._drops(store))
        return LedgerLines(lz4.frame.compress(encode_drops(drops)), Counter(drop.reason for drop in drops), None)

    def _drops(self, store: Store) -> Iterator[DroppedRecord]:
        as_read = load_records(store, self.chunk.records) if self.chunk.dropped else None
        checked = self.checked.load(store).columns if self.checked else {}
        # Lists, since one item of an array costs several times as much.
        listed = {name: column.tolist() for name, column in self.dropped.columns.items()}
        files, file_numbers = self.chunk.files, self.chunk.file_numbers().tolist()
        for number, row in enumerate(self.dropped.rows.tolist()):
            cause = listed["cause"][number]
            fault = drop_of(as_read[row]) if as_read else None
            if cause == Cause.FILTERED:
                drop = _filtered(as_read[row], listed["drop"][number]) if as_read else listed["drop"][number]
            elif cause == Cause.OVER_LIMIT:
                drop = Drop("over_limit", f"its source's limit is {self.limit:,}")
            elif fault:
                drop = fault
            elif cause == Cause.WRONG:
                drop = _wrong_answer(listed, number, str(checked[RESULT][row]), checked[EXPECTED][row])
            elif cause in INSTEAD:
                reason, words = INSTEAD[cause]
                drop = Drop(reason, f"{words} {self.dropped.instead[row]}")
            elif cause == Cause.UNJUDGED:
                drop = Drop(UNJUDGED, listed["unjudged"][number])
            elif cause == Cause.NO_RESULT:
                drop = Drop("no_result", f"it gives no result that verify can read{_passing(listed, number)}")
            elif cause == Cause.PASS_RATE:
                drop = Drop("pass_rate", f"its prompt is outside select.pass_rate{_passing(listed, number)}")
            elif cause == Cause.UNCHECKED:
                drop = UNCHECKED
            else:
                drop = Drop(CHECK_TIMEOUT, "select.verify did not finish within its limits")
            file = files[file_numbers[row]]
            yield DroppedRecord(file, listed["line"][number], drop.reason, drop.detail, listed["sample"][number])


def ledger_lines(
    store: Store, annotated: AnnotatedChunk, records: Table, place_of: Callable[[int], str]
) -> LedgerLines:
    """The lines for a chunk that has some drops. `records` are all of its rows, as they were decided."""
    rows = np.flatnonzero(~is_alive(records))
    columns = take(records, rows, [name for name in LEDGER_COLUMNS if name in records])
    displaced = rows[np.isin(columns["cause"], list(INSTEAD))]
    places = map(place_of, records["instead"][displaced].tolist())
    task = WriteLedgerLines(
        annotated.chunk,
        DroppedRows(rows, columns, dict(zip(displaced.tolist(), places, strict=True))),
        checked=annotated.holder_of(RESULT) if (columns["cause"] == Cause.WRONG).any() else None,
        limit=annotated.limit[1] if annotated.limit else None,
    )
    if len(rows) < FEWEST_STORED:
        return task.lines(store)
    made = make_here(store, task)
    return LedgerLines(store.read(made.key, LINES_FILE), made.summary, Stored(made.key))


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


def _wrong_answer(listed: Lists, number: int, result: str, gold: Value) -> Drop:
    """A wrong answer's drop. It ends with the id, since a pair may train on it."""
    subject = "the result in its closing sentence" if listed["is_guess"][number] else "its result"
    detail = f"{subject} is {result[:SHOWN_CHARACTERS]}"
    majority = listed["majority"][number]
    if gold and listed["hides_gold"][number]:
        detail += ", which is not the gold that a filtered row gives"
    elif gold:
        detail += f", and the gold is {gold}"
    elif majority:
        detail += f", and the majority's is {majority[:SHOWN_CHARACTERS]}"
    if max(len(result), len(str(gold or "")), len(majority or "")) >= SHORTEST_CREDENTIAL:
        detail = without_credentials(detail)  # which takes longer than all the rest
    return Drop("wrong_answer", f"{detail}{_passing(listed, number)}; id {listed['id'][number]:016x}")


def _passing(listed: Lists, number: int) -> str:
    """The end of a detail. A dropped record has no columns in `trace`, so its prompt's figures stand here."""
    return _rate_in_words(listed["samples"][number], listed["passed"][number])


@lru_cache(maxsize=4096)
def _rate_in_words(samples: int, passed: int) -> str:
    return "" if passed == NO_RATE else f"; samples {samples}, pass_rate {passed / samples:.3g}"
