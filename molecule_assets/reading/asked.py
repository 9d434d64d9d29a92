"""What a chunk keeps of the journal's rows beside their records: which request each answers, and what it cost."""

import math
import struct
from enum import IntEnum

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.core.columns import Value, as_float
from molecule_assets.core.records import Drop
from molecule_assets.reading.chunks import (
    DOCUMENT_ID,
    HASHES_AS_ASKED,
    ID_OF_PROMPT_ROW,
    REWRITTEN_BY,
    Chunk,
    Entry,
    load_lookups,
)
from molecule_assets.reading.fingerprints import ASKED, ASKED_AS_VAL, GOLD_AS_ASKED, MADE_FROM
from molecule_assets.reading.replies import Kind, Reply
from molecule_assets.reading.rows.row_columns import as_value
from molecule_assets.reading.shapes import as_stored
from molecule_assets.reading.shapes.journal import Ask, read_journal_row, usage_in
from molecule_assets.reading.shapes.scores import Score
from molecule_assets.reading.shapes.values import Row, as_row
from molecule_assets.store.objects import Store

JOURNAL = "journal"  # the shape of its rows
ASKED_LOOKUP = "ask.request"  # a REQUEST in hex, on the first record of each row
REQUEST = np.dtype(
    [
        ("request", "<u8"),
        ("about", "<u8"),
        ("sample", "<u4"),
        ("outcome", "u1"),
        ("is_for_a_score", "?"),
        ("input_tokens", "<u4"),
        ("output_tokens", "<u4"),
        ("cost", "<f8"),
        ("score", "<f8"),  # this and the next are NaN where there is none
        ("out_of", "<f8"),
    ]
)
PACKED_REQUEST = struct.Struct("<QQIB?IIddd")


class Outcome(IntEnum):
    REPLIED = 0  # even with an answer that is cut off or empty
    REFUSED = 1  # as too long, or for its content
    FAILED = 2  # for a cause that may pass


def journal_row(request: object, reply: Reply, ask: Ask, cost: float) -> Row:
    is_refused = reply.kind == Kind.REFUSED
    message = reply.message if is_refused else reply.in_words  # a refusal's status, 403, would be taken for a key's
    outcome = {"response": reply.response} if reply.response else {"error": {"message": message}}
    notes = replace(ask, cost=cost, is_refused=is_refused)
    return {"request": request, **outcome, "ask": msgspec.to_builtins(notes)}


def journal_entries(line: int, row: Row, *, selects: bool) -> list[Entry]:
    try:
        stated = as_row(row["ask"], "ask")
        ask = msgspec.convert({**stated, "cost": as_float(as_value(stated.get("cost"))) or 0.0}, Ask)
        records, score = read_journal_row(row, ask)
        request = _packed(ask, row, score)
    except (msgspec.ValidationError, struct.error):
        return [Entry(line, None, Drop("bad_record", "its key ask is not as the command ask writes it"))]
    columns: dict[str, Value] | None = {MADE_FROM: ask.made_from} if ask.made_from else None
    lookups: dict[str, Value] = {DOCUMENT_ID: ask.made_from or ""}
    first = lookups | {ASKED_LOOKUP: request}
    if ask.gold:
        first[GOLD_AS_ASKED] = ask.gold
    if ask.is_val:
        first[ASKED_AS_VAL] = True
    if ask.row:
        first[ID_OF_PROMPT_ROW] = int(ask.row, 16)
    if ask.hashes:
        first[HASHES_AS_ASKED] = " ".join(ask.hashes)
    if ask.rewritten_by:
        first[REWRITTEN_BY] = ask.rewritten_by
    return [
        Entry(line, JOURNAL, as_stored(record, selects), 0, columns, lookups if number else first, ask.teacher)
        for number, record in enumerate(records)
    ]


def _packed(ask: Ask, row: Row, score: Score | None) -> str:
    usage = usage_in(row.get("response"))
    tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
    outcome = Outcome.REFUSED if ask.is_refused else Outcome.FAILED if row.get("error") else Outcome.REPLIED
    names = int(ask.request, 16), int(ask.about, 16), ask.sample
    figures = *tokens, ask.cost, score.value if score else math.nan, (score and score.out_of) or math.nan
    return PACKED_REQUEST.pack(*names, outcome, ask.makes == "score", *figures).hex()


def load_requests(store: Store, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """The chunk's rows that are each a request's first record, and a REQUEST for each."""
    values = load_lookups(store, chunk).values.get(ASKED_LOOKUP, []) if ASKED in chunk.fingerprints else []
    rows = np.array([row for row, value in enumerate(values) if value], np.int64)
    return rows, np.frombuffer(bytes.fromhex("".join(str(value) for value in values if value)), REQUEST)
