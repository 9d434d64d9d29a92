"""The prompts that have no good answer, as requests that a teacher can be given again."""

import json
from collections.abc import Collection, Iterator, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import NO_RATE
from molecule_assets.cleaning.deciding.lookup import rows_by_chunk
from molecule_assets.cleaning.deciding.verdicts import Verdict
from molecule_assets.core.records import Conversation, Record, Turn
from molecule_assets.core.redaction import without_keys
from molecule_assets.distilling.gold import load_borrowed
from molecule_assets.engine.exchange import Table
from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.reading.chunks import load_records
from molecule_assets.release.unanswered import UNANSWERED_INDEX
from molecule_assets.store.objects import Store


def as_requests(
    store: Store,
    chunks: list[AnnotatedChunk],
    records: np.ndarray,
    borrowed: Mapping[str, StoredSlice],
    hiding_gold: Collection[int],
) -> Iterator[bytes]:
    """JSON lines for these records, a chunk's at a time. `records` are their numbers, in order."""
    starts = np.cumsum([0, *(annotated.chunk.rows for annotated in chunks)])
    for number, _, rows in rows_by_chunk(records, starts):
        annotated = chunks[number]
        loaded = load_records(store, annotated.chunk.records)
        table = annotated.table(store)
        golds = load_borrowed(store, borrowed.get(annotated.chunk.key, StoredSlice()))
        shown = {row: gold for row, gold in golds.items() if starts[number] + row not in hiding_gold}
        yield msgspec.json.Encoder().encode_lines(
            _as_request(loaded[row], annotated.chunk.file_of(row), table[row], shown.get(row)) for row in rows.tolist()
        )


def index_of(records: Table, *, is_checked: bool) -> np.ndarray:
    """The rows of the index for these records' prompts."""
    index = np.empty(len(records["prompt"]), UNANSWERED_INDEX)
    index["id"] = records["prompt"]
    index["is_val"] = records["side"] == Verdict.VAL
    index["samples"], index["pass_rate"] = -1, np.nan
    if is_checked:
        has_a_rate = records["passed"] != NO_RATE
        index["samples"] = records["samples"]
        index["pass_rate"][has_a_rate] = records["passed"][has_a_rate] / records["samples"][has_a_rate]
    return index


def _as_request(record: Record, file: str, place: np.void, borrowed_gold: str | None) -> dict[str, object]:
    """A prompt as a row, which can be read again once an answer is added as `response` or as one more message."""
    assert isinstance(record, Conversation)
    record = replace(record, gold=record.gold or borrowed_gold)
    record = record.with_texts(without_keys)  # the list is published, and is meant to be sent to a teacher
    extras = {"tools": record.tools and json.loads(record.tools), "gold": record.gold}
    messages = list(map(as_message, record.turns[: record.prompt_length]))
    row = {
        "id": f"{place['prompt']:016x}",
        "messages": messages,
        **{key: value for key, value in extras.items() if value},
    }
    return row | {"file": file, "line": int(place["line"])}


def as_message(turn: Turn) -> dict[str, object]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in turn.tool_calls
    ]
    extras = {"reasoning_content": turn.reasoning, "tool_calls": calls, "tool_call_id": turn.tool_call_id}
    return {"role": turn.role, "content": turn.content, **{key: value for key, value in extras.items() if value}}
