"""Filter: apply rules to a chunk's columns, and take what they drop out of the records that a release holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from molecule_assets.columns import Column, RowColumns, pack_row_columns
from molecule_assets.engine.tasks import Task
from molecule_assets.errors import MoleculeError
from molecule_assets.records import Drop, pack_records
from molecule_assets.stages.annotate import AnnotateChunk, Rule
from molecule_assets.stages.chunks import COLUMNS_FILE, RECORDS_FILE, Chunk, load_records, load_row_columns
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

REDACTED = Drop("redacted", "a filter dropped this record. The domain's ledger says which")


class AnnotatorFailed(MoleculeError):
    """An annotator gave no value for a record that had not been dropped."""


@dataclass(frozen=True)
class Filtered:
    drops: dict[int, Drop]  # by row
    columns: dict[str, Column]  # the row's own and every annotator's


def filter_chunk(
    store: Store,
    steps: Sequence[tuple[AnnotateChunk, Rule | None]],
    own: RowColumns,
    readable: np.ndarray,
    place_of: Callable[[int], str],
) -> Filtered:
    """A record goes for the first rule that it fails, and no later annotator's failure on it counts."""
    drops: dict[int, Drop] = {}
    columns: dict[str, Column] = dict(own.values)
    for task, rule in steps:
        found = task.load(store)
        for row, failure in found.failures.items():
            if row not in drops:
                raise AnnotatorFailed(f"{place_of(row)}: {failure}")
        columns |= found.columns
        for row, drop in rule.drops(columns) if rule and found.columns else ():
            if readable[row]:
                drops.setdefault(row, drop)
    return Filtered(drops, columns)


class Redacted(msgspec.Struct, frozen=True):
    digest: str
    columns_digest: str | None


class RedactChunk(Task[Redacted], frozen=True):
    """A chunk as a release holds it. A filter may drop a record for being a secret, so its text and columns go."""

    step, version, activity = "redact", 2, "Removing filtered records"
    chunk: Chunk
    rows: list[int]

    def run(self, store: Store, draft: Draft) -> Redacted:
        records = load_records(store, self.chunk.records)
        for row in self.rows:
            records[row] = REDACTED
        draft.write(RECORDS_FILE, pack_records(records))
        if self.chunk.columns_digest:
            draft.write(COLUMNS_FILE, pack_row_columns(load_row_columns(store, self.chunk).without(self.rows)))
        columns = draft.files.get(COLUMNS_FILE)
        return Redacted(draft.files[RECORDS_FILE].xxh128, columns.xxh128 if columns else None)
