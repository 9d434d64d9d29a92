"""Conversations and pairs as the messages that `apply_chat_template` and TRL take.

Each message is one JSON value. An Arrow struct would give every message the keys of all the others, as nulls, and
every call the arguments of all the others, and a template would write those out.
"""

import json
import math
from collections.abc import Sequence
from decimal import Decimal

import msgspec
import pyarrow as pa

from molecule_assets.core.records import Conversation, ToolCall, Turn

# Arrow's canonical JSON type, which `datasets` loads as its Json feature. Named so, it needs no recent pyarrow.
JSON_TYPE = {"ARROW:extension:name": "arrow.json", "ARROW:extension:metadata": ""}
MESSAGES = pa.list_(pa.field("item", pa.string(), metadata=JSON_TYPE))
MOST_DECIMALS = 15  # `datasets` ignores any further digits
WHOLE_NUMBERS = range(-(1 << 63), 1 << 64)  # `datasets` raises on any other
EXPONENTS = sorted(range(-20, 21), key=abs)


class MessageColumns:
    """The columns of the `messages` and `preference` tables. It counts the rows that `datasets` will misread."""

    def __init__(self) -> None:
        self.misread: list[str] = []  # each such row's file and line
        self._is_exact = True

    def of(self, conversations: Sequence[Conversation], places: Sequence[str], *, as_pairs: bool) -> pa.RecordBatch:
        """One row for each conversation. `places` has their files and lines, for `misread`."""
        rows = []
        for conversation, place in zip(conversations, places, strict=True):
            self._is_exact = True
            rows.append(self._row(conversation, as_pairs))
            if not self._is_exact:
                self.misread.append(place)
        names = ("prompt", "chosen", "rejected") if as_pairs else ("messages",)
        fields = [*(pa.field(name, MESSAGES) for name in names), pa.field("tools", pa.string(), metadata=JSON_TYPE)]
        return pa.RecordBatch.from_pylist(rows, pa.schema(fields))

    def prompt_of(self, prompt: Conversation) -> dict[str, list[bytes] | bytes | None]:
        """The `prompt` and `tools` of a conversation that has no answer."""
        return {"prompt": self._encoded(prompt.turns), "tools": self._tools(prompt)}

    def _tools(self, conversation: Conversation) -> bytes | None:
        return msgspec.json.encode(self._parsed(conversation.tools)) if conversation.tools else None

    def _row(self, conversation: Conversation, as_pair: bool) -> dict[str, list[bytes] | bytes | None]:
        tools = self._tools(conversation)
        if not as_pair:
            flagged = [self._message(turn) | {"train": turn.is_trained_on} for turn in conversation.turns]
            return {"messages": list(map(msgspec.json.encode, flagged)), "tools": tools}
        start = conversation.answer_start
        return {
            "prompt": self._encoded(conversation.turns[:start]),
            "chosen": self._encoded(conversation.turns[start:]),
            "rejected": self._encoded(conversation.rejected),
            "tools": tools,
        }

    def _encoded(self, turns: Sequence[Turn]) -> list[bytes]:
        return [msgspec.json.encode(self._message(turn)) for turn in turns]

    def _message(self, turn: Turn) -> dict[str, object]:
        """A turn as a message. Templates ask whether a key is there, so one with no value is left out."""
        message = {
            "role": turn.role,
            "content": turn.content,
            "reasoning_content": turn.reasoning,
            "tool_calls": list(map(self._call, turn.tool_calls)) or None,
            "tool_call_id": turn.tool_call_id,
        }
        return {key: value for key, value in message.items() if value is not None}

    def _call(self, call: ToolCall) -> dict[str, object]:
        function = {"name": call.name, "arguments": self._parsed(call.arguments)}
        return {**({"id": call.id} if call.id else {}), "type": "function", "function": function}

    def _parsed(self, text: str) -> object:
        """Parsed JSON, with floats spelled for `datasets`. A number that it will misread clears `_is_exact`."""
        return json.loads(text, parse_float=self._fraction, parse_int=self._whole_number, parse_constant=self._fraction)

    def _whole_number(self, text: str) -> int:
        self._is_exact &= int(text) in WHOLE_NUMBERS
        return int(text)

    def _fraction(self, text: str) -> msgspec.Raw:
        spelling = _exact_spelling(float(text))
        self._is_exact &= spelling is not None
        return msgspec.Raw((spelling or text).encode())


def _exact_spelling(number: float) -> str | None:
    """A spelling that every JSON parser reads as `number`, and so does that of `datasets`, if there is one.

    That parser multiplies the decimals by a power of 0.1. So it reads 0.7 as 0.7000000000000001, which a model would
    then be trained to write. With more zeros at the end, or the point moved, the product rounds to the right value.
    """
    if not math.isfinite(number):
        return None
    for exponent in EXPONENTS:
        whole, _, decimals = f"{Decimal(repr(number)).scaleb(-exponent):f}".partition(".")
        if int(whole) not in WHOLE_NUMBERS:
            continue
        for count in range(max(1, len(decimals)), MOST_DECIMALS + 1):
            padded = decimals.ljust(count, "0")
            as_read = (abs(int(whole)) + int(padded) * float(f"1e-{count}")) * 10.0**exponent
            if as_read == abs(number):
                return f"{whole}.{padded}" + (f"e{exponent}" if exponent else "")
    return None
