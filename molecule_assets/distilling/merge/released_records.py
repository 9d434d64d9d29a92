"""A merge's chunks as a release holds them: without what a filter dropped, and with the annotators' columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotated
from molecule_assets.cleaning.apply_rules import REDACTED
from molecule_assets.cleaning.deciding.verdicts import Merge, Verdict, merged_chunks
from molecule_assets.core.columns import RowColumns, Value, pack_row_columns
from molecule_assets.core.records import Conversation, Record, compress_records, pack_records
from molecule_assets.core.redaction import HIDDEN, names_a_credential, without_credentials, without_keys
from molecule_assets.distilling.gold import load_borrowed
from molecule_assets.distilling.merge.judge import WHY_UNJUDGED
from molecule_assets.distilling.pass_rates import BORROWED_GOLD, RATE, RATES_FILE, as_column_lists, with_figures
from molecule_assets.engine.inputs import Stored, StoredFile, StoredSlice
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.renaming import with_public_names
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import (
    COLUMNS_FILE,
    RECORDS_FILE,
    Chunk,
    Flag,
    load_records,
    load_row_columns,
    load_table,
)
from molecule_assets.release.manifest import columns_name, records_name
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import PublicNames

REJECTED_FROM = "rejected_from"  # a pair's column with the file and line of its rejected answer


class ChunkDigests(NamedTuple):
    records: str
    columns: str | None


class Redacted(msgspec.Struct, frozen=True):
    digest: str | None  # of the records, if some had to go
    columns_digest: str | None


class ReleaseChunk(Task[Redacted], frozen=True):
    """A chunk as a release holds it, with the user's annotators' columns.

    A filter may drop a record for being a secret, so the text and the columns of the `filtered` rows go. A teacher's
    failure, which is there only for its prompt or its bad answer, loses its credentials. The `unpaired` rows
    lose their rejected answers.
    """

    step, version, activity = "release chunk", 7, "Removing filtered records"
    chunk: Chunk
    filtered: list[int]
    failed: list[int]
    unpaired: list[int]
    annotations: list[Annotated]
    names: PublicNames | None  # for speech rows and pairs that may name a file outside the project
    rates: StoredSlice | None  # each row's RATE, if some prompt has samples
    borrowed: StoredSlice | None  # the golds that its rows take from others

    def run(self, store: Store, draft: Draft) -> Redacted:
        if self.filtered or self.failed or self.unpaired or self.names:
            records = load_records(store, self.chunk.records)
            released = self._records(records)
            if released != records:
                draft.write(RECORDS_FILE, compress_records(pack_records(released)))
        columns = self._columns(store)
        if self.chunk.columns_digest or columns.values:
            draft.write(COLUMNS_FILE, pack_row_columns(columns))
        digests = {name: file.xxh128 for name, file in draft.files.items()}
        return Redacted(digests.get(RECORDS_FILE), digests.get(COLUMNS_FILE))

    def _records(self, as_read: list[Record]) -> list[Record]:
        records = [with_public_names(record, self.names) for record in as_read] if self.names else list(as_read)
        for row in self.failed:
            failure = records[row]
            assert isinstance(failure, Conversation)
            records[row] = failure.with_texts(without_credentials)
        for row in self.unpaired:
            chosen = records[row]
            assert isinstance(chosen, Conversation)
            records[row] = msgspec.structs.replace(chosen, rejected=())
        for row in self.filtered:
            records[row] = REDACTED
        return records

    def _columns(self, store: Store) -> RowColumns:
        as_read = load_row_columns(store, self.chunk)
        values: dict[str, list[Value]] = {name: list(column) for name, column in as_read.values.items()}
        for annotated in self.annotations:
            for name, column in annotated.load(store).columns.items():
                if not name.startswith(WHY_UNJUDGED):
                    values[name] = column.tolist() if isinstance(column, np.ndarray) else list(column)
        if self.rates:
            rates = np.frombuffer(self.rates.read(store), RATE)
            values = with_figures(values, as_column_lists(rates))
            golds = load_borrowed(store, self.borrowed or StoredSlice())
            if golds:
                hidden = rates["hides_gold"].tolist()
                shown = {row: without_keys(gold) for row, gold in golds.items() if not hidden[row]}
                values[BORROWED_GOLD] = [shown.get(row) for row in range(len(rates))]
        if self.names and REJECTED_FROM in values:
            values[REJECTED_FROM] = [place and self.names.name(str(place)) for place in values[REJECTED_FROM]]
        for name, cells in values.items():
            for row in self.failed:
                cell = cells[row]
                if isinstance(cell, str):
                    cells[row] = HIDDEN if names_a_credential(name) else without_credentials(cell)
        return RowColumns(as_read.samples, values).without(self.filtered)


def release_chunks(
    build: Build,
    merge: Result[Merge],
    columns: Sequence[list[Annotated]],
    contents: Contents,
    names: PublicNames | None,
    lost_pairs: Collection[int] = (),
    rates: StoredFile | None = None,
    borrowed: Mapping[str, StoredSlice] | None = None,
) -> list[ChunkDigests]:
    """Link each of a merge's chunks into a release. `columns` has those that go out with each.

    `lost_pairs` are the numbers of the records whose rejected answers are filtered.
    """
    chunks = merge.summary.chunks
    tasks = {}
    has_drops = merge.summary.filtered or lost_pairs or any(chunk.dropped for chunk in chunks)
    if has_drops or any(columns) or names or rates:
        every_rate = np.frombuffer(rates.read(build.store) if rates else b"", RATE)
        is_unpaired = np.zeros(sum(chunk.rows for chunk in chunks), bool)
        is_unpaired[list(lost_pairs)] = True
        start = 0
        for number, merged in enumerate(merged_chunks(build.store, Stored(merge.key))):
            filtered = np.flatnonzero(merged.verdicts == Verdict.FILTERED).tolist()
            failed = _failed_rows(build.store, merged.chunk)
            unpaired = np.flatnonzero(is_unpaired[start : start + merged.chunk.rows]).tolist()
            its_rates = every_rate[start : start + merged.chunk.rows]
            stored = None
            if rates and its_rates["samples"].any():
                stored = StoredSlice.of(rates.holder, RATES_FILE, start * RATE.itemsize, its_rates.tobytes())
            start += merged.chunk.rows
            if filtered or failed or unpaired or columns[number] or names or stored:
                chunk = merged.chunk.without_place()
                tasks[number] = ReleaseChunk(
                    chunk, filtered, failed, unpaired, columns[number], names, stored, (borrowed or {}).get(chunk.key)
                )
    changed = dict(zip(tasks, build.runner.make(list(tasks.values())), strict=True))
    return [_link(contents, chunk, changed.get(number)) for number, chunk in enumerate(chunks)]


def _link(contents: Contents, chunk: Chunk, changed: Result[Redacted] | None) -> ChunkDigests:
    records_holder, records = chunk.key, chunk.digest
    columns_holder, columns = chunk.key, chunk.columns_digest
    if changed:
        columns_holder, columns = changed.key, changed.summary.columns_digest
        if changed.summary.digest:
            records_holder, records = changed.key, changed.summary.digest
    contents.link(records_name(records), records_holder, RECORDS_FILE)
    if columns:
        contents.link(columns_name(columns), columns_holder, COLUMNS_FILE)
    return ChunkDigests(records, columns)


def _failed_rows(store: Store, chunk: Chunk) -> list[int]:
    """The rows that were dropped as they were read, and still have their prompts."""
    if not chunk.dropped:
        return []
    return np.flatnonzero(load_table(store, chunk)["flags"] & Flag.HAS_PROMPT).tolist()
