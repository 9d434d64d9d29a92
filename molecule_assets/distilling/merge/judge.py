"""The first pass: apply the filters, and turn the annotators' columns into the arrays that later rules compare."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.cleaning.apply_rules import AnnotatorFailed, filter_chunk
from molecule_assets.cleaning.deciding.columns import NOT_A_TEXT, Grade, has, judged_columns
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.columns import Column, Columns, as_float, require_no_vector
from molecule_assets.engine.exchange import Partitions, Table, take
from molecule_assets.reading.chunks import Flag
from molecule_assets.recipe.settings import SelectSettings

# The verifier's columns.
CORRECT = "verify.correct"
RESULT = "verify.result"
EXPECTED = "verify.expected"
GOLD_HASH = "verify.gold"  # equal for two spellings of one gold
TIMED_OUT = "verify.timed_out"
NO_RESULT = "verify.no_result"
GUESSED = "verify.guessed"
WHY_UNJUDGED = "unjudged."  # starts the name of the column that says why a record lacks a judge's score


@dataclass(frozen=True)
class Survey:
    flags: int  # each that some record has
    has_numbers: list[bool]  # whether some record has a number, for each column of `by`
    has_unjudged: bool
    has_filtered: bool  # whether a filter drops some record, or some rejected answer


@dataclass(frozen=True)
class _Judged:
    changes: Partitions
    survey: Survey
    texts: list[list[str]]  # for each column of `by`, the row range's values that are no numbers


def judge(row_ranges: RowRanges, select: SelectSettings | None) -> Survey:
    judged = row_ranges.each(partial(_judge_or_fail, select))
    for outcome in judged:
        if isinstance(outcome, AnnotatorFailed):
            raise outcome  # the first in the domain's order, whichever worker met one first
    row_ranges.note_own_changes([outcome.changes for outcome in judged])
    by = select.by if select else ()
    has_numbers = [any(outcome.survey.has_numbers[place] for outcome in judged) for place in range(len(by))]
    for place, name in enumerate(by):
        if not has_numbers[place]:  # among numbers, a text such as "N/A" is no value
            in_order = sorted({text for outcome in judged for text in outcome.texts[place]})
            ranks = {text: _sign(name) * rank for rank, text in enumerate(in_order)}
            by_row_range = [np.array([ranks[text] for text in outcome.texts[place]]) for outcome in judged]
            row_ranges.change_each(partial(_rank_texts, place), by_row_range)
    flags = int(np.bitwise_or.reduce([outcome.survey.flags for outcome in judged]))
    has_unjudged = any(outcome.survey.has_unjudged for outcome in judged)
    has_filtered = any(outcome.survey.has_filtered for outcome in judged)
    return Survey(flags, has_numbers, has_unjudged, has_filtered)


def _judge_or_fail(select: SelectSettings | None, row_range: RowRange) -> Any:
    try:
        return _judge(select, row_range)
    except AnnotatorFailed as failure:
        return failure


def _judge(select: SelectSettings | None, row_range: RowRange) -> _Judged:
    records = row_range.load()
    by = select.by if select else ()
    texts: list[dict[str, int]] = [{} for _ in by]
    has_numbers = [False] * len(by)
    for annotated, span in row_range.spans():
        if annotated.steps or annotated.chunk.has_test_rows:
            in_chunk = {name: column[span] for name, column in records.items()}
            found = filter_chunk(row_range.store, annotated, in_chunk)
            for row, drop in found.drops.items():
                in_chunk["cause"][row] = Cause.FILTERED
                in_chunk["drop"][row] = drop
            for row, drop in found.lost_pairs.items():
                in_chunk["lost_pair"][row] = drop
            _note_unjudged(in_chunk, found.columns)
            if select and select.verify:
                _note_grades(in_chunk, found.columns, votes=select.verify == "majority")
            for place, name in enumerate(by):
                column = found.columns.get(name.removeprefix("-"))
                if column is not None:
                    for value in column if isinstance(column, list) else ():
                        require_no_vector("by", name.removeprefix("-"), value)
                    has_numbers[place] |= _note_ranks(in_chunk, place, _sign(name), column, texts[place])
    is_unjudged = records["unjudged"].astype(bool)
    is_filtered = (records["cause"] == Cause.FILTERED) | records["lost_pair"].astype(bool)
    changed = np.arange(len(records["id"])) if select else np.flatnonzero(is_filtered | is_unjudged)
    # Every later pass loads these changes, and a column of objects is slow to load even if all are None.
    used = [
        name for name in judged_columns(select) if records[name].dtype != object or records[name].astype(bool).any()
    ]
    changes = row_range.exchange.keep(take(records, changed, ["record", "cause", *used]))
    flags = int(np.bitwise_or.reduce(records["flags"][~has(records, Flag.TEST_SPLIT)]))
    survey = Survey(flags, has_numbers, bool(is_unjudged.any()), bool(is_filtered.any()))
    return _Judged(changes, survey, list(map(list, texts)))


def _note_unjudged(records: Table, columns: Columns) -> None:
    for name, column in columns.items():
        if name.startswith(WHY_UNJUDGED):
            records["unjudged"][:] = [earlier or why for earlier, why in zip(records["unjudged"], column, strict=True)]


def _note_grades(records: Table, columns: Columns, *, votes: bool) -> None:
    correct = columns.get(CORRECT)
    if correct is None:
        return
    grades: dict[object, Grade] = {None: Grade.UNCHECKED, True: Grade.RIGHT, False: Grade.WRONG}
    records["grade"][:] = [grades[is_correct] for is_correct in correct]
    records["grade"][np.array(columns[TIMED_OUT], bool)] = Grade.TOO_SLOW
    records["grade"][np.array(columns[NO_RESULT], bool)] = Grade.NO_RESULT
    records["is_guess"][:] = columns[GUESSED]
    records["gold"][:] = [int(str(gold)[:8], 16) if gold else 0 for gold in columns[GOLD_HASH]]
    if not votes:
        return
    for row, result in enumerate(columns[RESULT]):
        if isinstance(result, str):
            records["vote"][row] = xxh3_64_intdigest(result.encode()) | 1
            records["result"][row] = result


def _note_ranks(records: Table, place: int, sign: int, column: Column, texts: dict[str, int]) -> bool:
    """Rank the records by one column of `by`, those with no value last. Returns whether any had a number."""
    numbers = np.array(column if isinstance(column, np.ndarray) else list(map(as_float, column)), float)
    records["rank"][:, place] = np.nan_to_num(sign * numbers, nan=np.inf, posinf=np.inf)
    others = np.flatnonzero(np.isnan(numbers))
    for row in others.tolist():
        value = column[row]
        if isinstance(value, str) and value.strip():
            records["text"][row, place] = texts.setdefault(value, len(texts))
    return len(others) < len(numbers)


def _rank_texts(place: int, row_range: RowRange, ranks: np.ndarray) -> Table:
    records = row_range.load()
    records = take(records, records["text"][:, place] != NOT_A_TEXT, ["record", "rank", "text"])
    records["rank"][:, place] = ranks[records.pop("text")[:, place]]
    return records


def _sign(name: str) -> int:
    return -1 if name.startswith("-") else 1
