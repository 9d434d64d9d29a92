"""Encode: one chunk's records as ids. Every record is encoded, kept or not, so a changed verdict encodes nothing.

The ids are stored as the chunk's segments under the verdicts of that build, with the other records' ids beside them.
So each token is written once, until the verdicts change.
"""

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.verdicts import KEPT
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Drop, Record
from molecule_assets.engine.inputs import Hint, StoredFile
from molecule_assets.engine.isolate import NOT_A_RECORD_S_FAULT, in_words, isolating_failures
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import RecordType, load_records, type_of
from molecule_assets.release.manifest import SPLITS, ShardEntry
from molecule_assets.release.shard import DTYPES, INDEX
from molecule_assets.shards.build_segments import Placing, SegmentArrays, Segments, build_segments, select_tokens
from molecule_assets.shards.encode import Encoded, ExampleEncoder
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

ROW = np.dtype([("length", "<u4"), ("verdict", "u1")])
REST = "rest"  # the file of the records that are in neither split. It is laid out as a segment with no index


class EncodedChunk(msgspec.Struct, frozen=True):
    drops: dict[int, Drop]
    failures: dict[str, list[int]]  # each error, and the rows that raised it. One stops the build if its row is kept
    changes: dict[int, tuple[str, ...]]
    cut_from: dict[int, int]
    has_several: bool  # whether some record gives several examples
    dtype: str
    placed_for: str  # the key of the Placing whose segments it holds
    entry: ShardEntry  # of those segments


