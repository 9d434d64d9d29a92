"""Annotate: work out columns from records' text, each annotator cached alone for each chunk.

Thresholds are rules, which apply_rules.py applies afterwards. They are in no annotator's key, so changing one runs no
annotator again.

A row's own rejected answer is annotated as a record of its own, so no annotator has to know of it.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from molecule_assets.cleaning.coverage import Coverage, rows_to_annotate, rows_with_rejected, shown_to_filters
from molecule_assets.cleaning.coverage import TextRecord as TextRecord
from molecule_assets.core.columns import Column, Columns, pack_columns, unpack_columns
from molecule_assets.core.records import Drop, Record
from molecule_assets.engine.inputs import Stored, StoredFile, Versioned
from molecule_assets.engine.isolate import in_words, isolating_failures
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import Chunk, load_records
from molecule_assets.recipe.cleaning import Threshold
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

COLUMNS_FILE = "columns.msgpack"
FAILURES_FILE = "failures.msgpack"
REJECTED_PREFIX = "rejected."  # starts the names of those two files for the rejected sides
BATCH_CHARACTERS = 1 << 17  # the arrays for this much text stay in the processor's cache
NO_THRESHOLD = Threshold()


@dataclass(frozen=True)
class Annotations:
    """Columns with one value for each record, and why some records have none.

    An exception counts as a failure of the record that raises it. A failure stops the build only if no earlier rule
    has dropped its record.
    """

    columns: Columns
    failures: Mapping[int, str] = field(default_factory=dict)
    timed_out: Sequence[int] = ()  # the records whose values a later build should try for again
    rejected: "Annotations | None" = None  # the same for the rows' own rejected answers, if any has one


class Annotator(Versioned, frozen=True):
    """Works out columns from records. Its fields are all that the columns depend on, beside the records."""

    covers: ClassVar[Coverage] = Coverage.BAD_ANSWERS
    is_for_filters: ClassVar[bool] = True  # so that it is also shown tool definitions and rejected answers

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        """The columns for these records. A record's values must not depend on the other records."""
        raise NotImplementedError


@dataclass(frozen=True)
class Limit:
    """One threshold of a rule on one chunk, for the report to say what it costs."""

    name: str  # its key in the recipe, under [filter]
    fails: np.ndarray  # whether each row does
    threshold: Threshold = NO_THRESHOLD
    values: np.ndarray | None = None  # for a histogram
    is_judged: np.ndarray | bool = True
    may_quote: bool = True  # whether the report may show the text of a record that fails it
    is_unknown: np.ndarray | bool = False  # the rows that have no value if an earlier rule has dropped them


class Rule(Versioned, frozen=True):
    """A threshold on columns. Its fields are the recipe's settings."""

    drops_both_sides: ClassVar[bool] = False  # whether a rejected answer that fails takes its chosen one with it

    @property
    def covers(self) -> Coverage:
        """The rows that it judges. A rule that needs an answer must stop short of PROMPTS."""
        return Coverage.BAD_ANSWERS

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        """Each row that fails, and why. The detail goes into the release, so it must not quote the record."""
        raise NotImplementedError

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        """Its thresholds, given the rows that it drops. What a rule with none drops is never quoted."""
        return []


class Annotated(Stored, frozen=True, omit_defaults=True):
    """An annotator's stored columns for one chunk."""

    names: list[str]  # of the columns
    failures: int = 0  # on either side
    timed_out: tuple[int, ...] = ()  # rows
    tried_at: tuple[float, ...] = ()  # when they were tried, if there are any
    made_from: tuple[Stored, ...] = ()  # for gc to keep
    has_rejected: bool = False

    def identity(self) -> object:
        """Its key and the rows that timed out, since those are tried again under the same key."""
        return self.key, self.timed_out

    def load(self, store: Store) -> Annotations:
        """The columns, by the chunk's rows. A row that was not annotated has zero in an array, and otherwise None."""
        rejected = self._load_side(store, REJECTED_PREFIX) if self.has_rejected else None
        return replace(self._load_side(store, ""), rejected=rejected)

    def _load_side(self, store: Store, prefix: str) -> Annotations:
        columns = unpack_columns(store.read(self.key, prefix + COLUMNS_FILE))
        if not self.failures:
            return Annotations(columns)
        failures = msgspec.msgpack.decode(store.read(self.key, prefix + FAILURES_FILE), type=dict[int, str])
        return Annotations(columns, failures)


