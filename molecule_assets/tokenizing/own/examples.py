"""A conversation as examples in which every labelled answer stands exactly as it would be generated.

One example holds as many answers as the template leaves unchanged when later turns are added. Where it rewrites
earlier turns, as by deleting their reasoning, the next answer starts another example.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from molecule_assets.core.records import Conversation, Role, ToolCall, Turn
from molecule_assets.tokenizing.own.adapting import SYSTEM_IN_QUESTION, adapted, with_system_in_question
from molecule_assets.tokenizing.own.answers import Answers, RenderedAnswer
from molecule_assets.tokenizing.own.chats import Chat, Chats, Rendering, missing_call, missing_from
from molecule_assets.tokenizing.own.controls import END_THINK
from molecule_assets.tokenizing.own.dialect import CALL, TOOLS
from molecule_assets.tokenizing.own.rendering import LeftOut, Refused

SPLIT, SYSTEM_LEFT_OUT = "split", "system_left_out"
OUTLINES_KEPT = 4096
# For each turn: its role and train flag, whether it has content, whether its reasoning has any, and how many calls.
Outline = tuple[tuple[Role, bool, bool, bool | None, int], ...]


class AnswerSpan(NamedTuple):
    """Where an answer lies among an example's parts."""

    turn: int
    first: int  # the text in which it starts
    header: str  # the start of that text, which is still prompt
    stop: int  # its stop token


class Example(NamedTuple):
    parts: list[str]  # texts at the even places, and control tokens between them
    spans: list[AnswerSpan]
    rendering: Rendering | None
    lacks_system: bool = False


class RenderedExamples(NamedTuple):
    examples: list[Example]
    changes: tuple[str, ...]


