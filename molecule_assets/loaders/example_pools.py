"""The examples that one weight of a MixedDataset names."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from molecule_assets.core.speech_tasks import LAYOUTS
from molecule_assets.loaders.examples import ExampleDataset
from molecule_assets.loaders.tensors import Tensors
from molecule_assets.mixing.packing import best_fit, require_room
from molecule_assets.mixing.permute import seed_for
from molecule_assets.mixing.spans import Records, Rows, Spans, as_keys, as_windows, expanded, record_hashes


class Part(NamedTuple):
    """One domain of one dataset, or one speech task of that."""

    dataset: int
    domain: str
    task: str | None


def dataset_name(number: int) -> str:
    return f"dataset {number}"


def parts_by_name(datasets: Sequence[ExampleDataset]) -> dict[str, list[Part]]:
    """What each name that a weight may have stands for. A domain's name wins over a kind's or a task's."""
    by_domain: dict[str, list[Part]] = {}
    by_other: dict[str, list[Part]] = {}
    for number, dataset in enumerate(datasets):
        for domain in dataset._domains:
            whole = Part(number, domain, None)
            by_domain.setdefault(domain, []).append(whole)
            for name in (dataset_name(number), dataset._kind, f"{domain}/{dataset._kind}"):
                by_other.setdefault(name, []).append(whole)
            for task in (dataset._tasks or LAYOUTS) if dataset._kind == "speech" else ():
                for name in (task, f"{domain}/{task}"):
                    by_other.setdefault(name, []).append(Part(number, domain, task))
    return by_other | by_domain


class ExamplePool:
    """Its items are its examples or, with `pack`, rows of them."""

    def __init__(self, datasets: Sequence[ExampleDataset], parts: Sequence[Part], pack: int | None) -> None:
        self._pack = pack
        self._runs: list[tuple[ExampleDataset, int, Sequence[int]]] = []  # a shard's number, and places in it
        for part in parts:
            dataset = datasets[part.dataset]
            shard = dataset._domains.index(part.domain)
            places = dataset._places_in(shard, part.task)
            if places:
                self._runs.append((dataset, shard, places))
        self._starts = [0, *accumulate(len(places) for _, _, places in self._runs)]
        self.example_count = self._starts[-1]
        self._rows = self.rows_from(Spans(np.array([0]), np.array([self.example_count]))) if pack else None
        self.size = self.example_count if self._rows is None else self._rows.size
        shards = (dataset._release.digest_of(dataset._shards[shard]) for dataset, shard, _ in self._runs)
        self.digests = list(chain.from_iterable(shards))

    @cached_property
    def lengths(self) -> np.ndarray:
        lengths = (dataset._shards[shard].lengths()[rows] for dataset, shard, rows in self._rows_of_shards())
        return np.concatenate([np.empty(0, np.int64), *lengths])

    def examples_of(self, item: int) -> list[int]:
        return [item] if self._rows is None else [start for start, _ in self._rows.row(item)]

    def example(self, number: int) -> Tensors:
        run = bisect_right(self._starts, number) - 1
        dataset, shard, places = self._runs[run]
        return dataset._row(shard, places[number - self._starts[run]])

    def domain_of(self, number: int) -> str:
        dataset, shard, _ = self._runs[bisect_right(self._starts, number) - 1]
        return dataset._domains[shard]

    def records(self) -> Records:
        hashes = [
            record_hashes(dataset._shards[shard])[rows] ^ seed_for(dataset._kind)
            for dataset, shard, rows in self._rows_of_shards()
        ]
        return Records(as_keys(np.concatenate(hashes)), np.arange(1, self.example_count + 1))

    def spans_of(self, items: np.ndarray) -> Spans:
        return Spans(items, items + 1) if self._rows is None else self._rows.spans_of(items)

    def rows_from(self, unseen: Spans) -> Rows:
        if self._pack is None:
            return as_windows(unseen, 1)
        _, examples = expanded(*unseen)
        lengths = self.lengths[examples].tolist()
        require_room(lengths, self._pack, "pack")
        rows = best_fit(lengths, self._pack)
        in_rows = examples[np.array(list(chain.from_iterable(rows)), np.int64)]
        return Rows(np.array([0, *accumulate(map(len, rows))]), Spans(in_rows, in_rows + 1))

    def _rows_of_shards(self) -> Iterator[tuple[ExampleDataset, int, np.ndarray]]:
        for dataset, shard, places in self._runs:
            yield dataset, shard, np.asarray(dataset._chosen[shard])[np.asarray(places)]
