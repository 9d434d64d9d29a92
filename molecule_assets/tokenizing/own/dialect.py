"""The form in which a template takes reasoning, tools and calls, found by trying it on small conversations."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from xxhash import xxh3_64_hexdigest

from molecule_assets.records import Conversation, ToolCall, Turn
from molecule_assets.tokenizing.own.controls import END_THINK, THINK, Controls
from molecule_assets.tokenizing.own.rendering import Message, Refused, Renderer

QUESTION, ANSWER = Turn("user", "Question?"), Turn("assistant", "Answer!")
SYSTEM = Turn("system", "Instructions.")
THOUGHT = Turn("assistant", ANSWER.content, "Thought.")
CALL = Turn("assistant", "", tool_calls=(ToolCall("look_up", '{"key": "Argument"}', "call_1"),))
RESULT = Turn("tool", "Result.", tool_call_id="call_1")
PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "Key."}}, "required": ["key"]}
TOOL = {"name": "look_up", "description": "Purpose.", "parameters": PARAMETERS}
TOOLS = json.dumps([{"type": "function", "function": TOOL}])


@dataclass(frozen=True)
class Dialect:
    """Where a template has no place for something, it is written into the content, as the built-in templates do."""

    has_system: bool = False
    has_reasoning_field: bool = False
    deletes_reasoning: bool = False  # even from the last turn
    has_definitions: bool = False
    needs_wrapped_tools: bool = False  # as {"type": "function", "function": ...}
    has_calls: bool = False
    has_results: bool = False
    needs_text_arguments: bool = False
    needs_null_content: bool = False  # beside a call
    needs_short_ids: bool = False  # of nine letters and digits

    def message(self, turn: Turn, controls: Controls, names: dict[str | None, str]) -> Message:
        """`names` has each call's function, by its id."""
        content = controls.hide(turn.content)
        message: Message = {"role": turn.role, "content": content}
        if turn.role == "tool":
            message["name"] = controls.hide(names.get(turn.tool_call_id, ""))
            if turn.tool_call_id:
                message["tool_call_id"] = self._id(turn.tool_call_id, controls)
        if turn.tool_calls and self.has_calls:
            message["tool_calls"] = [self._call(call, controls) for call in turn.tool_calls]
        elif turn.tool_calls:
            message["content"] = controls.hide(Turn(turn.role, turn.content, None, turn.tool_calls).text)
        if turn.reasoning is not None and self.has_reasoning_field:
            message["reasoning_content"] = message["thinking"] = controls.hide(turn.reasoning)
        elif turn.reasoning is not None:
            message["content"] = f"{THINK}{controls.hide(turn.reasoning)}{END_THINK}{message['content']}"
        if turn.tool_calls and self.needs_null_content and not message["content"]:
            message["content"] = None
        return message

    def messages(self, turns: Sequence[Turn], controls: Controls) -> list[Message]:
        names = {call.id: call.name for turn in turns for call in turn.tool_calls}
        return [self.message(turn, controls, names) for turn in turns]

    def tools(self, conversation: Conversation, controls: Controls) -> object:
        if not conversation.tools:
            return None
        tools = controls.hide_within(json.loads(conversation.tools))
        tools = tools if isinstance(tools, list) else [tools]
        if self.needs_wrapped_tools:
            is_bare = [isinstance(tool, dict) and "function" not in tool for tool in tools]
            return [{"type": "function", "function": t} if bare else t for t, bare in zip(tools, is_bare, strict=True)]
        return tools

    def _call(self, call: ToolCall, controls: Controls) -> Message:
        as_text = self.needs_text_arguments
        arguments = controls.hide(call.arguments) if as_text else controls.hide_within(json.loads(call.arguments))
        written: Message = {"type": "function", "function": {"name": controls.hide(call.name), "arguments": arguments}}
        return written | {"id": self._id(call.id, controls)} if call.id else written

    def _id(self, given: str, controls: Controls) -> str:
        if self.needs_short_ids and not re.fullmatch("[a-zA-Z0-9]{9}", given):
            return xxh3_64_hexdigest(given.encode())[:9]
        return controls.hide(given)


def find_dialect(render: Renderer, controls: Controls) -> Dialect:
    def shows(
        text: str, dialect: Dialect, *turns: Turn, tools: str | None = None, thinking: bool | None = None
    ) -> bool:
        definitions = dialect.tools(Conversation(turns, tools), controls)
        try:
            return text in render(dialect.messages(turns, controls), definitions, thinking=thinking)
        except Refused:
            return False

    def shows_reasoning(dialect: Dialect) -> bool:
        return any(shows("Thought.", dialect, QUESTION, THOUGHT, thinking=switch) for switch in (None, True))

    plain = Dialect()
    found = Dialect(
        has_system=any(shows(SYSTEM.content, plain, SYSTEM, QUESTION, *more) for more in ([], [ANSWER])),
        has_reasoning_field=(has_field := shows_reasoning(Dialect(has_reasoning_field=True))),
        deletes_reasoning=not (has_field or shows_reasoning(plain)),
        has_definitions=shows("Purpose.", plain, QUESTION, ANSWER, tools=TOOLS),
        needs_wrapped_tools=not shows("Purpose.", plain, QUESTION, ANSWER, tools=json.dumps([TOOL])),
    )
    tools = TOOLS if found.has_definitions else None
    for null, short, text in product((False, True), repeat=3):
        form = replace(found, has_calls=True, needs_null_content=null, needs_short_ids=short, needs_text_arguments=text)
        if shows("Argument", form, QUESTION, CALL, tools=tools):
            found = form
            break
    return replace(found, has_results=shows(RESULT.content, found, QUESTION, CALL, RESULT, ANSWER, tools=tools))
