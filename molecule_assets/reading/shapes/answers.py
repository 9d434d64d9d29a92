"""An answer, and the conversation that it makes with its prompt."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from molecule_assets.core.records import Conversation, Drop, Turn
from molecule_assets.reading.shapes.markers import turn_breaks_in, without_padding
from molecule_assets.reading.shapes.prompts import Prompt
from molecule_assets.reading.shapes.reasoning import answer_turn, open_reasoning
from molecule_assets.reading.shapes.values import Unusable, is_blank

EMPTY_ANSWER = Drop("no_answer", "the answer is missing or empty")


class BadAnswer(NamedTuple):
    """An answer that its row marks as bad. It may yet be the rejected side of a pair."""

    turns: list[Turn]
    verdict: Drop


Answer = list[Turn] | BadAnswer | Drop  # one sample, or why it cannot be used


def attempt(read: Callable[[], Answer]) -> Answer:
    """One sample's failure does not take the others with it."""
    try:
        return read()
    except Unusable as unusable:
        return unusable.drop


def with_verdict(answer: Answer, verdict: Drop | None) -> Answer:
    return BadAnswer(answer, verdict) if verdict and isinstance(answer, list) else answer


def complete(prompt: Prompt, answer: Sequence[Turn]) -> Conversation:
    """A prompt and one answer as a conversation, if it has something to learn from."""
    if prompt.prefill and answer:
        answer = [_continued(prompt.prefill, answer[0]), *answer[1:]]
    if prompt.is_templated and answer:
        answer = [_ended(answer[0]), *answer[1:]]
    conversation = Conversation((*prompt.turns, *answer), prompt.tools)
    if not answer or not has_answer(answer):
        raise no_answer(conversation.turns)
    return conversation


def has_answer(turns: Sequence[Turn]) -> bool:
    for turn in reversed(turns):
        if turn.role == "assistant":
            return bool(turn.tool_calls) or not is_blank(turn.content)
    return False


def no_answer(turns: Sequence[Turn]) -> Unusable:
    if all(is_blank(turn.text) for turn in turns):
        return Unusable("empty", "has no text")
    return Unusable(EMPTY_ANSWER.reason, EMPTY_ANSWER.detail)


def _continued(prefill: str, turn: Turn) -> Turn:
    """Some APIs repeat the prefill in their answer, and some do not."""
    thought = open_reasoning(prefill)
    if thought is not None and turn.reasoning is not None:
        return turn if turn.reasoning.startswith(thought) else replace(turn, reasoning=thought + turn.reasoning)
    content = turn.content if turn.content.startswith(prefill) else prefill + turn.content
    return answer_turn(content, turn.reasoning, turn.tool_calls)


def _ended(turn: Turn) -> Turn:
    """A model's raw output without the tokens that end it. One anywhere else shows that it holds other turns."""
    turn = replace(turn, content=without_padding(turn.content))
    breaks = turn_breaks_in(turn.text)
    if breaks:
        raise Unusable("templated_answer", f"the answer goes on after {breaks[0]}")
    return turn