class EncodeChunk(Task[EncodedChunk], frozen=True):
    step, version, activity = "encode", 8, "Encoding"
    encoder: ExampleEncoder
    accepts: tuple[int, ...]
    records: StoredFile
    columns: dict[str, str]
    fast: bool
    placing: Hint[Placing]  # how the ids are stored, if this build is the one to make them

    def run(self, store: Store, draft: Draft) -> EncodedChunk:
        records = load_records(store, self.records)
        accepts = set(map(RecordType, self.accepts))
        rows = [row for row, record in enumerate(records) if type_of(record) in accepts]
        pieces, failures = self._encode(store, records, rows)
        encoded = self._joined(pieces, len(records))
        placing = self.placing.value
        verdicts = np.frombuffer(placing.verdicts.read(store), np.uint8)
        segments = build_segments(store, placing, encoded)
        segments.write(draft)
        is_left = ~np.isin(verdicts, KEPT) & (encoded.lengths > 0)
        if is_left.any():
            with draft.open(REST) as file:
                for values in select_tokens(encoded, is_left, placing.dtype).values():
                    file.write(values)
        draft.write("rows", np.rec.fromarrays([encoded.lengths, verdicts], dtype=ROW))
        has_several = encoded.example_lengths is not None
        if has_several:
            draft.write("example_lengths", encoded.examples()[1].astype("<u4"))
        drops, changes, cut_from = dict(encoded.drops), dict(encoded.changes), dict(encoded.cut_from)
        return EncodedChunk(drops, failures, changes, cut_from, has_several, placing.dtype, placing.key, segments.entry)

    def segments(self, store: Store, placing: Placing) -> Segments:
        """The chunk's segments under any verdicts."""
        summary = self.summary(store)
        if summary.placed_for != placing.key:
            return build_segments(store, placing, self._load(store, summary))
        arrays = {}
        for split in SPLITS:
            tokens, documents = summary.entry.counts(split)
            if documents:
                arrays[split] = self._read(store, split, summary.dtype, tokens, documents)
                arrays[split]["bin"] = arrays[split]["bin"].astype(DTYPES[placing.dtype], copy=False)
        return Segments(arrays, summary.entry)

    def _load(self, store: Store, summary: EncodedChunk) -> Encoded:
        """The stored ids in the order of the chunk's rows, with a length for each row."""
        rows = np.frombuffer(store.read(self.key, "rows"), ROW)
        lengths = rows["length"].astype(np.int64)
        whole = {name: np.empty(lengths.sum(), dtype) for name, dtype in self._dtypes(summary.dtype).items()}
        files = [(REST, ~np.isin(rows["verdict"], KEPT), 0)]
        for split, verdict in zip(SPLITS, KEPT, strict=True):
            files.append((split, rows["verdict"] == verdict, summary.entry.counts(split)[1]))
        for name, has_row, documents in files:
            has_token = np.repeat(has_row, lengths)
            if has_token.any():
                arrays = self._read(store, name, summary.dtype, int(has_token.sum()), documents)
                for column, values in whole.items():
                    values[has_token] = arrays[column]
        several = np.frombuffer(store.read(self.key, "example_lengths"), "<u4") if summary.has_several else None
        example_lengths = None if several is None else several.astype(np.int64)
        return Encoded(
            whole.pop("bin"), lengths, summary.drops, whole, example_lengths, summary.changes, summary.cut_from
        )

    def _read(self, store: Store, name: str, dtype: str, tokens: int, documents: int) -> SegmentArrays:
        data = store.read(self.key, name)
        arrays = {"index": np.frombuffer(data, INDEX, documents).copy()}
        offset = arrays["index"].nbytes
        for column, its_dtype in self._dtypes(dtype).items():
            arrays[column] = np.frombuffer(data, its_dtype, tokens, offset)
            offset += arrays[column].nbytes
        return arrays

    def _dtypes(self, dtype: str) -> dict[str, np.dtype]:
        return {"bin": DTYPES[dtype]} | {name: np.dtype(declared) for name, declared in self.columns.items()}

    def _joined(self, pieces: list[tuple[list[int], Encoded]], count: int) -> Encoded:
        """Runs of rows as one, with a length for each of the chunk's `count` rows."""
        lengths = np.zeros(count, np.int64)
        drops: dict[int, Drop] = {}
        changes: dict[int, tuple[str, ...]] = {}
        cut_from: dict[int, int] = {}
        for rows, encoded in pieces:
            cut_from |= {rows[number]: length for number, length in encoded.cut_from.items()}
            lengths[rows] = encoded.lengths
            drops |= {rows[number]: drop for number, drop in encoded.drops.items()}
            changes |= {rows[number]: names for number, names in encoded.changes.items()}
        runs = [encoded for _, encoded in pieces]
        columns = {
            name: _one_array([_as_declared(name, run, np.dtype(dtype)) for run in runs])
            for name, dtype in self.columns.items()
        }
        has_several = any(run.example_lengths is not None for run in runs)
        example_lengths = _one_array([run.examples()[1] for run in runs]) if has_several else None
        ids = _one_array([run.ids for run in runs])
        return Encoded(ids, lengths, drops, columns, example_lengths, changes, cut_from)

    def _encode(
        self, store: Store, records: list[Record], rows: list[int]
    ) -> tuple[list[tuple[list[int], Encoded]], dict[str, list[int]]]:
        """Runs of rows with their ids, and the errors of the other rows, which may yet be dropped."""
        try:
            encode = self.encoder.load(store, self.fast)
        except NOT_A_RECORD_S_FAULT:
            raise
        except MoleculeError as error:
            return [], {str(error): rows}
        pieces = []
        failures: dict[str, list[int]] = {}
        for numbers, outcome in isolating_failures(encode, [records[row] for row in rows]):
            if isinstance(outcome, Exception):
                failures.setdefault(_explain(outcome), []).append(rows[numbers[0]])
            else:
                pieces.append(([rows[number] for number in numbers], outcome))
        return pieces, failures


class SegmentSource(msgspec.Struct, frozen=True):
    """All that a chunk's segments depend on."""

    encoded: EncodeChunk
    placing: Placing

    def segments(self, store: Store) -> Segments:
        return self.encoded.segments(store, self.placing)


def _one_array(arrays: list[np.ndarray]) -> np.ndarray:
    """Nearly always there is just one, which is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0)])


def _as_declared(name: str, encoded: Encoded, dtype: np.dtype) -> np.ndarray:
    """A column in its declared dtype. Raises for another shape, which would misplace every later token's values."""
    column = encoded.columns[name]
    shape = (len(encoded.ids), *dtype.shape)
    if column.shape != shape:
        raise ValueError(f"The column {name} has the shape {column.shape}, where its ShardFormat needs {shape}")
    return column.astype(dtype.base, copy=False)


def _explain(error: Exception) -> str:
    if isinstance(error, MoleculeError):
        return in_words(error)
    return f"it cannot be encoded ({in_words(error)}). Remove or filter it, or use another tokenizer."
