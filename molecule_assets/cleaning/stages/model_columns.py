"""The stage that adds the columns of models. A model sees only records that pass the filters before it, each once."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from molecule_assets.cleaning.annotate import Annotated, Annotation, Annotations, write_annotations
from molecule_assets.cleaning.apply_rules import AnnotatedChunk, filter_chunk
from molecule_assets.cleaning.coverage import Coverage, rows_to_annotate, rows_with_rejected, shown_to_filters
from molecule_assets.cleaning.model_annotator import AnnotatorModel, Batch, ModelAnnotation, ModelAnnotator
from molecule_assets.cleaning.stages.columns import ColumnStage, DomainColumns, annotated_chunks, forgetting_failures
from molecule_assets.core.columns import Value
from molecule_assets.core.records import pack_records
from molecule_assets.engine.inputs import Hint, Stored
from molecule_assets.engine.models.result_cache import ITEM_NAME, find_items, is_to_compute, read_items
from molecule_assets.engine.models.running import Schedule, run_model
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import Chunk, load_records, load_row_columns
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

ITEMS_FILE = "items.bin"
ITEM = np.dtype([("row", "<u4"), ("name", ITEM_NAME), ("is_rejected", "?")])
ROUND_RECORDS = 1 << 19
ROUND_BATCHES_FOR_A_WORKER = 4  # few, so that the progress line moves under a slow model
LEAST_CALL_RECORDS = 256


class ListItems(Task[int], frozen=True):
    """List the sides of a chunk's rows that no filter drops, each with its item's name. The summary is their count."""

    step, version, activity = "list items", 2, "Filtering"
    from_line_zero: AnnotatedChunk  # so that lines added above it list nothing again
    placed: Hint[AnnotatedChunk]

    @classmethod
    def of(cls, annotated: AnnotatedChunk) -> "ListItems":
        chunk = msgspec.structs.replace(annotated.chunk, first_line=0)
        return cls(msgspec.structs.replace(annotated, chunk=chunk), Hint(annotated))

    @property
    def chunk(self) -> Chunk:
        return self.placed.value.chunk

    def run(self, store: Store, draft: Draft) -> int:
        filtered = filter_chunk(store, self.placed.value, self.placed.value.table(store))
        records = load_records(store, self.chunk.records)
        columns = load_row_columns(store, self.chunk)
        rows = [row for row in rows_to_annotate(records, Coverage.BAD_ANSWERS) if row not in filtered.drops]
        sides = [(row, False) for row in rows]
        sides += [(row, True) for row in rows_with_rejected(records, rows) if row not in filtered.lost_pairs]
        items = []
        for row, is_rejected in sides:
            shown = shown_to_filters(records[row], is_rejected_side=is_rejected)
            items.append((row, xxh3_128_digest(pack_records((shown, sorted(columns.of(row).items())))), is_rejected))
        draft.write(ITEMS_FILE, np.array(items, ITEM))
        return len(items)

    def load(self, store: Store) -> np.ndarray:
        return np.frombuffer(store.read(self.key, ITEMS_FILE), ITEM)


class GatherColumn(Task[Annotated], frozen=True):
    """A chunk's column, from the packs. It is made once every item is in one."""

    step, version, activity = "gather column", 3, "Annotating"
    column: str
    model: ModelAnnotator
    items: ListItems
    packs: Hint[Sequence[Stored]] = Hint(())  # which packs hold the values follows from earlier builds

    def run(self, store: Store, draft: Draft) -> Annotated:
        items = self.items.load(store)
        values: list[Value] = [None] * self.items.chunk.rows
        of_rejected = list(values)
        results = read_items(store, self.packs.value, items["name"])
        for (row, is_rejected), result in zip(items[["row", "is_rejected"]].tolist(), results, strict=True):
            assert result is not None
            side = of_rejected if is_rejected else values
            side[row] = msgspec.msgpack.decode(result)
        rejected = Annotations({self.column: of_rejected}) if items["is_rejected"].any() else None
        annotated = write_annotations(draft, self.key, Annotations({self.column: values}, rejected=rejected))
        return msgspec.structs.replace(annotated, made_from=(Stored(self.items.key), *self.packs.value))


@dataclass(frozen=True, kw_only=True)
class ModelColumnStage(ColumnStage):
    """A ColumnStage whose annotators plan ModelAnnotations, and rules on their columns."""

    def task_for(self, annotation: Annotation, chunk: AnnotatedChunk) -> GatherColumn:
        assert isinstance(annotation, ModelAnnotation)
        return GatherColumn(annotation.column, annotation.model, ListItems.of(chunk))

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[DomainColumns]]:
        """Each domain's columns. One model runs at a time, over all the domains, so that each is loaded once."""
        plans = [self.plan(build, domain) for domain in domains]
        due: dict[str, tuple[ModelAnnotation, list[GatherColumn]]] = {}
        for domain, plan in zip(domains, plans, strict=True):
            if not build.runner.is_made(plan):
                build.store.discard(plan.key)  # it may name a pack that has been lost
                for annotation, task in self._unmade(build, domain):
                    _, tasks = due.setdefault(annotation.model.key, (annotation, []))
                    tasks.append(task)
        computed = sum(_make_columns(build, annotation, tasks) for annotation, tasks in due.values())
        return [replace(result, parts_made=computed) for result in build.runner.make(plans)]

    def _unmade(self, build: Build, domain: str) -> Iterator[tuple[ModelAnnotation, GatherColumn]]:
        chunks = annotated_chunks(build, self, domain)
        for annotation in self.annotations(build, domain):
            if isinstance(annotation, ModelAnnotation):
                for chunk in chunks:
                    task = self.task_for(annotation, chunk)
                    if not build.runner.is_made(task):
                        build.store.discard(task.key)
                        yield annotation, task


def _make_columns(build: Build, annotation: ModelAnnotation, tasks: list[GatherColumn]) -> int:
    """Run the model on those of the tasks' items that no pack has, and make the tasks. Returns how many that was."""
    with forgetting_failures(build, [task.items.placed.value for task in tasks]):
        counts = [result.summary for result in build.runner.make([task.items for task in tasks])]
    spans = [slice(*bounds) for bounds in pairwise(accumulate(counts, initial=0))]
    items = np.concatenate([task.items.load(build.store) for task in tasks])

    is_first_copy = is_to_compute(build.store, annotation.model, items["name"])
    batches = []
    for task, span in zip(tasks, spans, strict=True):
        wanted = items[span][is_first_copy[span]]
        for start in range(0, len(wanted), annotation.batch_size):
            batch = wanted[start : start + annotation.batch_size]
            batches.append(Batch(task.items.chunk, batch["row"], batch["name"], batch["is_rejected"]))
    if batches:
        schedule = _schedule(annotation.workers, annotation.batch_size)
        run_model(build, AnnotatorModel(annotation.model), batches, schedule)

    found = find_items(build.store, annotation.model, items["name"])
    packs = [Hint[Sequence[Stored]](found.packs_for(span)) for span in spans]
    build.runner.make([msgspec.structs.replace(task, packs=hint) for task, hint in zip(tasks, packs, strict=True)])
    return int(is_first_copy.sum())


def _schedule(workers: int | None, batch_size: int) -> Schedule:
    if workers is None:
        return Schedule(None, ROUND_RECORDS, LEAST_CALL_RECORDS)
    has_torch = importlib.util.find_spec("torch") is not None
    round_records = workers * ROUND_BATCHES_FOR_A_WORKER * batch_size
    return Schedule(workers, round_records, LEAST_CALL_RECORDS, claims_gpus=has_torch)
