"""Control tokens, and users' spellings of them.

Those spellings are hidden while a template renders, so every control token in the result is the template's.
"""

import json
import re
from collections.abc import Mapping

from molecule_assets.core.records import Conversation, ToolCall, Turn
from molecule_assets.tokenizing.own.rendering import Refused

HIDE = "\ufdd2"  # a noncharacter. A hidden spelling is its number between two of these
HIDDEN = re.compile(rf"{HIDE}(\d+){HIDE}")
RESERVED = f"\ufdd0\ufdd1{HIDE}"  # no text may hold these, since marks.py uses the first two
JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
THINK, END_THINK = "<think>", "</think>"  # hidden too, or a template would take prose that quotes one for reasoning


class Controls:
    """A template's control tokens. `ids` has their ids by spelling, and `pattern` splits a text at them."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        longest_first = sorted(ids, key=len, reverse=True)
        self._spellings = list(dict.fromkeys([*longest_first, THINK, END_THINK]))
        self._numbers = {spelling: number for number, spelling in enumerate(self._spellings)}
        self._to_hide = re.compile("|".join([*map(re.escape, self._spellings), *RESERVED]))
        self._starts = {spelling[0] for spelling in self._spellings}.union(RESERVED)  # a quicker first test
        self.pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def hidden(self, conversation: Conversation) -> Conversation:
        """The conversation with a placeholder for each such spelling, or the same object if it can have none.

        Markers that are added to its turns after this, such as <tool_call>, keep their meaning.
        """
        text = _every_text(conversation)
        has_spelling = any(start in text for start in self._starts) and self._to_hide.search(text)
        if not has_spelling and '\\"' not in text:
            return conversation
        turns = [
            Turn(
                turn.role,
                self._hide(turn.content),
                turn.reasoning and self._hide(turn.reasoning),
                tuple(map(self._hide_call, turn.tool_calls)),
                turn.train,
                turn.tool_call_id and self._hide(turn.tool_call_id),
            )
            for turn in conversation.turns
        ]
        return Conversation(tuple(turns), conversation.tools and self._hide_json(conversation.tools))

    def reveal(self, text: str) -> list[str]:
        """The text with its placeholders spelled out again, in parts.

        It is cut inside each control token's spelling, so that no encoder can take that for the token.
        """
        first, *rest = HIDDEN.split(text)
        parts = [first]
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            spelling = self._spellings[int(number)]
            cut = 1 if spelling in self.ids else len(spelling)
            parts[-1] += spelling[:cut]
            if spelling[cut:]:
                parts.append(spelling[cut:])
            parts[-1] += following
        return parts

    def _hide(self, text: str) -> str:
        return self._to_hide.sub(self._placeholder, text)

    def _hide_call(self, call: ToolCall) -> ToolCall:
        return ToolCall(self._hide(call.name), self._hide_json(call.arguments), call.id and self._hide(call.id))

    def _hide_json(self, text: str) -> str:
        """Hide the spellings in a JSON text. Each string is parsed first, since it may spell a token with escapes."""
        return JSON_STRING.sub(lambda match: json.dumps(self._hide(json.loads(match[0])), ensure_ascii=False), text)

    def _placeholder(self, match: re.Match[str]) -> str:
        if match[0] not in self._numbers:
            raise Refused("it holds one of the noncharacters U+FDD0 to U+FDD2")
        return f"{HIDE}{self._numbers[match[0]]}{HIDE}"


def _every_text(conversation: Conversation) -> str:
    texts = [conversation.tools]
    for turn in conversation.turns:
        texts += (turn.content, turn.reasoning, turn.tool_call_id)
        for call in turn.tool_calls:
            texts += (call.name, call.arguments, call.id)
    return "\n".join(filter(None, texts))
