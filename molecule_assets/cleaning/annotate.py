"""Annotate: work out columns from records' text, each annotator cached alone for each chunk.

Thresholds are rules, which filter.py applies afterwards. They are in no annotator's key, so changing one runs no
annotator again.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from molecule_assets.core.columns import Column, Columns, pack_columns, unpack_columns
from molecule_assets.core.records import Conversation, Document, Drop, Record, drop_of
from molecule_assets.engine.inputs import StoredFile, Versioned
from molecule_assets.engine.isolate import in_words, isolating_failures
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import Chunk, load_records
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.release.manifest import ReadWarning
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

if TYPE_CHECKING:
    from molecule_assets.cleaning.deciding.row_ranges import ChunkToMerge
    from molecule_assets.engine.stages.contents import Contents

COLUMNS_FILE, FAILURES_FILE = "columns.msgpack", "failures.msgpack"
BATCH_CHARACTERS = 1 << 17  # the arrays for this much text stay in the processor's cache
TextRecord = Document | Conversation


@dataclass(frozen=True)
class Annotations:
    """Columns with one value for each record, and why some records have none.

    An exception counts as a failure of the record that raises it. A failure stops the build only if no earlier rule
    has dropped its record.
    """

    columns: Columns
    failures: Mapping[int, str] = field(default_factory=dict)
    timed_out: Sequence[int] = ()  # the records whose values a later build should try for again


class Annotator(Versioned, frozen=True):
    """Its fields are all that its columns depend on, beside the records."""

    covers_faults: ClassVar[bool] = False  # whether it also sees the prompts and bad answers of records dropped as read
    covers_bad_answers: ClassVar[bool] = True  # whether it sees those marked bad, which a pair may train on
    may_time_out: ClassVar[bool] = False

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        """A record's values must not depend on the other records."""
        raise NotImplementedError


class Rule(Versioned, frozen=True):
    """A threshold on columns. Its fields are the recipe's settings."""

    covers_faults: ClassVar[bool] = False  # whether it also judges teachers' failures. Every rule judges bad answers

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        """Each row that fails, and why. The detail goes into the release, so it must not quote the record."""
        raise NotImplementedError


class Annotated(msgspec.Struct, frozen=True, omit_defaults=True):
    failures: int
    timed_out: list[int] = []  # rows
    tried_at: list[float] = []  # when they were tried, if there are any


class AnnotateChunk(Task[Annotated], frozen=True):
    step, version, activity = "annotate", 3, "Annotating"
    annotator: Annotator
    records: StoredFile

    def run(self, store: Store, draft: Draft) -> Annotated:
        records = load_records(store, self.records)
        rows = [row for row, record in enumerate(records) if isinstance(record, TextRecord)]
        if not self.annotator.covers_faults:
            covered = ("marked_bad",) if self.annotator.covers_bad_answers else ()
            rows = [row for row in rows if not (drop := drop_of(records[row])) or drop.reason in covered]
        return self.write(draft, self.annotate(store, records, rows))

    def annotate(self, store: Store, records: list[Record], rows: list[int]) -> Annotations:
        """Columns for the whole chunk, with values in these rows."""
        failures, pieces, timed_out = {}, [], []
        for numbers, found in isolating_failures(
            lambda own: self.annotator(own, store), self.inputs_for(store, records, rows)
        ):
            if isinstance(found, Exception):
                failures[rows[numbers[0]]] = f"the annotator {self.annotator.step} failed ({in_words(found)})."
            else:
                failures |= {rows[numbers[n]]: why for n, why in found.failures.items()}
                timed_out += [rows[numbers[n]] for n in found.timed_out]
                pieces.append(([rows[number] for number in numbers], found.columns))
        return Annotations(_spread(pieces, len(records)), failures, timed_out)

    def write(self, draft: Draft, found: Annotations, tried_before: Sequence[float] = ()) -> Annotated:
        draft.write(COLUMNS_FILE, pack_columns(found.columns))
        if found.failures:
            draft.write(FAILURES_FILE, msgspec.msgpack.encode(found.failures))
        tried_at = [*tried_before, time.time()] if found.timed_out else []
        return Annotated(len(found.failures), list(found.timed_out), tried_at)

    def inputs_for(self, store: Store, records: list[Record], rows: list[int]) -> list[Any]:
        """What the annotator is given for these rows."""
        return [records[row] for row in rows]

    def load(self, store: Store) -> Annotations:
        """By the chunk's rows. An unreadable record has zero in an array, and None in any other column."""
        columns = unpack_columns(store.read(self.key, COLUMNS_FILE))
        if not self.summary(store).failures:
            return Annotations(columns)
        return Annotations(columns, msgspec.msgpack.decode(store.read(self.key, FAILURES_FILE), type=dict[int, str]))


@dataclass(frozen=True)
class Annotation:
    """What the recipe asks for: an annotator, a rule on the columns so far, or both."""

    annotator: Annotator | None
    rule: Rule | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)  # the digests of the user's files that it depends on
    warnings: Sequence[ReadWarning] = ()  # about how those were read
    applies_to: Callable[[ParsedFile], bool] | None = None  # if not to every file
    task: Callable[[Annotator, Chunk], AnnotateChunk] | None = None  # if the annotator needs more than the records
    is_released: bool = False  # whether its columns go out with the records
    on_release: "Callable[[list[ChunkToMerge], Contents], None] | None" = None  # adds files of its own

    def task_for(self, chunk: Chunk) -> AnnotateChunk | None:
        if self.annotator is None:
            return None
        return self.task(self.annotator, chunk) if self.task else AnnotateChunk(self.annotator, chunk.records)


def text_batches(texts: list[str]) -> Iterator[list[str]]:
    """For annotators that work on many texts at once."""
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text) + 128  # a signature's worth, so that a batch of very short texts is bounded too
        if size >= BATCH_CHARACTERS or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


def _spread(pieces: list[tuple[list[int], Columns]], length: int) -> dict[str, Column]:
    """Columns for the whole chunk, from columns for some of its rows."""
    whole: dict[str, Any] = {}
    for rows, columns in pieces:
        for name, column in columns.items():
            if isinstance(column, np.ndarray):
                if name not in whole:
                    whole[name] = np.zeros((length, *column.shape[1:]), column.dtype)
                whole[name][rows] = column
            else:
                values = whole[name] = whole.get(name) or [None] * length
                for row, value in zip(rows, column, strict=True):
                    values[row] = value
    return whole
