"""Filter: apply the rules to a chunk's columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotated, Annotations, Rule
from molecule_assets.cleaning.coverage import Coverage, is_covered
from molecule_assets.cleaning.deciding.verdicts import TEST_SPLIT
from molecule_assets.core.columns import Column, Columns
from molecule_assets.core.errors import MoleculeError, place_in_words
from molecule_assets.core.records import Drop
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.chunks import (
    HELD_OUT_AS,
    Chunk,
    Flag,
    load_lookups,
    load_row_columns,
    load_table,
    rows_to_ask,
)
from molecule_assets.reading.files.split_names import Use
from molecule_assets.store.objects import Store

REDACTED = Drop("redacted", "a filter dropped this record. The domain's ledger says which")
RECORD_ID = "record.id"  # the column of what `trace` prints as a record's id
PROMPT_ID = "prompt.id"  # and of the id that the list of unanswered prompts gives
RECORD_TYPE = "record.type"
AS_READ = "as read."  # starts the name of a lookup with the values that a column had before they were rewritten


class Step(msgspec.Struct, frozen=True):
    """An annotator's columns for a chunk, a rule on the columns so far, or both."""

    annotated: Annotated | None
    rule: Rule | None
    is_released: bool  # whether the columns go out with the records


class AnnotatedChunk(msgspec.Struct, frozen=True):
    """A chunk with all that the rules need to know of it: its columns, and its source's settings."""

    chunk: Chunk
    steps: list[Step]
    use: Use | None
    teacher: str | None  # the source's `name`
    limit: tuple[int, int] | None  # the number of its source, and how many records that may give
    is_teacher_data: bool

    @property
    def teachers(self) -> list[str]:
        """The names of its teachers, by the numbers in its `table`."""
        return [self.teacher or name for name in (*self.chunk.files, *self.chunk.teachers)]

    def table(self, store: Store) -> np.ndarray:
        """The chunk's table, in which a record that names no teacher has its file as one."""
        table = load_table(store, self.chunk)
        named = table["teacher"] + (len(self.chunk.files) - 1)
        table["teacher"] = np.where(table["teacher"], named, self.chunk.file_numbers())
        return table

    def holder_of(self, column: str) -> Annotated | None:
        """The first annotator's result that has this column."""
        results = (step.annotated for step in self.steps if step.annotated)
        return next((annotated for annotated in results if column in annotated.names), None)


class AnnotatorFailed(MoleculeError):
    """An annotator gave no value for a record that had not been dropped."""


@dataclass(frozen=True)
class Filtered:
    drops: dict[int, Drop]  # by row
    columns: dict[str, Column]  # the row's own and every annotator's
    by_rule: list[tuple[Rule, list[int]]]  # the rows that fail each rule, whether or not it is their first
    unjudged: set[int]  # the rows on which an annotator failed
    lost_pairs: dict[int, Drop]  # the rows that pass, but whose own rejected answer does not


def filter_chunk(store: Store, annotated: AnnotatedChunk, table: np.ndarray | Table) -> Filtered:
    """Apply a chunk's rules in order. `table` is the chunk's own.

    A record goes for the first rule that it fails, and no later annotator's failure on it counts. Its own rejected
    answer is judged as a record would be, with the row's columns.
    """
    columns = columns_as_read(store, annotated.chunk)
    columns |= {RECORD_ID: table["hash"][:, 0], PROMPT_ID: table["prompt"], RECORD_TYPE: table["type"]}
    columns["teacher"] = _teachers(annotated, table)
    test_rows = np.flatnonzero(table["flags"] & Flag.TEST_SPLIT).tolist()
    drops = {row: Drop(TEST_SPLIT, str(columns[HELD_OUT_AS][row])) for row in test_rows}
    by_rule: list[tuple[Rule, list[int]]] = []
    unjudged: set[int] = set()
    lost_pairs: dict[int, Drop] = {}
    rejected_columns: dict[str, Column] = {}
    has_rejected = table["flags"] & Flag.HAS_REJECTED != 0
    may_be_trained_on = is_covered(table, Coverage.BAD_ANSWERS)

    def note_failure(row: int, failure: str) -> None:
        if not may_be_trained_on[row]:  # it is dropped already, and what cannot be judged is not released
            drops.setdefault(row, REDACTED)
        elif row not in drops:
            place = place_in_words(annotated.chunk.file_of(row), table["line"][row], table["sample"][row])
            raise AnnotatorFailed(f"{place}: {failure}")

    for step in annotated.steps:
        found = step.annotated.load(store) if step.annotated else Annotations({})
        unjudged.update(found.failures)
        for row, failure in found.failures.items():
            note_failure(row, failure)
        columns |= found.columns
        if step.rule and (found.columns or not step.annotated):
            failing = dict(_drops_among(step.rule, columns, is_covered(table, step.rule.covers)))
            by_rule.append((step.rule, list(failing)))
            for row, drop in failing.items():
                drops.setdefault(row, drop)

        rejected = found.rejected or Annotations({})
        for row, failure in rejected.failures.items():
            if row not in lost_pairs:
                note_failure(row, failure)
        rejected_columns |= rejected.columns
        if step.rule and rejected_columns and (rejected.columns or not step.annotated):
            is_judged = is_covered(table, step.rule.covers) & has_rejected
            losses = drops if step.rule.drops_both_sides else lost_pairs
            for row, drop in _drops_among(step.rule, columns | rejected_columns, is_judged):
                losses.setdefault(row, Drop(drop.reason, f"its rejected answer: {drop.detail}"))
                if step.rule.drops_both_sides:
                    by_rule.append((step.rule, [row]))
    lost_pairs = {row: drop for row, drop in lost_pairs.items() if row not in drops}
    return Filtered(drops, columns, by_rule, unjudged, lost_pairs)


def _teachers(annotated: AnnotatedChunk, table: np.ndarray | Table) -> list[str | None]:
    """Each row's teacher. A prompt that is still to be asked has none."""
    names = annotated.teachers
    teachers: list[str | None] = [names[number] for number in table["teacher"].tolist()]
    for row in rows_to_ask(annotated.chunk, table).tolist():
        teachers[row] = None
    return teachers


def _drops_among(rule: Rule, columns: Columns, is_judged: np.ndarray) -> Iterator[tuple[int, Drop]]:
    return ((row, drop) for row, drop in rule.drops(columns) if is_judged[row])


def columns_as_read(store: Store, chunk: Chunk) -> dict[str, Column]:
    """The rows' own columns, as the recipe's conditions mean them."""
    columns: dict[str, Column] = {**load_row_columns(store, chunk).values}
    for name, looked_up in load_lookups(store, chunk).values.items():  # a bare drop has lookups, and no columns
        pairs = zip(columns.get(name, looked_up), looked_up, strict=True)
        columns[name] = [lookup if own is None else own for own, lookup in pairs]
    for name in [name.removeprefix(AS_READ) for name in columns if name.startswith(AS_READ)]:
        pairs = zip(columns[AS_READ + name], columns.get(name, columns[AS_READ + name]), strict=True)
        columns[name] = [now if before is None else before for before, now in pairs]
    return columns
