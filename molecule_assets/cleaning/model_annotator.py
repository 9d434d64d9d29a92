"""Annotators that are too costly to run on every record, such as a classifier. The engine runs them as models.

An item is one side of a record, with its row's own columns. So exact copies are one item, in any chunk or domain.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotation
from molecule_assets.cleaning.coverage import TextRecord, shown_to_filters
from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError, StepUnfit, place_in_words, without_surrogates
from molecule_assets.engine.inputs import Versioned
from molecule_assets.engine.isolate import in_words, isolating_failures
from molecule_assets.engine.models.running import Model
from molecule_assets.reading.chunks import Chunk, load_records, load_row_columns, load_table
from molecule_assets.recipe.settings import BATCH_RECORDS
from molecule_assets.store.objects import Store


class Item(NamedTuple):
    record: TextRecord
    columns: Mapping[str, Value]


Predict = Callable[[Sequence[Item]], Sequence[Value]]


class ModelAnnotator(Versioned, frozen=True):
    """Works out one column with a model. Its fields are all that the values depend on, beside the item."""

    def load(self, store: Store) -> Predict:
        """Load the model, once in each worker that holds it. An item's value must not depend on its batch."""
        raise NotImplementedError


class BadBatch(StepUnfit):
    """What a model gave does not match its batch, so it would tell nothing to try each item alone."""


@dataclass(frozen=True, kw_only=True)
class ModelAnnotation(Annotation):
    """What the recipe asks for: a column from a model, and perhaps a rule on it."""

    column: str
    model: ModelAnnotator
    workers: int | None = None  # how many hold the model, each on a GPU of its own if there are any. None lets all
    batch_size: int = BATCH_RECORDS
    is_released: bool = True

    @property
    def adds_columns(self) -> bool:
        return True


class Batch(NamedTuple):
    chunk: Chunk
    rows: np.ndarray
    names: np.ndarray  # of the items in those rows
    are_rejected: np.ndarray  # whether each is its row's rejected side

    @property
    def size(self) -> float:
        return len(self.rows)

    @property
    def item_count(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class AnnotatorModel(Model[Batch, Batch]):
    activity = "Annotating"
    annotator: ModelAnnotator

    @property
    def cache_key(self) -> ModelAnnotator:
        return self.annotator

    def prepare(self, store: Store, work: Sequence[Batch], scratch: Path) -> list[Batch]:
        return list(work)

    def compute(self, store: Store, prepared: Sequence[Batch]) -> Iterator[tuple[bytes, bytes]]:
        predict = _load(self.annotator, store)
        loaded = None  # the key of the chunk that `records` and `columns` are from
        for batch in prepared:
            if batch.chunk.key != loaded:
                records = load_records(store, batch.chunk.records)
                columns = load_row_columns(store, batch.chunk)
                loaded = batch.chunk.key
            rows, names = batch.rows.tolist(), batch.names.tolist()
            items = [
                Item(shown_to_filters(records[row], is_rejected_side=is_rejected), columns.of(row))
                for row, is_rejected in zip(rows, batch.are_rejected.tolist(), strict=True)
            ]
            for number, outcome in _predictions(predict, items):
                if isinstance(outcome, Exception):
                    raise MoleculeError(f"{_place_of(store, batch.chunk, rows[number])}: {self._explain(outcome)}")
                yield names[number], msgspec.msgpack.encode(outcome)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, MoleculeError | BadBatch):
            return without_surrogates(str(error))
        return f"the annotator {self.annotator.step} failed ({in_words(error)})."


def _predictions(predict: Predict, items: list[Item]) -> Iterator[tuple[int, Value | Exception]]:
    """Each item's number with its value, or with the error that it raises when it is tried alone."""
    try:
        for numbers, outcome in isolating_failures(predict, items):
            if isinstance(outcome, Exception):
                yield numbers[0], outcome
            else:
                yield from zip(numbers, outcome, strict=True)
    except BadBatch as error:
        yield 0, error


@lru_cache(maxsize=1)
def _load(annotator: ModelAnnotator, store: Store) -> Predict:
    return annotator.load(store)


def _place_of(store: Store, chunk: Chunk, row: int) -> str:
    entry = load_table(store, chunk)[row]
    return place_in_words(chunk.file_of(row), entry["line"], entry["sample"])
