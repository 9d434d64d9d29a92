"""Which token ends an answer, a call and reasoning in a template, found by trying it on small conversations."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from molecule_assets.core.records import Conversation, Turn
from molecule_assets.tokenizing.own.chats import Chats, Rendering
from molecule_assets.tokenizing.own.controls import END_THINK, THINK
from molecule_assets.tokenizing.own.dialect import ANSWER, ARGUMENT, CALL, QUESTION, RESULT, THOUGHT, TOOLS
from molecule_assets.tokenizing.own.rendering import Refused

NO_THOUGHT = rf"\s*(?:{THINK}\s*)?(?:{END_THINK}\s*)?"


class Ending(NamedTuple):
    stop: str
    tail: str  # what follows the stop token at the end of a conversation
    is_written: bool  # otherwise the template leaves the stop token to the next turn, or out


def answer_ending(chats: Chats) -> Ending:
    """How a plain answer ends. Raises Refused if not even that can be found with certainty."""
    chat = chats.of(Conversation((QUESTION, ANSWER, QUESTION)))
    controls = chats.controls.pattern
    asked = chats.text(chat, Rendering(1))
    before, found, after = chats.text(chat, Rendering(2)).partition(ANSWER.content)
    if not found:
        raise Refused("it leaves the answer out")
    has_prompt = chats.prompt(chat, 1) != asked
    if not (has_prompt or re.fullmatch(NO_THOUGHT, before[len(shared_start(asked, before)) :])):
        raise Refused("it has no generation prompt, so nothing says where an answer starts")
    in_history = ""
    with suppress(Refused):
        in_history = chats.text(chat, Rendering(3)).partition(ANSWER.content)[2]
    # Of several closing tokens, the last that every answer has. Any beyond it end only the conversation.
    always = list(controls.finditer(shared_start(after, in_history))) if has_prompt else []
    stop = always[-1] if always else controls.search(after)
    if stop:
        return Ending(stop[0], after[stop.end() :], is_written=True)
    stop = controls.match(in_history.lstrip())
    if stop:
        return Ending(stop[0], "", is_written=False)
    raise Refused("no special token follows an answer")


def call_ending(chats: Chats, plain: Ending) -> Ending:
    """How a turn with a tool call ends.

    It may have a stop token of its own, or end where its result's turn opens. Otherwise it ends as `plain` does.
    """

    def after_calls(calls: int, turns: int) -> str:
        """What follows the last call's argument, in the first `turns` of a question, these calls and a result."""
        calling = Turn("assistant", "", tool_calls=CALL.tool_calls * calls)
        chat = chats.of(Conversation((QUESTION, calling, RESULT), TOOLS if chats.dialect.has_definitions else None))
        try:
            return chats.text(chat, Rendering(turns)).rpartition(ARGUMENT)[2]
        except Refused:
            return ""

    after = after_calls(1, 2)
    controls = chats.controls.pattern
    if not plain.is_written:
        stop = controls.match(after_calls(1, 3).removeprefix(after).lstrip())
        return Ending(stop[0], "", is_written=False) if stop else plain
    if plain.stop not in after + after_calls(2, 2):
        stops = list(controls.finditer(after))
        if stops:
            return Ending(stops[-1][0], after[stops[-1].end() :], is_written=True)
    return plain._replace(is_written=plain.stop in after)


def thought_ending(chats: Chats) -> str:
    """What stands between reasoning and its answer."""
    with suppress(Refused):
        text = chats.text(chats.of(Conversation((QUESTION, THOUGHT))), Rendering(2, thinking=True))
        return text.partition(str(THOUGHT.reasoning))[2].partition(ANSWER.content)[0].strip() or END_THINK
    return END_THINK


def shared_start(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071 - these are not paths
