"""One chunk's windows, and the parts that are put together from their scores."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np

from molecule_assets.distilling.logprobs.windows import Scores, ScoringKey, Window, Windowing
from molecule_assets.engine.inputs import Hint, Stored
from molecule_assets.engine.models.result_cache import ITEM_NAME, read_items
from molecule_assets.engine.tasks import Task
from molecule_assets.release.distributions import DRAW, Distributions
from molecule_assets.release.logprobs import Part, PartEntry, TeacherFit, pack_part
from molecule_assets.release.manifest import MASK, SPLITS, Split
from molecule_assets.shards.build_segments import SegmentArrays
from molecule_assets.shards.encode_chunk import SegmentSource
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

WINDOWS_FILE = "windows.bin"
# Where a window lies in its chunk's segment of one split, as `Windowing.spans` gives it.
WINDOW = np.dtype([("name", ITEM_NAME), ("split", "u1"), ("first", "<u4"), ("scored", "<u4"), ("end", "<u4")])
ROWS_AT_ONCE = 1 << 14


class ListWindows(Task[int], frozen=True):
    """List the windows that have some token to score, in order. The summary is their count."""

    step, version, activity = "list windows", 1, "Finding what to score"
    source: SegmentSource
    windowing: Windowing

    def run(self, store: Store, draft: Draft) -> int:
        listed = []
        for split, arrays in self.source.segments(store).arrays.items():
            for start, stop in pairwise([0, *arrays["index"]["end"].tolist()]):
                for span in self.windowing.spans(start, stop):
                    window = self.windowing.window(arrays["bin"], arrays.get(MASK), *span)
                    if len(window.positions):
                        listed.append((window.name, SPLITS.index(split), *span))
        draft.write(WINDOWS_FILE, np.array(listed, WINDOW))
        return len(listed)

    def load(self, store: Store) -> np.ndarray:
        return np.frombuffer(store.read(self.key, WINDOWS_FILE), WINDOW)


class SomeWindows(msgspec.Struct, frozen=True):
    """Some of one chunk's windows, without their ids."""

    chunk: ListWindows
    listed: np.ndarray  # of WINDOW

    @property
    def size(self) -> float:
        return int((self.listed["end"] - self.listed["first"]).sum())

    @property
    def item_count(self) -> int:
        return len(self.listed)


def load_windows(store: Store, work: Sequence[SomeWindows]) -> list[Window]:
    windows = []
    loaded = None  # the key of the chunk that `segments` are from
    for some in work:
        if some.chunk.key != loaded:
            segments, loaded = some.chunk.source.segments(store).arrays, some.chunk.key
        for _, split, *span in some.listed.tolist():
            arrays = segments[SPLITS[split]]
            windows.append(some.chunk.windowing.window(arrays["bin"], arrays.get(MASK), *span))
    return windows


class ChunkParts(Stored, frozen=True):
    entries: dict[Split, PartEntry]
    fit: TeacherFit
    made_from: tuple[Stored, ...]  # for gc to keep


class WriteParts(Task[ChunkParts], frozen=True):
    """A file for each split that has some example. It is made once every window is in a pack."""

    step, version, activity = "logprob parts", 1, "Writing log-probabilities"
    windows: ListWindows
    scoring: ScoringKey
    packs: Hint[Sequence[Stored]] = Hint(())  # which packs hold the scores follows from earlier builds

    def run(self, store: Store, draft: Draft) -> ChunkParts:
        listed = self.windows.load(store)
        results = read_items(store, self.packs.value, listed["name"])
        entries, fit = {}, TeacherFit()
        for split, arrays in self.windows.source.segments(store).arrays.items():
            own = np.flatnonzero(listed["split"] == SPLITS.index(split)).tolist()
            scores = [msgspec.msgpack.decode(results[number] or b"", type=Scores) for number in own]
            has_a_row = arrays[MASK].astype(bool) if MASK in arrays else np.ones(len(arrays["bin"]), bool)
            data = b"".join(array.tobytes() for array in self._packed(arrays, has_a_row, scores))
            draft.write(split, data)
            entry = PartEntry(draft.files[split].xxh128, len(arrays["index"]), int(has_a_row.sum()), len(data))
            part = Part(self.scoring.form, entry.documents, entry.rows, memoryview(data))
            fit += self._fit(part, arrays["bin"], np.flatnonzero(has_a_row), sum(window.loss for window in scores))
            entries[split] = entry
        return ChunkParts(self.key, entries, fit, tuple(self.packs.value))

    def _packed(self, arrays: SegmentArrays, has_a_row: np.ndarray, scores: list[Scores]) -> list[np.ndarray]:
        """A record's first token has no distribution, so its row, if it has one, is empty."""
        form, ends = self.scoring.form, arrays["index"]["end"].astype(np.int64)
        is_scored = np.ones(len(has_a_row), bool)
        is_scored[[0, *ends[:-1]]] = False
        is_scored = is_scored[has_a_row]
        row_ends = np.cumsum(has_a_row)[ends - 1]
        stored = b"".join(window.rows for window in scores)
        if form.top_k:
            rows = form.empty_top_k(len(is_scored))
            rows[is_scored] = np.frombuffer(stored, form.row)
            return pack_part(row_ends, rows, None)
        lengths = np.zeros(len(is_scored), np.uint8)
        lengths[is_scored] = np.frombuffer(b"".join(window.lengths for window in scores), np.uint8)
        return pack_part(row_ends, np.frombuffer(stored, DRAW), lengths)

    def _fit(self, part: Part, tokens: np.ndarray, places: np.ndarray, loss: float) -> TeacherFit:
        """From the part as a loader reads it, against the shard's own ids. `places` has each row's token."""
        fit = TeacherFit(loss=loss)
        for start in range(0, len(places), ROWS_AT_ONCE):
            block = places[start : start + ROWS_AT_ONCE]
            rows = part.between(start, start + len(block))
            is_scored = rows.probs.any(axis=1)
            targets = (tokens.take(block + shift, mode="clip") for shift in (0, -1, 1))
            losses = (float(self._losses(rows, ids)[is_scored].sum()) for ids in targets)
            fit += TeacherFit(int(is_scored.sum()), 0.0, *losses)
        return fit

    def _losses(self, rows: Distributions, targets: np.ndarray) -> np.ndarray:
        """An id that is not stored has an even share of the rest, or of one more draw."""
        form = self.scoring.form
        stored = np.where(rows.ids == targets[:, None], rows.probs, 0).sum(axis=1, dtype=np.float64)
        rest = 1 / form.width if rows.rest is None else np.maximum(rows.rest, 1e-7)
        return np.asarray(-np.log(np.where(stored > 0, stored, rest / form.vocab_size)))
