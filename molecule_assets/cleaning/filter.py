"""Filter: apply rules to a chunk's columns, and take what they drop out of the records that a release holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import AnnotateChunk, Annotations, Rule
from molecule_assets.core.columns import Column, RowColumns, Value, pack_row_columns
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Conversation, Drop, Record, pack_records
from molecule_assets.core.redaction import HIDDEN, names_a_credential, without_credentials
from molecule_assets.engine.exchange import Table
from molecule_assets.engine.stages.renaming import with_public_names
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import (
    COLUMNS_FILE,
    RECORDS_FILE,
    Chunk,
    Flag,
    RecordType,
    load_lookups,
    load_records,
    load_row_columns,
)
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import PublicNames

REDACTED = Drop("redacted", "a filter dropped this record. The domain's ledger says which")
RECORD_ID = "record.id"  # the column of what `trace` prints as a record's id
PROMPT_ID = "prompt.id"  # and of the id that the list of unanswered prompts gives
RECORD_TYPE = "record.type"
AS_READ = "as read."  # starts the name of a lookup with the values that a column had before they were rewritten
ID_AS_READ = "record.id as read"
REJECTED_FROM = "rejected_from"  # a pair's column with the file and line of its rejected answer
Step = tuple[AnnotateChunk | None, Rule | None]


class AnnotatorFailed(MoleculeError):
    """An annotator gave no value for a record that had not been dropped."""


@dataclass(frozen=True)
class Filtered:
    drops: dict[int, Drop]  # by row
    columns: dict[str, Column]  # the row's own and every annotator's
    dropped_twice: set[int]  # the rows that a later rule would drop too, or could not judge


def filter_chunk(
    store: Store,
    chunk: Chunk,
    table: np.ndarray | Table,
    teachers: Sequence[str],
    steps: Sequence[Step],
    place_of: Callable[[int], str],
) -> Filtered:
    """A record goes for the first rule that it fails, and no later annotator's failure on it counts."""
    drops: dict[int, Drop] = {}
    twice: set[int] = set()
    columns = _as_read(store, chunk)
    columns |= {RECORD_ID: table["hash"][:, 0], PROMPT_ID: table["prompt"], RECORD_TYPE: table["type"]}
    columns["teacher"] = [teachers[number] for number in table["teacher"].tolist()]
    is_readable, has_prompt = table["type"] != RecordType.DROP, table["flags"] & Flag.HAS_PROMPT != 0
    may_be_trained_on = is_readable | (table["flags"] & Flag.MARKED_BAD != 0)  # the bad ones in a pair
    for task, rule in steps:
        found = task.load(store) if task else Annotations({})
        twice.update(found.failures)
        for row, failure in found.failures.items():
            if has_prompt[row]:  # it is dropped already, and what cannot be judged is not released
                drops.setdefault(row, REDACTED)
            elif row not in drops:
                raise AnnotatorFailed(f"{place_of(row)}: {failure}")
        columns |= found.columns
        if rule and (task is None or found.columns):
            is_judged = is_readable | has_prompt if rule.covers_faults else may_be_trained_on
            for row, drop in rule.drops(columns):
                if row in drops:
                    twice.add(row)
                elif is_judged[row]:
                    drops[row] = drop
    return Filtered(drops, columns, twice)


def _as_read(store: Store, chunk: Chunk) -> dict[str, Column]:
    """The rows' own columns, as the recipe's conditions mean them."""
    columns: dict[str, Column] = {**load_lookups(store, chunk).values, **load_row_columns(store, chunk).values}
    for name in [name.removeprefix(AS_READ) for name in columns if name.startswith(AS_READ)]:
        pairs = zip(columns[AS_READ + name], columns.get(name, columns[AS_READ + name]), strict=True)
        columns[name] = [now if before is None else before for before, now in pairs]
    return columns


class Redacted(msgspec.Struct, frozen=True):
    digest: str | None  # of the records, if some had to go
    columns_digest: str | None


class ReleaseChunk(Task[Redacted], frozen=True):
    """A chunk as a release holds it, with the user's annotators' columns.

    A filter may drop a record for being a secret, so the text and the columns of the `filtered` rows go. A teacher's
    failure, which is there only for its prompt or its bad answer, loses its credentials.
    """

    step, version, activity = "release chunk", 2, "Removing filtered records"
    chunk: Chunk
    filtered: list[int]
    failed: list[int]
    annotations: list[AnnotateChunk]
    names: PublicNames | None  # for speech rows and pairs that may name a file outside the project

    def run(self, store: Store, draft: Draft) -> Redacted:
        if self.filtered or self.failed or self.names:
            records = load_records(store, self.chunk.records)
            released = self._records(records)
            if released != records:
                draft.write(RECORDS_FILE, pack_records(released))
        columns = self._columns(store)
        if self.chunk.columns_digest or columns.values:
            draft.write(COLUMNS_FILE, pack_row_columns(columns))
        return Redacted(
            *(draft.files[name].xxh128 if name in draft.files else None for name in (RECORDS_FILE, COLUMNS_FILE))
        )

    def _records(self, as_read: list[Record]) -> list[Record]:
        records = [with_public_names(record, self.names) for record in as_read] if self.names else list(as_read)
        for row in self.failed:
            failure = records[row]
            assert isinstance(failure, Conversation)
            records[row] = failure.with_texts(without_credentials)
        for row in self.filtered:
            records[row] = REDACTED
        return records

    def _columns(self, store: Store) -> RowColumns:
        own = load_row_columns(store, self.chunk)
        values: dict[str, list[Value]] = {name: list(column) for name, column in own.values.items()}
        for task in self.annotations:
            for name, column in task.load(store).columns.items():
                values[name] = column.tolist() if isinstance(column, np.ndarray) else list(column)
        if self.names and REJECTED_FROM in values:
            values[REJECTED_FROM] = [place and self.names.name(str(place)) for place in values[REJECTED_FROM]]
        for name, cells in values.items():
            for row in self.failed:
                if isinstance(cell := cells[row], str):
                    cells[row] = HIDDEN if names_a_credential(name) else without_credentials(cell)
        return RowColumns(own.samples, values).without(self.filtered)
