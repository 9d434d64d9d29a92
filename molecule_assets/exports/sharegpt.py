"""A conversation or a pair in LLaMA-Factory's `sharegpt` format, or the reason why it has no place there.

Its loader skips a row whose turns do not alternate, and trains on every answer in a row. Its `openai` format is no
help: it adds to the system prompt, and loses the text beside a tool call.
"""

import json
from collections.abc import Sequence
from itertools import groupby, pairwise

import msgspec

from molecule_assets.core.records import Conversation, Drop, Turn

CALLS_START, CALLS_END = "<tool_call>", "</tool_call>"
BETWEEN_RESULTS = "\n</tool_response>\n<tool_response>\n"  # what Qwen's templates put there
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}

ROLE_ORDER = Drop("role_order", "its turns are not a question or a tool result and then an answer, over and over")
UNTRAINED_TURN = Drop("untrained_turn", "an answer is marked as not to be trained on")
SEVERAL_TURNS = Drop("several_turns", "the chosen or the rejected side is not one answer")
TOOLS_NOT_A_LIST = Drop("bad_tools", "the tools are not a list of definitions")
CALL_MARKER = Drop("reserved_text", f"the text beside a call has {CALLS_START}, which would be read as the call")
TURN_NUMBER = Drop("reserved_text", "a question has {{idx}}, which would be replaced by the turn's number")
CONTROL_TOKEN = Drop("reserved_text", "a message spells a control token, and would be read as that token")
CHANGES = {
    "call_ids": "the ids of the tool calls are left out",
    "joined_results": "tool results in a row are joined into one turn, as Qwen's templates lay them out",
    "empty_system": "the system prompt is empty, so the template's default takes its place",
}


class ShareGptMessage(msgspec.Struct, frozen=True):
    speaker: str = msgspec.field(name="from")
    value: str


class SharegptRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """`system` and `tools` are always there, since the loader takes a file's columns from its first rows."""

    conversations: list[ShareGptMessage]
    system: str
    tools: str
    chosen: ShareGptMessage | None = None
    rejected: ShareGptMessage | None = None


def conversation_row(talk: Conversation) -> SharegptRow | Drop:
    if any(turn.role == "assistant" and not turn.train for turn in talk.turns):
        return UNTRAINED_TURN
    return _row(talk)


def pair_row(pair: Conversation) -> SharegptRow | Drop:
    """Only the two answers are trained on, so the prompt may hold untrained ones."""
    if len(pair.turns) - pair.answer_start != 1 or len(pair.rejected) != 1:
        return SEVERAL_TURNS
    if isinstance(good := _row(pair), Drop):
        return good
    if isinstance(bad := _row(pair.as_rejected()), Drop):
        return bad
    return SharegptRow(good.conversations[:-1], good.system, good.tools, good.conversations[-1], bad.conversations[-1])


def changes_to(turns: Sequence[Turn]) -> list[str]:
    """The keys of `CHANGES` that apply to a row of these turns."""
    changes = []
    if any(turn.tool_call_id or any(call.id for call in turn.tool_calls) for turn in turns):
        changes.append("call_ids")
    if any(one.role == other.role == "tool" for one, other in pairwise(turns)):
        changes.append("joined_results")
    if turns[0].role == "system" and not turns[0].content:
        changes.append("empty_system")
    return changes


def _row(talk: Conversation) -> SharegptRow | Drop:
    system, turns = (talk.turns[0].content, talk.turns[1:]) if talk.turns[0].role == "system" else ("", talk.turns)
    if any(turn.role == "user" and "{{idx}}" in turn.content for turn in turns):
        return TURN_NUMBER
    if any(turn.tool_calls and CALLS_START in _words(turn) for turn in turns):
        return CALL_MARKER
    tools = json.loads(talk.tools or "[]")
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        return TOOLS_NOT_A_LIST
    messages = []
    for role, run in groupby(turns, lambda turn: turn.role):
        if role == "tool":
            messages.append(ShareGptMessage(SPEAKERS[role], BETWEEN_RESULTS.join(turn.content for turn in run)))
        else:
            messages += map(_message, run)
    asks = all(message.speaker in ("human", "observation") for message in messages[::2])
    answers = all(message.speaker in ("gpt", "function_call") for message in messages[1::2])
    if not (messages and len(messages) % 2 == 0 and asks and answers):
        return ROLE_ORDER
    return SharegptRow(messages, system, talk.tools or "")


def _message(turn: Turn) -> ShareGptMessage:
    if not turn.tool_calls:
        return ShareGptMessage(SPEAKERS[turn.role], _words(turn))
    calls = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in turn.tool_calls]
    # The loader looks for its tags before it parses the JSON, so an argument must not seem to hold one.
    text = json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False).replace("<", "\\u003c")
    words = _words(turn) + ("\n" if turn.content else "")
    return ShareGptMessage("function_call", f"{words}{CALLS_START}{text}{CALLS_END}" if words else text)


def _words(turn: Turn) -> str:
    """Reasoning is recognised, by most of its templates, only with exactly these newlines around it."""
    if turn.reasoning is None:
        return turn.content
    return "<think>\n" + turn.reasoning.strip("\n") + "\n</think>\n\n" + turn.content