class AnnotateChunk(Task[Annotated], frozen=True):
    step, version, activity = "annotate", 5, "Annotating"
    annotator: Annotator
    records: StoredFile

    def run(self, store: Store, draft: Draft) -> Annotated:
        records = load_records(store, self.records)
        rows = rows_to_annotate(records, self.annotator.covers)
        found = self.annotate(store, records, rows)
        paired = rows_with_rejected(records, rows) if self.annotator.is_for_filters else []
        if paired:
            sides = [shown_to_filters(records[row], is_rejected_side=True) for row in paired]
            found = replace(found, rejected=self._columns_for(store, sides, paired, len(records)))
        return write_annotations(draft, self.key, found)

    def annotate(self, store: Store, records: list[Record], rows: list[int]) -> Annotations:
        """Columns for the whole chunk, with values in these rows."""
        return self._columns_for(store, self.inputs_for(store, records, rows), rows, len(records))

    def _columns_for(self, store: Store, given: list[Any], rows: list[int], length: int) -> Annotations:
        failures = {}
        pieces = []
        timed_out = []
        for numbers, found in isolating_failures(lambda batch: self.annotator(batch, store), given):
            if isinstance(found, Exception):
                failures[rows[numbers[0]]] = f"the annotator {self.annotator.step} failed ({in_words(found)})."
            else:
                failures |= {rows[numbers[position]]: why for position, why in found.failures.items()}
                timed_out += [rows[numbers[position]] for position in found.timed_out]
                pieces.append(([rows[number] for number in numbers], found.columns))
        return Annotations(_spread(pieces, length), failures, timed_out)

    def inputs_for(self, store: Store, records: list[Record], rows: list[int]) -> list[Any]:
        """What the annotator is given for these rows."""
        if self.annotator.is_for_filters:
            return [shown_to_filters(records[row]) for row in rows]
        return [records[row] for row in rows]


@dataclass(frozen=True)
class Annotation:
    """What the recipe asks for: an annotator, a rule on the columns so far, or both."""

    annotator: Annotator | None = None
    rule: Rule | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)  # the digests of the user's files that it depends on
    only_with_column: str | None = None  # if it applies only to the files that have this column
    is_released: bool = False  # whether its columns go out with the records

    @property
    def adds_columns(self) -> bool:
        return self.annotator is not None

    def task_for(self, chunk: Chunk) -> Task[Annotated]:
        """The task for one chunk. A subclass overrides this if its annotator needs more than the records."""
        assert self.annotator
        return AnnotateChunk(self.annotator, chunk.records)


def write_annotations(draft: Draft, key: str, found: Annotations, tried_before: Sequence[float] = ()) -> Annotated:
    sides = {"": found, REJECTED_PREFIX: found.rejected} if found.rejected else {"": found}
    failures = sum(len(side.failures) for side in sides.values())
    for prefix, side in sides.items():
        draft.write(prefix + COLUMNS_FILE, pack_columns(side.columns))
        if failures:
            draft.write(prefix + FAILURES_FILE, msgspec.msgpack.encode(side.failures))
    tried_at = (*tried_before, time.time()) if found.timed_out else ()
    timed_out = tuple(found.timed_out)
    return Annotated(key, list(found.columns), failures, timed_out, tried_at, has_rejected=bool(found.rejected))


def text_batches(texts: list[str]) -> Iterator[list[str]]:
    """The texts in batches of about BATCH_CHARACTERS, for annotators that work on many at once."""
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
                values = whole.get(name) or [None] * length
                whole[name] = values
                for row, value in zip(rows, column, strict=True):
                    values[row] = value
    return whole
