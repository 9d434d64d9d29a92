"""Shapes that list their turns: OpenAI messages, ShareGPT, XTuner and Firefly."""

import json
from collections.abc import Iterable

from molecule_assets.records import Conversation, Role, ToolCall, Turn
from molecule_assets.sources.shapes.values import (
    Row,
    Unusable,
    answer_turn,
    as_list,
    as_row,
    as_text,
    clean_key,
    first_filled,
    from_json_text,
    is_blank,
    reasoning_of,
    to_json_text,
)

ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "ipython"), "tool"),
}
TEXT_PARTS = {"text", "input_text", "output_text"}
REASONING_PARTS = {"reasoning", "thinking"}
MEDIA_KEYS = ("images", "image", "videos", "video", "audios")


def read_messages(row: Row) -> Conversation:
    return _listed(row, "messages")


def read_sharegpt(row: Row) -> Conversation:
    return _listed(row, "conversations")


def read_rounds(row: Row) -> Conversation:
    return _listed(row, "conversation")


def _listed(row: Row, key: str) -> Conversation:
    if media := first_filled(row, MEDIA_KEYS):
        raise Unusable("non_text", f"the conversation is about its {media}, and only text is read")
    turns = turns_of(row[key], key)
    if (
        turns
        and turns[-1].role == "user"
        and (answer := first_filled(row, ("response", "completion", "generation", "output", "answer")))
    ):
        turns += side_turns(row[answer], "assistant", answer, reasoning_of(row))
    return conversation(row, turns)


def conversation(row: Row, turns: Iterable[Turn], *, answered: bool = True) -> Conversation:
    """Turns, with the system prompt and tools that stand beside them in `row`."""
    turns = tuple(turns)
    if (key := first_filled(row, ("system", "system_prompt"))) and turns:
        system = side_turns(row[key], "system", key)[0]
        turns = turns if turns[0] == system else (system, *turns)
    if answered:
        answers = [turn for turn in turns if turn.role == "assistant"]
        if all(is_blank(turn.text) for turn in turns):
            raise Unusable("empty", "has no text")
        if not answers or (is_blank(answers[-1].content) and not answers[-1].tool_calls):
            raise Unusable("no_answer", "the answer is missing or empty")
    tools = from_json_text(row.get("tools") or row.get("functions"))
    return Conversation(turns, to_json_text(tools) if tools else None)


def side_turns(value: object, role: Role, what: str, reasoning: str | None = None) -> list[Turn]:
    """One side of a pair: a text, a list of content parts, or a list of messages."""
    if isinstance(value, list):
        is_parts = all(isinstance(item, dict) and "type" in item and "role" not in item for item in value)
        return message_turns({"role": role, "content": value}) if is_parts else turns_of(value, what)
    if isinstance(value, dict) and "content" in value:
        return message_turns({"role": role} | value)
    text = as_text(value, what)
    return [answer_turn(text, reasoning) if role == "assistant" else Turn(role, text)]


def turns_of(messages: object, what: str) -> list[Turn]:
    return [
        turn for message in as_list(messages, what) for turn in message_turns(as_row(message, f"an item of {what}"))
    ]


def message_turns(message: Row) -> list[Turn]:
    speaker = message.get("role") or message.get("from")
    if speaker is None:
        return _round_turns(message)
    speaker = clean_key(as_text(speaker, "role"))
    if (role := ROLES.get(speaker)) is None:
        raise Unusable("bad_record", f'"{speaker[:40]}" is not a known role. Use system, user, assistant or tool')
    body = message.get("content")
    body = message.get("value", message.get("text")) if body is None else body
    calls: list[ToolCall] = []
    results: list[Turn] = []
    reasoning = None
    if speaker == "function_call":
        parsed = from_json_text(body)
        calls = [_tool_call(call) for call in (parsed if isinstance(parsed, list) else [parsed])]
        content = ""
    elif isinstance(body, list) and (role != "tool" or all(isinstance(part, dict) and "type" in part for part in body)):
        content, reasoning, calls, results = _parts(body)
    elif role == "tool" and isinstance(body, dict | list):
        content = to_json_text(body)
    else:
        content = as_text(body, "content")

    if role != "assistant":
        call_id = as_text(message.get("tool_call_id"), "tool_call_id") or None
        return results if results and not content else [*results, Turn(role, content, tool_call_id=call_id)]
    if message.get("tool_calls"):
        calls += map(_tool_call, as_list(message["tool_calls"], "tool_calls"))
    if message.get("function_call"):
        calls.append(_tool_call(message["function_call"]))
    train = all(message.get(flag) not in (0, "0") for flag in ("weight", "loss_weight", "loss", "train"))
    return [answer_turn(content, reasoning or reasoning_of(message), tuple(calls), train)]


def _round_turns(round_: Row) -> list[Turn]:
    """XTuner and Firefly put a question and its answer in one item."""
    for asked, answered in (("input", "output"), ("human", "assistant"), ("user", "assistant")):
        if round_.get(asked) is not None or (
            asked in round_ and round_.get(answered) is not None and "human" not in round_
        ):
            opening: list[tuple[Role, str]] = [("system", "system"), ("user", asked)]
            turns = [Turn(role, text) for role, key in opening if (text := as_text(round_.get(key), key))]
            return [*turns, answer_turn(as_text(round_.get(answered), answered), reasoning_of(round_))]
    raise Unusable("bad_record", f"a turn has no role (found keys {', '.join(list(round_)[:8])})")


def _parts(parts: list[object]) -> tuple[str, str | None, list[ToolCall], list[Turn]]:
    """Content given as parts: its text, its reasoning, its tool calls, and the tools' results."""
    texts, thoughts, calls, results = [], [], [], []
    for item in parts:
        part = {"type": "text", "text": item} if isinstance(item, str) else as_row(item, "a content part")
        kind = as_text(part.get("type") or "text", "type")
        body = part.get(first_filled(part, ("text", "value", "thinking", "reasoning", "content")) or "text")
        if kind in TEXT_PARTS:
            texts.append(as_text(body, "a text part"))
        elif kind in REASONING_PARTS:
            thoughts.append(as_text(body, "a reasoning part"))
        elif kind in ("tool_use", "tool_call"):
            calls.append(_tool_call(from_json_text(body) if body else part))
        elif kind == "tool_result":
            results += message_turns({"role": "tool", "content": body, "tool_call_id": part.get("tool_use_id")})
        elif kind != "redacted_thinking":  # which is ciphertext
            raise Unusable("non_text", f"has a part of type {kind[:40]}, and only text is read")
    return "".join(texts), "".join(thoughts) or None, calls, results


def _tool_call(value: object) -> ToolCall:
    call = as_row(from_json_text(value), "a tool call")
    function = as_row(call["function"], "a tool call's function") if call.get("function") else call
    if not (name := as_text(function.get("name"), "a tool's name")):
        raise Unusable("bad_record", "a tool call has no name")
    arguments = function.get(first_filled(function, ("arguments", "input", "parameters")) or "arguments")
    return ToolCall(
        name, to_json_text(arguments) if arguments else json.dumps({}), as_text(call.get("id"), "id") or None
    )
