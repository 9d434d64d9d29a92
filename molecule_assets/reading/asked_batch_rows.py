"""The rows of a batch that `ask --write-batch` wrote, which are known by their ids wherever they are put."""

import json
import re
from typing import Any

import msgspec

from molecule_assets.core.records import WRITTEN_REQUEST, Drop
from molecule_assets.reading.asked import journal_row
from molecule_assets.reading.chunks import Entry
from molecule_assets.reading.replies import read_reply
from molecule_assets.reading.shapes.journal import Ask, usage_in
from molecule_assets.reading.shapes.values import Row
from molecule_assets.recipe.asking import Price

BATCH_RESULT = "result of ask's batch"  # the shape of such a row
RESULT_LOOKUP = "ask.result"  # the row as JSON, until it is joined
CUSTOM_ID = re.compile(r"ask-[0-9a-f]{16}-\d+")
A_REQUEST = Drop(WRITTEN_REQUEST, "it is a request that ask wrote. Its result is a record of its own")


class KeptRequest(msgspec.Struct, frozen=True):
    """What the project keeps of a request until its result comes. Fields may only be added."""

    custom_id: str
    body: msgspec.Raw
    ask: Ask
    price: Price | None


def custom_id_of(ask: Ask) -> str:
    return f"ask-{ask.request}-{ask.sample}"


def is_asked_batch_row(row: object) -> bool:
    return type(row) is dict and type(row.get("custom_id")) is str and bool(CUSTOM_ID.fullmatch(row["custom_id"]))


def unjoined_entry(line: int, row: Row) -> Entry:
    if "body" in row:
        return Entry(line, "request of ask's batch", A_REQUEST)
    return Entry(line, BATCH_RESULT, A_REQUEST, lookups={RESULT_LOOKUP: json.dumps(row, default=str)})


def as_journal_row(kept: KeptRequest, result: dict[str, Any]) -> Row:
    """A result means what the same reply would, had it come from the server."""
    envelope = result["response"] if isinstance(result.get("response"), dict) else {}
    status, body = envelope.get("status_code", 200), envelope.get("body")
    if result.get("error"):
        status, body = 400, {"error": result["error"]}
    reply = read_reply(status if type(status) is int else 500, json.dumps(body).encode())
    usage = usage_in(reply.response)
    cost = kept.price.of(usage.prompt_tokens, usage.completion_tokens) if kept.price and usage else 0.0
    return journal_row(msgspec.json.decode(kept.body), reply, kept.ask, cost)
