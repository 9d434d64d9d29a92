"""Give a template the turns that it has no place for in a form that it takes. Each change is named, to be counted."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from molecule_assets.core.records import Conversation, Turn
from molecule_assets.tokenizing.own.dialect import Dialect
from molecule_assets.tokenizing.templates import turns_with_tools

TOOLS_AS_TEXT, SYSTEM_IN_QUESTION = "tools_as_text", "system_in_question"


def adapted(conversation: Conversation, dialect: Dialect) -> tuple[Conversation, tuple[str, ...]]:
    turns: Sequence[Turn] = conversation.turns
    has_calls = any(turn.tool_calls or turn.role == "tool" for turn in turns)
    if not (has_calls or conversation.tools):
        return conversation, ()
    tools = conversation.tools if dialect.has_definitions else None
    if tools != conversation.tools:
        turns = turns_with_tools(conversation)
    turns = _with_ids(turns) if dialect.has_results else _results_as_questions(turns)
    is_native = tools == conversation.tools and (not has_calls or (dialect.has_calls and dialect.has_results))
    return Conversation(tuple(turns), tools), () if is_native else (TOOLS_AS_TEXT,)


def with_system_in_question(conversation: Conversation) -> Conversation | None:
    """Each system prompt at the head of the question that follows it, or None if there is no such prompt."""
    turns: list[Turn] = []
    for turn in conversation.turns:
        if turns and turns[-1].role == "system" and turn.role in ("system", "user"):
            turn = replace(turn, content="\n\n".join(filter(None, [turns.pop().content, turn.content])))
        turns.append(turn)
    return Conversation(tuple(turns), conversation.tools) if len(turns) < len(conversation.turns) else None


def _results_as_questions(turns: Sequence[Turn]) -> list[Turn]:
    changed: list[Turn] = []
    for before, turn in zip([None, *turns], turns, strict=False):
        text = f"<tool_response>\n{turn.content}\n</tool_response>" if turn.role == "tool" else turn.content
        if before and before.role == "tool" and turn.role in ("tool", "user"):
            changed[-1] = Turn("user", f"{changed[-1].content}\n{text}")
        else:
            changed.append(Turn("user", text) if turn.role == "tool" else turn)
    return changed


def _with_ids(turns: Sequence[Turn]) -> list[Turn]:
    """A server gives every call an id, and some templates need one. A result without one answers the next call."""
    changed, waiting = [], list[str | None]()
    for number, turn in enumerate(turns):
        if turn.tool_calls:
            ids = (f"call_{xxh3_64_hexdigest(f'{number} {n} {turn.text}'.encode())}" for n in count())
            calls = [replace(call, id=call.id or made) for call, made in zip(turn.tool_calls, ids, strict=False)]
            turn, waiting = replace(turn, tool_calls=tuple(calls)), [call.id for call in calls]
        elif turn.role == "tool" and waiting:
            answered = turn.tool_call_id if turn.tool_call_id in waiting else waiting[0]
            waiting.remove(answered)
            turn = replace(turn, tool_call_id=turn.tool_call_id or answered)
        changed.append(turn)
    return changed
