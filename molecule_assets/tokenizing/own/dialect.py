"""The form in which a template takes reasoning, tools and calls, found by trying it on small conversations."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from xxhash import xxh3_64_hexdigest

from molecule_assets.core.records import ToolCall, Turn
from molecule_assets.tokenizing.own.controls import END_THINK, THINK
from molecule_assets.tokenizing.own.rendering import Message, Refused, Renderer

# The turns and the tool that a template is tried with.
ARGUMENT = "Argument"
DESCRIPTION = "Purpose."
QUESTION = Turn("user", "Question?")
ANSWER = Turn("assistant", "Answer!")
SYSTEM = Turn("system", "Instructions.")
THOUGHT = Turn("assistant", ANSWER.content, "Thought.")
CALL = Turn("assistant", "", tool_calls=(ToolCall("look_up", json.dumps({"key": ARGUMENT}), "call_1"),))
RESULT = Turn("tool", "Result.", tool_call_id="call_1")
PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "Key."}}, "required": ["key"]}
TOOL = {"name": "look_up", "description": DESCRIPTION, "parameters": PARAMETERS}
TOOLS = json.dumps([{"type": "function", "function": TOOL}])


@dataclass(frozen=True)
class Dialect:
    """What a template has a place for, and in which form it needs it.

    What it has no place for is written into a message's content, as the built-in templates do.
    """

    has_system: bool = False
    has_reasoning_field: bool = False
    has_reasoning_field_for_calls: bool = False
    deletes_reasoning: bool = False  # even from the last turn
    has_definitions: bool = False
    needs_wrapped_tools: bool = False  # as {"type": "function", "function": ...}
    has_calls: bool = False
    has_results: bool = False
    needs_text_arguments: bool = False
    needs_null_content: bool = False  # beside a call
    needs_short_ids: bool = False  # of nine letters and digits

    def messages(self, turns: Sequence[Turn]) -> list[Message]:
        names = {call.id: call.name for turn in turns for call in turn.tool_calls}
        return [self._message(turn, names) for turn in turns]

    def tools(self, definitions: str | None) -> object:
        if not definitions:
            return None
        parsed = json.loads(definitions)
        tools = parsed if isinstance(parsed, list) else [parsed]
        return list(map(_wrapped, tools)) if self.needs_wrapped_tools else tools

    def _message(self, turn: Turn, names: dict[str | None, str]) -> Message:
        """A turn as a message. `names` has each call's function, by the call's id."""
        message: Message = {"role": turn.role, "content": turn.content}
        if turn.role == "tool":
            message["name"] = names.get(turn.tool_call_id, "")
            if turn.tool_call_id:
                message["tool_call_id"] = self._id(turn.tool_call_id)
        if turn.tool_calls and self.has_calls:
            message["tool_calls"] = list(map(self._call, turn.tool_calls))
        elif turn.tool_calls:
            message["content"] = Turn(turn.role, turn.content, None, turn.tool_calls).text
        if turn.reasoning is not None:
            if self.has_reasoning_field or (turn.tool_calls and self.has_reasoning_field_for_calls):
                message["reasoning_content"] = message["thinking"] = turn.reasoning
            else:
                message["content"] = f"{THINK}{turn.reasoning}{END_THINK}{message['content']}"
        if turn.tool_calls and self.needs_null_content and not message["content"]:
            message["content"] = None
        return message

    def _call(self, call: ToolCall) -> Message:
        arguments = call.arguments if self.needs_text_arguments else json.loads(call.arguments)
        written: Message = {"type": "function", "function": {"name": call.name, "arguments": arguments}}
        if call.id:
            written["id"] = self._id(call.id)
        return written

    def _id(self, given: str) -> str:
        is_unfit = self.needs_short_ids and not re.fullmatch("[a-zA-Z0-9]{9}", given)
        return xxh3_64_hexdigest(given.encode())[:9] if is_unfit else given


def find_dialect(render: Renderer) -> Dialect:
    def shows(text: str, dialect: Dialect, *turns: Turn, tools: str | None = None) -> bool:
        """Whether `text` is in the rendering of these turns, with the thinking switch unset or on."""
        for thinking in (None, True):
            with suppress(Refused):
                if text in render(dialect.messages(turns), dialect.tools(tools), thinking=thinking):
                    return True
        return False

    plain = Dialect()
    thought = str(THOUGHT.reasoning)
    has_field = shows(thought, Dialect(has_reasoning_field=True), QUESTION, THOUGHT)
    found = Dialect(
        has_system=any(shows(SYSTEM.content, plain, SYSTEM, QUESTION, *more) for more in ([], [ANSWER])),
        has_reasoning_field=has_field,
        deletes_reasoning=not (has_field or shows(thought, plain, QUESTION, THOUGHT)),
        has_definitions=shows(DESCRIPTION, plain, QUESTION, ANSWER, tools=TOOLS),
        needs_wrapped_tools=not shows(DESCRIPTION, plain, QUESTION, ANSWER, tools=json.dumps([TOOL])),
    )
    tools = TOOLS if found.has_definitions else None
    for null, short, text in product((False, True), repeat=3):
        candidate = replace(
            found, has_calls=True, needs_null_content=null, needs_short_ids=short, needs_text_arguments=text
        )
        if shows(ARGUMENT, candidate, QUESTION, CALL, tools=tools):
            found = candidate
            break
    with_field = replace(found, has_reasoning_field=True)
    planned_call = Turn("assistant", "", thought, CALL.tool_calls)
    return replace(
        found,
        has_results=shows(RESULT.content, found, QUESTION, CALL, RESULT, ANSWER, tools=tools),
        has_reasoning_field_for_calls=shows(thought, with_field, QUESTION, planned_call, tools=tools),
    )


def _wrapped(tool: object) -> object:
    return {"type": "function", "function": tool} if isinstance(tool, dict) and "function" not in tool else tool