class Layouts:
    def __init__(self, chats: Chats) -> None:
        self.chats, self.answers = chats, Answers(chats)
        self._model_for = lru_cache(OUTLINES_KEPT)(self._model)

    def of(self, conversation: Conversation) -> RenderedExamples:
        """Of a conversation whose spellings of control tokens are hidden. Raises Refused."""
        conversation, changes = adapted(conversation, self.chats.dialect)
        model = self._model_for(outline_of(conversation), bool(conversation.tools))
        if isinstance(model, str):
            raise LeftOut(model)
        found = (model and self._like(model, conversation)) or self._answer_by_answer(conversation)
        return RenderedExamples(found.examples, (*changes, *found.changes)) if changes else found

    def _model(self, outline: Outline, has_tools: bool) -> RenderedExamples | str | None:
        """The examples of a stand-in, which show where the answers lie in any conversation with this outline.

        Or else what the template leaves out of all such conversations, or None if it fails on the stand-in alone.
        """
        try:
            return self._answer_by_answer(adapted(stand_in(outline, has_tools), self.chats.dialect)[0])
        except LeftOut as lost:
            return str(lost)
        except Refused:
            return None

    def _like(self, model: RenderedExamples, conversation: Conversation) -> RenderedExamples | None:
        """One rendering for each example, where finding an answer takes two or more.

        Content holds no control token, so if the text has the same ones as the model's, its answers lie between the
        same ones.
        """
        if SYSTEM_IN_QUESTION in model.changes:
            conversation = with_system_in_question(conversation) or conversation
        chat, examples = self.chats.of(conversation), []
        for parts_of_model, spans, rendering, lacks_system in model.examples:
            if rendering is None or lacks_system:
                return None
            parts = self.chats.controls.pattern.split(text := self.chats.text(chat, rendering))
            if parts[1::2] != parts_of_model[1::2] or missing_from(text, chat, _needed(chat, spans)):
                return None
            has_same_thoughts = text.count(END_THINK) == sum(part.count(END_THINK) for part in parts_of_model)
            if not (has_same_thoughts and all(parts[span.first].startswith(span.header) for span in spans)):
                return None
            examples.append(Example(parts, spans, rendering))
        return RenderedExamples(examples, model.changes)

    def _answer_by_answer(self, conversation: Conversation) -> RenderedExamples:
        try:
            examples, changes = self._examples(self.chats.of(conversation)), list[str]()
        except Refused as refusal:
            if (changed := with_system_in_question(conversation)) is None:
                raise
            try:
                examples, changes = self._examples(self.chats.of(changed)), [SYSTEM_IN_QUESTION]
            except Refused as second:
                raise (second if "system" in str(refusal).lower() else refusal) from None
        changes += [SYSTEM_LEFT_OUT] * any(example.lacks_system for example in examples)
        changes += [SPLIT] * (len(examples) > 1)
        return RenderedExamples(examples, tuple(changes))

    def _examples(self, chat: Chat) -> list[Example]:
        examples: list[Example] = []
        starts: list[tuple[int, int, int]] = []  # each answer's turn, and where it starts and ends
        last: RenderedAnswer | None = None
        for number, turn in enumerate(chat.turns):
            if turn.role == "assistant" and turn.train:
                answer = self.answers.answer(chat, number)
                if last and not answer.prompt.startswith(last.prompt + last.body):
                    examples.append(self._example(chat, last.prompt + last.body + last.tail, starts, last.rendering))
                    starts = []
                starts.append((number, len(answer.prompt), len(answer.prompt) + len(answer.body)))
                last = answer
        if last is None:
            return []
        text, rendering = last.prompt + last.body + last.tail, last.rendering
        if rendering and rendering.turns < len(chat.turns):  # turns that follow the last labelled one
            whole = self.chats.text(chat, everything := Rendering(len(chat.turns), rendering.thinking))
            if whole.startswith(last.prompt + last.body):
                text, rendering = whole, everything
        return [*examples, self._example(chat, text, starts, rendering)]

    def _example(
        self, chat: Chat, text: str, answers: list[tuple[int, int, int]], rendering: Rendering | None
    ) -> Example:
        parts, spans, place = self.chats.controls.pattern.split(text), [], 0
        ends = list(accumulate(map(len, parts)))
        for number, start, end in answers:
            while ends[place] < start or place % 2:
                place += 1
            if (into := start - ends[place] + len(parts[place])) < 0:
                raise Refused("one token spans the end of a prompt and the start of its answer")
            spans.append(AnswerSpan(number, place, parts[place][:into], ends.index(end, place + 1)))
        # A template that has a place for the system prompt, and at times leaves it empty, does so when served too.
        may_go = [0] if self.chats.dialect.has_system and chat.turns[0].role == "system" else []
        if missing := missing_from(text, chat, _needed(chat, spans)[len(may_go) :]) or missing_call(
            text, chat.turns[: spans[-1].turn]
        ):
            raise LeftOut(missing)
        return Example(parts, spans, rendering, lacks_system=bool(missing_from(text, chat, may_go)))


def outline_of(conversation: Conversation) -> Outline:
    return tuple(
        [
            (
                turn.role,
                turn.train,
                bool(turn.content.strip()),
                None if turn.reasoning is None else bool(turn.reasoning.strip()),
                len(turn.tool_calls),
            )
            for turn in conversation.turns
        ]
    )


def stand_in(outline: Outline, has_tools: bool) -> Conversation:
    """A conversation with this outline, and texts of our own."""
    turns = []
    for number, (role, train, has_content, has_reasoning, calls) in enumerate(outline):
        reasoning = None if has_reasoning is None else f"Thought {number}." * has_reasoning
        made = tuple(ToolCall(f"look_{number}_{n}_up", CALL.tool_calls[0].arguments) for n in range(calls))
        turns.append(Turn(role, f"Text {number}." * has_content, reasoning, made, train))
    return Conversation(tuple(turns), TOOLS if has_tools else None)


def _needed(chat: Chat, spans: Sequence[AnswerSpan]) -> list[int]:
    """The labelled answers and all that they answer. What a template keeps of earlier answers is its own affair."""
    asked = [number for number in range(spans[-1].turn) if chat.turns[number].role != "assistant"]
    return asked + [span.turn for span in spans]
