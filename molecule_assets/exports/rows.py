"""A release as Arrow batches: one row for each record or example, with the file and line it came from."""

from collections.abc import Collection, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from molecule_assets.core.records import Conversation, Record, text_of
from molecule_assets.exports.columns import ColumnTypes, column_arrays, column_types
from molecule_assets.exports.messages import MessageColumns
from molecule_assets.exports.pair_text import PairText
from molecule_assets.exports.speech import task_column
from molecule_assets.release.logprobs import ShardLogprobs
from molecule_assets.release.manifest import BIN, MASK, PAIR_PARTS, PART, PREFERENCE, Split
from molecule_assets.release.reader import Release, ReleasedChunk
from molecule_assets.release.shard import IGNORE, Shard
from molecule_assets.release.totals import SPEECH

TOKENS_WITH_LOGPROBS = 1 << 17  # in a batch
TEXT_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string()), ("train", pa.bool_())]))


class ChunkRows(NamedTuple):
    """A shard's rows that come from one chunk."""

    domain: str
    chunk: ReleasedChunk
    entries: np.ndarray  # of the shard's index
    rows: range


def runs_by_chunk(release: Release, kind: str, split: Split) -> Iterator[ChunkRows]:
    """One split of one kind of shard, in every domain, cut into the runs of rows that share a chunk."""
    for domain in release.domains:
        index = release.shard(kind, domain, split).index
        chunks = release.chunks(domain, kind)
        cuts = np.flatnonzero(np.diff(index["chunk"].astype(np.int64), prepend=-1, append=-1))
        for first, last in pairwise(cuts.tolist()):
            yield ChunkRows(domain, chunks[index["chunk"][first]], index[first:last], range(first, last))


def table_names(release: Release) -> list[str]:
    """The bins as ids and as text, and then each kind of example."""
    return ["tokens", "text", *release.contents.example_kinds]


def batches(release: Release, table: str, split: Split) -> Iterator[pa.RecordBatch]:
    """The rows of one of `table_names`, with pairs as ids.

    There is one batch for each chunk, so memory does not grow with the release.
    """
    kind = table if table in release.contents.example_kinds else BIN
    has_labels = MASK in release.contents.shards[kind].columns
    types = column_types(release, kind)
    has_logprobs = table != "text" and release.has_logprobs(kind)
    runs = runs_by_chunk(release, kind, split)
    for domain, chunk, entries, rows in chain.from_iterable(map(_in_short_runs, runs)) if has_logprobs else runs:
        shard = release.shard(kind, domain, split)
        if table == "text":
            columns = _texts(release, chunk, entries)
        elif kind == PREFERENCE:
            columns = _pair_ids(shard, rows)
        else:
            columns = _tokens(shard, rows, has_labels)
        if has_logprobs:
            columns |= _teacher_columns(shard, release.logprobs(kind, domain, split), rows)
        if kind == SPEECH and release.contents.speech:
            columns["task"] = task_column(release.contents.speech.vocabulary, shard, rows)
        yield pa.record_batch(columns | _origins(release, domain, chunk, entries, types, columns))


def message_batches(release: Release, kind: str, split: Split, notes: list[str]) -> Iterator[pa.RecordBatch]:
    """The bins' conversations as messages, or the pairs as messages and ids. A warning may be added to `notes`.

    Conversations come from the bins because an SFT shard may omit or split one.
    """
    types = column_types(release, kind)
    columns = MessageColumns()
    pair_text = PairText(release) if kind == PREFERENCE else None
    for domain, chunk, entries, rows in runs_by_chunk(release, kind, split):
        records = _records_at(release, chunk, entries)
        conversations = [release.as_trained(record) for record in records if isinstance(record, Conversation)]
        if not conversations:
            continue
        conversation_entries = entries[[isinstance(record, Conversation) for record in records]]
        places = [f"{chunk.file}:{line}" for line in conversation_entries["line"].tolist()]
        batch = columns.of(conversations, places, as_pairs=kind == PREFERENCE)
        if pair_text:
            for name, values in _pair_ids(release.shard(kind, domain, split), rows).items():
                batch = batch.append_column(name, values)
            batch = pair_text.added_to(batch)
        for name, values in _origins(release, domain, chunk, conversation_entries, types, batch.schema.names).items():
            batch = batch.append_column(name, values)
        yield batch
    if columns.misread:
        notes.append(
            f"{len(columns.misread):,} {split} {'pairs' if kind == PREFERENCE else 'conversations'} have a number that "
            f"the datasets library may misread or refuse, first at {columns.misread[0]}. The Parquet file is exact: "
            "to read it so, cast the column to Json(decode=False) and use json.loads."
        )


