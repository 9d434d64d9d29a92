"""The first wave: apply the filters, and turn the annotators' columns into the arrays that later rules compare."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.columns import Column, Columns, as_float
from molecule_assets.engine.exchange import Dealt, Sheet, take
from molecule_assets.errors import place_in_words
from molecule_assets.settings import SelectSettings
from molecule_assets.stages.decide.runs import ChunkToMerge, Run, Runs
from molecule_assets.stages.filter import filter_chunk
from molecule_assets.stages.verdicts import Cause

VERIFY = "verify"  # the verifier's step
CORRECT, RESULT, EXPECTED = "verify.correct", "verify.result", "verify.expected"  # the verifier's columns
GOLD_HASH = "verify.gold"  # equal for two spellings of one gold
TIMED_OUT = "verify.timed_out"
NO_TEXT = -1


class Grade(IntEnum):
    UNCHECKED = 0
    WRONG = 1
    RIGHT = 2
    TOO_SLOW = 3


@dataclass(frozen=True)
class Survey:
    flags: int  # each that some record has
    has_numbers: list[bool]  # whether some record has a number, for each column of `by`


@dataclass(frozen=True)
class _Judged:
    changes: Dealt
    survey: Survey
    texts: list[list[str]]  # for each column of `by`, the run's values that are no numbers


def blank_columns(select: SelectSettings | None) -> Sheet:
    columns = {
        "drop": np.array([None]),  # why a filter dropped it
        "grade": np.array([Grade.UNCHECKED], np.uint8),
        "rank": np.full((1, len(select.by) if select else 0), np.inf),  # for each column of `by`, lowest for the best
    }
    if select:
        columns["text"] = np.full((1, len(select.by)), NO_TEXT, np.int32)  # its place among the run's `texts`
        columns["gold"] = np.zeros(1, np.uint32)  # a hash
        columns["vote"], columns["result"] = np.zeros(1, np.uint64), np.array([None])  # a hash, and its text
    return columns


def judge(runs: Runs, select: SelectSettings | None) -> Survey:
    judged = runs.each(partial(_judge, select))
    runs.add_own_changes([one.changes for one in judged])
    by = select.by if select else ()
    has_numbers = [any(one.survey.has_numbers[place] for one in judged) for place in range(len(by))]
    for place, name in enumerate(by):
        if not has_numbers[place]:  # among numbers, a text such as "N/A" is no value
            in_order = sorted({text for one in judged for text in one.texts[place]})
            ranks = {text: _sign(name) * rank for rank, text in enumerate(in_order)}
            runs.change_each(
                partial(_rank_texts, place), [np.array([ranks[text] for text in one.texts[place]]) for one in judged]
            )
    return Survey(int(np.bitwise_or.reduce([one.survey.flags for one in judged])), has_numbers)


def _judge(select: SelectSettings | None, run: Run) -> _Judged:
    records, by = run.load(), select.by if select else ()
    texts: list[dict[str, int]] = [{} for _ in by]
    has_numbers = [False] * len(by)
    for one, span in run.spans():
        if one.steps:
            own = {name: column[span] for name, column in records.items()}
            found = filter_chunk(run.store, one.chunk, own, one.teachers, one.steps, partial(_place_of, one, own))
            for row, drop in found.drops.items():
                own["cause"][row], own["drop"][row] = Cause.FILTERED, drop
            if select and select.verify:
                _note_grades(own, found.columns, votes=select.verify == "majority")
            for place, name in enumerate(by):
                if (column := found.columns.get(name.removeprefix("-"))) is not None:
                    has_numbers[place] |= _note_ranks(own, place, _sign(name), column, texts[place])
    changed = np.arange(len(records["id"])) if select else np.flatnonzero(records["cause"] == Cause.FILTERED)
    changes = run.exchange.keep(take(records, changed, ["record", "cause", *blank_columns(select)]))
    survey = Survey(int(np.bitwise_or.reduce(records["flags"])), has_numbers)
    return _Judged(changes, survey, list(map(list, texts)))


def _note_grades(records: Sheet, columns: Columns, *, votes: bool) -> None:
    if (correct := columns.get(CORRECT)) is None:
        return
    records["grade"][:] = [Grade.UNCHECKED if one is None else Grade.RIGHT if one else Grade.WRONG for one in correct]
    records["grade"][np.array(columns[TIMED_OUT], bool)] = Grade.TOO_SLOW
    records["gold"][:] = [int(str(gold)[:8], 16) if gold else 0 for gold in columns[GOLD_HASH]]
    for row, result in enumerate(columns[RESULT] if votes else ()):
        if isinstance(result, str):
            records["vote"][row], records["result"][row] = xxh3_64_intdigest(result.encode()) | 1, result


def _note_ranks(records: Sheet, place: int, sign: int, column: Column, texts: dict[str, int]) -> bool:
    """Whether it had a number. A record with no value comes last."""
    numbers = np.array(column if isinstance(column, np.ndarray) else list(map(as_float, column)), float)
    records["rank"][:, place] = np.nan_to_num(sign * numbers, nan=np.inf, posinf=np.inf)
    for row in (others := np.flatnonzero(np.isnan(numbers))).tolist():
        if isinstance(value := column[row], str) and value.strip():
            records["text"][row, place] = texts.setdefault(value, len(texts))
    return len(others) < len(numbers)


def _rank_texts(place: int, run: Run, ranks: np.ndarray) -> Sheet:
    records = run.load()
    records = take(records, records["text"][:, place] != NO_TEXT, ["record", "rank", "text"])
    records["rank"][:, place] = ranks[records.pop("text")[:, place]]
    return records


def _sign(name: str) -> int:
    return -1 if name.startswith("-") else 1


def _place_of(one: ChunkToMerge, records: Sheet, row: int) -> str:
    return place_in_words(one.file_of(row), records["line"][row], records["sample"][row])
