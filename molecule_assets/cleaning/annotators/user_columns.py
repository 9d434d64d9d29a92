"""A column for each `[annotate.<name>]`, from the user's function of a list of records."""

from collections.abc import Sequence
from typing import Any

from molecule_assets.cleaning.annotate import AnnotateChunk, Annotation, Annotations, Annotator
from molecule_assets.cleaning.annotators.where import plan_annotated
from molecule_assets.core.columns import Value
from molecule_assets.core.records import Record
from molecule_assets.core.redaction import excerpt
from molecule_assets.engine.inputs import Input
from molecule_assets.engine.plugins.loading import USER_ERRORS, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.engine.plugins.record_view import view_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import Chunk, load_row_columns
from molecule_assets.reading.rows.row_columns import as_value
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.store.objects import Store

BATCH_RECORDS = 256


class UserColumn(Annotator, frozen=True):
    step, version = "user column", 1
    column: str
    plugin: Plugin

    def __call__(self, records: Sequence[Any], store: Store) -> Annotations:
        values: list[Value] = [None] * len(records)
        failures: dict[int, str] = {}
        batches = [
            range(start, min(start + BATCH_RECORDS, len(records))) for start in range(0, len(records), BATCH_RECORDS)
        ]
        with running(self.plugin) as function:
            while batches:
                batch = batches.pop(0)
                try:
                    values[batch.start : batch.stop] = _values(
                        function([view_of(*records[n]) for n in batch]), len(batch)
                    )
                except USER_ERRORS as error:
                    if len(batch) > 1 and not isinstance(error, NotAList):  # find the record, which may yet be dropped
                        batches[:0] = [range(n, n + 1) for n in batch]
                    else:
                        failure = str(plugin_failure(self.plugin.reference, "failed on this record", error))
                        failures |= dict.fromkeys(batch, failure.encode(errors="replace").decode())
        return Annotations({self.column: values}, failures)


class NotAList(TypeError):
    """What the function returned does not match its records."""


class ColumnsOf(Input, frozen=True):
    chunk: Chunk

    def identity(self) -> str | None:
        return self.chunk.columns_digest


class AnnotateWithColumns(AnnotateChunk, frozen=True):
    """The annotator is given each record with its row's own columns."""

    step, version = "annotate with columns", 2
    chunk: ColumnsOf

    def inputs_for(self, store: Store, records: list[Record], rows: list[int]) -> list[Any]:
        columns = load_row_columns(store, self.chunk.chunk)
        return [(records[row], columns.of(row)) for row in rows]


def plan(build: Build, domain: str) -> list[Annotation]:
    annotations = []
    for name, settings in (build.recipe.annotate or {}).items():
        plugin = build.once(plugin_of, settings.function, settings.files, f"annotate.{name}.files")
        annotator = UserColumn(name, plugin)
        annotations.append(Annotation(annotator, inputs=plugin.digests, task=_task, is_released=True))
    return annotations + plan_annotated(build, domain)


def _task(annotator: Annotator, chunk: Chunk) -> AnnotateChunk:
    return AnnotateWithColumns(annotator, chunk.records, ColumnsOf(chunk))


def _values(given: Any, wanted: int) -> list[Value]:
    """Also from numpy or torch."""
    if isinstance(given, str | bytes | dict) or not hasattr(given, "__iter__"):
        raise NotAList(f"it returned {excerpt(repr(given), 60)}, not a list with a value for each record")
    values = list(given.tolist() if hasattr(given, "tolist") else given)
    if len(values) != wanted:
        raise NotAList(f"it returned {len(values):,} values for {wanted:,} records")
    return [as_value(value.item() if hasattr(value, "item") else value) for value in values]