def _records_at(release: Release, chunk: ReleasedChunk, entries: np.ndarray) -> list[Record]:
    """The records that these entries of an index point at."""
    records = release.records(chunk)
    return [records[row] for row in entries["row"].tolist()]


def _origins(
    release: Release, domain: str, chunk: ReleasedChunk, entries: np.ndarray, types: ColumnTypes, taken: Collection[str]
) -> dict[str, pa.Array]:
    """The columns that say where each row came from, and then its record's own."""
    where = {
        "domain": pa.array([domain] * len(entries)),
        "file": pa.array([chunk.file] * len(entries)),
        "line": pa.array(entries["line"].astype(np.int64)),
    }
    return where | column_arrays(release.columns(chunk), entries["row"].tolist(), types, taken)


def _texts(release: Release, chunk: ReleasedChunk, entries: np.ndarray) -> dict[str, pa.Array]:
    """The columns of the `text` table. Only a conversation has messages or tools."""
    records = _records_at(release, chunk, entries)
    messages: list[list[tuple[str, str, bool]] | None] = []
    tools: list[str | None] = []
    for record in records:
        if isinstance(record, Conversation):
            messages.append([(turn.role, turn.text, turn.is_trained_on) for turn in record.turns])
            tools.append(record.tools)
        else:
            messages.append(None)
            tools.append(None)
    return {
        "text": pa.array(map(text_of, records), pa.string()),
        "messages": pa.array(messages, TEXT_MESSAGES),
        "tools": pa.array(tools, pa.string()),
    }


def _tokens(shard: Shard, rows: range, has_labels: bool) -> dict[str, pa.Array]:
    """The ids, labels and per-token columns of these rows of a shard."""
    span, offsets = _span_and_offsets(shard, rows)
    columns = {"input_ids": shard.tokens[span].astype(np.int32)}
    if has_labels:
        columns["labels"] = np.where(shard.mask[span], columns["input_ids"], np.int32(IGNORE))
    columns |= {name: shard.column(name)[span] for name in shard.columns if name != MASK}
    return {name: pa.ListArray.from_arrays(offsets, _by_token(values)) for name, values in columns.items()}


def _in_short_runs(run: ChunkRows) -> Iterator[ChunkRows]:
    """A token with its teacher's distribution takes some hundred bytes, so a whole chunk's would be too many."""
    cuts = np.flatnonzero(np.diff(run.entries["end"] // TOKENS_WITH_LOGPROBS)) + 1
    for first, last in pairwise([0, *cuts.tolist(), len(run.rows)]):
        yield run._replace(entries=run.entries[first:last], rows=run.rows[first:last])


def _teacher_columns(shard: Shard, logprobs: ShardLogprobs, rows: range) -> dict[str, pa.Array]:
    span, offsets = _span_and_offsets(shard, rows)
    stored = logprobs.between(logprobs.rows_of(rows[0])[0], logprobs.rows_of(rows[-1])[1])
    by_token = stored.spread(shard.mask[span]) if MASK in shard.columns else stored
    return {name: pa.ListArray.from_arrays(offsets, _by_token(values)) for name, values in by_token.by_name().items()}


def _span_and_offsets(shard: Shard, rows: range) -> tuple[slice, np.ndarray]:
    """Where these rows' tokens lie in a shard, and the offsets at which Arrow cuts that span into rows."""
    span = slice(shard.span(rows[0]).start, shard.span(rows[-1]).stop)
    ends = shard.index["end"][rows.start : rows.stop].astype(np.int64) - span.start
    return span, np.concatenate([[0], ends]).astype(np.int32)


def _by_token(values: np.ndarray) -> pa.Array:
    """One item for each token, which is a list where the column has more axes."""
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _pair_ids(shard: Shard, rows: range) -> dict[str, pa.Array]:
    spans = [shard.span(row) for row in rows]
    parts = shard.column(PART)
    return {
        name: pa.array([shard.tokens[span][parts[span] == part] for span in spans], pa.list_(pa.int32()))
        for part, name in enumerate(PAIR_PARTS)
    }
