"""Apply a function to each text of a record that a model may be trained on."""

import json
from collections.abc import Callable

from msgspec.structs import replace

from molecule_assets.core.records import Conversation, Turn
from molecule_assets.reading.chunks import Entry

ChangeText = Callable[[str, str], str]  # of a text and its role


def with_texts_changed(entry: Entry, change: ChangeText) -> Entry:
    """The entry with `change` applied to each text. Of tool calls and definitions, only the JSON's strings change."""
    record = entry.record
    if isinstance(record, str):
        return entry._replace(record=change(record, "document"))
    if not isinstance(record, Conversation):
        return entry
    turns = tuple(_turn(turn, change) for turn in record.turns)
    rejected = tuple(_turn(turn, change) for turn in record.rejected)
    tools = record.tools and _json_changed(record.tools, "system", change)
    return entry._replace(record=replace(record, turns=turns, rejected=rejected, tools=tools))


def _turn(turn: Turn, change: ChangeText) -> Turn:
    return replace(
        turn,
        content=turn.content and change(turn.content, turn.role),
        reasoning=turn.reasoning and change(turn.reasoning, turn.role),
        tool_calls=tuple(
            replace(call, arguments=_json_changed(call.arguments, turn.role, change)) for call in turn.tool_calls
        ),
    )


def _json_changed(text: str, role: str, change: ChangeText) -> str:
    def is_signature(key: str, item: object) -> bool:
        """A tool's names and types must go on matching its calls. An object under such a key is a parameter."""
        return role == "system" and key in ("name", "type", "required") and not isinstance(item, dict)

    def changed(value: object) -> object:
        if isinstance(value, dict):
            return {key: item if is_signature(key, item) else changed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value, role) if isinstance(value, str) and value else value

    try:
        before = json.loads(text)
    except ValueError:
        return change(text, role)
    after = changed(before)
    return text if after == before else json.dumps(after, ensure_ascii=False)
