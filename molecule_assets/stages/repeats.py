"""Find the ids that several of a domain's records have. Only those records can be exact copies.

In a large domain the workers do it: each sorts some chunks' ids, and then takes one range of ids from all of those.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.engine.tasks import Task
from molecule_assets.stages.chunks import Chunk, RecordType, load_table
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

IDS_FILE = "ids.bin"
RECORDS_IN_A_TASK = 1 << 21  # on average


class SortIds(Task[list[StoredSlice]], frozen=True):
    """The summary is each range's part of the file."""

    step, version, activity = "sort ids", 1, "Looking for copies"
    chunks: list[Chunk]
    range_bits: int

    def run(self, store: Store, draft: Draft) -> list[StoredSlice]:
        draft.write(IDS_FILE, ids := sorted_ids(load_table(store, chunk) for chunk in self.chunks))
        firsts = np.arange(1 << self.range_bits, dtype=np.uint64) << np.uint64(64 - self.range_bits)
        bounds = pairwise([*np.searchsorted(ids, firsts).tolist(), len(ids)])
        return [StoredSlice.of(self.key, IDS_FILE, ids.itemsize * a, ids[a:b].tobytes()) for a, b in bounds]


class FindRepeats(Task[int], frozen=True):
    """The summary is how many there are."""

    step, version, activity = "repeated ids", 1, "Looking for copies"
    runs: list[SortIds]
    range_number: int

    def run(self, store: Store, draft: Draft) -> int:
        parts = [np.frombuffer(run.summary(store)[self.range_number].read(store), "<u8") for run in self.runs]
        draft.write(IDS_FILE, found := repeated(np.sort(np.concatenate(parts))))
        return len(found)

    def load(self, store: Store) -> np.ndarray:
        return np.frombuffer(store.read(self.key, IDS_FILE), "<u8")


def plan_repeats(chunks: Sequence[Chunk]) -> tuple[list[SortIds], list[FindRepeats]]:
    """No tasks for a small domain. Each chunk decides if a run ends with it, so a change sorts only its own run."""
    if not (bits := (sum(chunk.rows for chunk in chunks) // RECORDS_IN_A_TASK).bit_length()):
        return [], []
    groups: list[list[Chunk]] = [[]]
    for chunk in chunks:
        groups[-1].append(chunk)
        if int(chunk.digest[:8], 16) % RECORDS_IN_A_TASK < 2 * chunk.rows:
            groups.append([])
    runs = [SortIds(group, bits) for group in groups if group]
    return runs, [FindRepeats(runs, number) for number in range(1 << bits)]


def sorted_ids(tables: Iterable[np.ndarray]) -> np.ndarray:
    parts = [table["hash"][table["type"] != RecordType.DROP, 0] for table in tables]
    return np.sort(np.concatenate([np.empty(0, "<u8"), *parts]))


def repeated(ordered: np.ndarray) -> np.ndarray:
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(np.searchsorted(ordered, values), mode="clip") == values
