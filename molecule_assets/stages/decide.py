"""Decide, from tables and columns alone, what a domain keeps and in which split: filter, dedup, split."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate

import msgspec
import numpy as np

from molecule_assets.engine.tasks import Task
from molecule_assets.matching.minhash import BINS
from molecule_assets.records import Drop
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.sources.splits import Use
from molecule_assets.stages.annotate import AnnotateChunk, Rule
from molecule_assets.stages.chunks import TABLE, Chunk, RecordType, load_records, load_row_columns, load_table
from molecule_assets.stages.dedup import LIKENESSES, MINHASH, Copies, find_copies
from molecule_assets.stages.filter import filter_chunk
from molecule_assets.stages.verdicts import KEPT, LEDGER_FILE, VERDICTS_FILE, Merge, Verdict
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class AnnotatedChunk(msgspec.Struct, frozen=True):
    file: str
    use: Use | None
    chunk: Chunk
    annotations: list[AnnotateChunk]


class MergeDomain(Task[Merge], frozen=True):
    """A record goes for the first of: being unreadable, failing a rule, being an exact copy, being a near copy."""

    step, version, activity = "merge", 3, "Merging"
    chunks: list[AnnotatedChunk]
    rules: list[Rule | None]  # one for each of a chunk's annotations
    near_threshold: float | None
    val_fraction: float

    def run(self, store: Store, draft: Draft) -> Merge:
        table, filtered, signatures = self._filter(store)
        is_val, is_train = self._declared("val"), self._declared("train")
        verdicts = split_verdicts(table, self.val_fraction, is_val, is_train)
        verdicts[table["type"] == RecordType.DROP] = Verdict.DROPPED
        verdicts[list(filtered)] = Verdict.FILTERED
        copies = find_copies(table, np.isin(verdicts, KEPT), is_val, signatures, self.near_threshold or 1.0)
        verdicts[copies.original >= 0] = Verdict.DROPPED

        draft.write(VERDICTS_FILE, verdicts)
        reasons: Counter[str] = Counter()
        with draft.open(LEDGER_FILE) as ledger:
            for number in range(len(self.chunks)):
                drops = list(self._drops(store, number, table, verdicts, filtered, copies))
                reasons.update(drop.reason for drop in drops)
                ledger.write(encode_drops(drops))
        return Merge(
            [(one.file, one.chunk) for one in self.chunks],
            read=len(table),
            kept=int(np.count_nonzero(np.isin(verdicts, KEPT))),
            dropped=dict(sorted(reasons.items())),
            filtered=len(filtered),
            val_records=int(np.count_nonzero(verdicts == Verdict.VAL)),
            train_bytes=int(table["bytes"][verdicts == Verdict.TRAIN].sum()),
            val_fraction=self.val_fraction,
            declares_val=bool(is_val.any()),
        )

    def _declared(self, use: Use) -> np.ndarray:
        """Which records are from files with this use."""
        return np.repeat(np.array([one.use == use for one in self.chunks], bool), np.diff(self._starts))

    @cached_property
    def _starts(self) -> list[int]:
        """Records are numbered through the whole domain. This is each chunk's first, and then the total."""
        return list(accumulate((one.chunk.rows for one in self.chunks), initial=0))

    def _filter(self, store: Store) -> tuple[np.ndarray, dict[int, Drop], np.ndarray | None]:
        """The domain's table, what the rules drop, and the signatures for near dedup."""
        table, filtered = np.empty(self._starts[-1], TABLE), dict[int, Drop]()
        signatures = np.empty((len(table), BINS), "<u2") if self.near_threshold else None
        for one, start in zip(self.chunks, self._starts, strict=False):
            span = slice(start, start + one.chunk.rows)
            table[span] = load_table(store, one.chunk)
            if not one.annotations:
                continue
            found = filter_chunk(
                store,
                list(zip(one.annotations, self.rules, strict=True)),
                load_row_columns(store, one.chunk),
                readable=table["type"][span] != RecordType.DROP,
                place_of=partial(self._place_of, table, start),
            )
            filtered |= {start + row: drop for row, drop in found.drops.items()}
            if signatures is not None:
                signatures[span] = found.columns[MINHASH]
        return table, filtered, signatures

    def _drops(
        self,
        store: Store,
        number: int,
        table: np.ndarray,
        verdicts: np.ndarray,
        filtered: dict[int, Drop],
        copies: Copies,
    ) -> Iterator[DroppedRecord]:
        """One chunk's lines of the ledger."""
        one, start = self.chunks[number], self._starts[number]
        rows = np.flatnonzero(~np.isin(verdicts[start : start + one.chunk.rows], KEPT))
        if not len(rows):
            return
        records = load_records(store, one.chunk.records) if one.chunk.dropped else None
        columns = load_row_columns(store, one.chunk)
        for row, line in zip(rows.tolist(), table["line"][start + rows].tolist(), strict=True):
            if records and isinstance(unreadable := records[row], Drop):
                drop = unreadable
            elif start + row in filtered:
                drop = filtered[start + row]
            else:
                original = self._place_of(table, 0, copies.original[start + row])
                reason, likeness = LIKENESSES[copies.likeness[start + row]]
                drop = Drop(reason, f"{likeness} {original}")
            yield DroppedRecord(one.file, line, drop.reason, drop.detail, columns.sample(row))

    def _place_of(self, table: np.ndarray, start: int, row: int) -> str:
        chunk = self.chunks[bisect_right(self._starts, start + row) - 1]
        return f"{chunk.file}:{table['line'][start + row]}"


def split_verdicts(table: np.ndarray, val_fraction: float, is_val: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """By hash, unless the record's file is declared as a split, or a file declared as training has the same prompt."""
    is_held_out = table["split"] < np.uint64(int(val_fraction * 2**64))
    if is_train.any():
        is_held_out[is_held_out] = ~np.isin(table["prompt"][is_held_out], table["prompt"][is_train])
    return np.where(is_held_out | is_val, Verdict.VAL, Verdict.TRAIN).astype(np.uint8)
