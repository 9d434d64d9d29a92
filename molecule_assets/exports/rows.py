"""A release as Arrow batches: one row for each record or example, with the file and line it came from."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from molecule_assets.exports.columns import column_arrays, column_types
from molecule_assets.records import Conversation, Turn, text_of
from molecule_assets.release.manifest import BIN, MASK, PAIR_PARTS, PART, PREFERENCE, Split
from molecule_assets.release.reader import Release, ReleasedChunk
from molecule_assets.release.shard import IGNORE, Shard
from molecule_assets.tokenizing.templates import turns_with_tools

MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string()), ("train", pa.bool_())]))
PLAIN_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))


def table_names(release: Release) -> list[str]:
    """The bins as ids and as text, and then each kind of example."""
    return ["tokens", "text", *release.contents.example_kinds]


def batches(release: Release, table: str, split: Split, *, pairs_as_ids: bool = False) -> Iterator[pa.RecordBatch]:
    """One batch for each chunk, so memory does not grow with the release."""
    kind = table if table in release.contents.example_kinds else BIN
    has_labels = MASK in release.contents.shards[kind].columns
    types = column_types(release, kind)
    for domain in release.domains:
        shard = release.shard(kind, domain, split)
        chunks = release.chunks(domain, kind)
        cuts = np.flatnonzero(np.diff(shard.index["chunk"].astype(np.int64), prepend=-1, append=-1))
        for first, last in pairwise(cuts.tolist()):
            index = shard.index[first:last]
            chunk = chunks[index["chunk"][0]]
            where = {
                "domain": [domain] * len(index),
                "file": [chunk.file] * len(index),
                "line": index["line"].astype(np.int64),
            }
            if table == "text":
                columns = _texts(release, chunk, index)
            elif kind == PREFERENCE:
                columns = _pair_ids(shard, first, last) if pairs_as_ids else _pair_messages(release, chunk, index)
            else:
                columns = _tokens(shard, first, last, has_labels)
            yield pa.record_batch(columns | where | column_arrays(release.columns(chunk), index["row"].tolist(), types))


def _texts(release: Release, chunk: ReleasedChunk, index: np.ndarray) -> dict[str, pa.Array]:
    records = list(map(release.records(chunk).__getitem__, index["row"].tolist()))
    talks = [record if isinstance(record, Conversation) else None for record in records]
    messages = [
        talk and [(turn.role, turn.text, turn.train and turn.role == "assistant") for turn in talk.turns]
        for talk in talks
    ]
    return {
        "text": pa.array(map(text_of, records), pa.string()),
        "messages": pa.array(messages, MESSAGES),
        "tools": pa.array([talk and talk.tools for talk in talks], pa.string()),
    }


def _tokens(shard: Shard, first: int, last: int, has_labels: bool) -> dict[str, pa.Array]:
    span = slice(shard.span(first).start, shard.span(last - 1).stop)
    offsets = np.concatenate([[0], shard.index["end"][first:last].astype(np.int64) - span.start]).astype(np.int32)
    columns = {"input_ids": shard.tokens[span].astype(np.int32)}
    if has_labels:
        columns["labels"] = np.where(shard.mask[span], columns["input_ids"], np.int32(IGNORE))
    return {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}


def _pair_messages(release: Release, chunk: ReleasedChunk, index: np.ndarray) -> dict[str, pa.Array]:
    """As TRL's DPOTrainer takes them."""
    records = map(release.records(chunk).__getitem__, index["row"].tolist())
    pairs = [record for record in records if isinstance(record, Conversation)]
    sides: dict[str, list[Sequence[Turn]]] = {
        "prompt": [turns_with_tools(Conversation(pair.turns[: pair.answer_start], pair.tools)) for pair in pairs],
        "chosen": [pair.turns[pair.answer_start :] for pair in pairs],
        "rejected": [pair.rejected for pair in pairs],
    }
    return {
        name: pa.array([[(turn.role, turn.text) for turn in turns] for turns in side], PLAIN_MESSAGES)
        for name, side in sides.items()
    }


def _pair_ids(shard: Shard, first: int, last: int) -> dict[str, pa.Array]:
    spans, parts = list(map(shard.span, range(first, last))), shard.column(PART)
    return {
        name: pa.array([shard.tokens[span][parts[span] == part] for span in spans], pa.list_(pa.int32()))
        for part, name in enumerate(PAIR_PARTS)
    }
