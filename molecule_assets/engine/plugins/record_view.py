"""A record as the user's functions see it."""

from collections.abc import Mapping
from typing import Any

from molecule_assets.core.columns import Value
from molecule_assets.core.records import Conversation, Document


class RecordView(dict[str, Any]):
    """`text`, `messages`, `prompt`, `answer`, `reasoning`, `gold` and `columns`, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a record has no {name}. It has: {', '.join(self)}")
        return self[name]


def view_of(record: Document | Conversation, columns: Mapping[str, Value]) -> RecordView:
    """A document has no messages, and None for the parts of a conversation."""
    if isinstance(record, str):
        empty = dict.fromkeys(("prompt", "answer", "reasoning", "gold"))
        return RecordView(text=record, messages=[], **empty, columns=dict(columns))
    return RecordView(
        text=record.text,
        messages=[RecordView(role=turn.role, content=turn.content, reasoning=turn.reasoning) for turn in record.turns],
        prompt=record.turns[record.prompt_length - 1].content,
        answer=record.last_answer.content,
        reasoning=record.last_answer.reasoning,
        gold=record.gold,
        columns=dict(columns),
    )
