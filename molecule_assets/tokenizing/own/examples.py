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

# The names of changes, by which they are counted.
SPLIT = "split"
SYSTEM_LEFT_OUT = "system_left_out"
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


class ExampleRenderer:
    """Lays conversations out as examples, in one template.

    Finding an answer takes two or more renderings. So that is done once for each outline, on a stand-in, and a real
    conversation with that outline is rendered once for each example and checked against the stand-in's examples.
    """

    def __init__(self, chats: Chats) -> None:
        self.chats = chats
        self.answers = Answers(chats)
        self._prototype_for = lru_cache(OUTLINES_KEPT)(self._prototype)

    def of(self, conversation: Conversation) -> RenderedExamples:
        """The examples of a conversation whose spellings of control tokens are hidden. Raises Refused."""
        conversation, changes = adapted(conversation, self.chats.dialect)
        prototype = self._prototype_for(outline_of(conversation), bool(conversation.tools))
        if isinstance(prototype, str):
            raise LeftOut(prototype)
        found = self._like(prototype, conversation) if prototype else None
        if found is None:
            found = self._answer_by_answer(conversation)
        return RenderedExamples(found.examples, (*changes, *found.changes)) if changes else found

    def _prototype(self, outline: Outline, has_tools: bool) -> RenderedExamples | str | None:
        """The examples of a stand-in, which show where the answers lie in any conversation with this outline.

        A string says what the template leaves out of all such conversations. None means that the template refuses the
        stand-in, though it may take a real one.
        """
        try:
            return self._answer_by_answer(adapted(stand_in(outline, has_tools), self.chats.dialect)[0])
        except LeftOut as lost:
            return str(lost)
        except Refused:
            return None

    def _like(self, prototype: RenderedExamples, conversation: Conversation) -> RenderedExamples | None:
        """A conversation's examples with their answers where the prototype has them, or None if that is not certain.

        Content holds no control token, so if a text has the same ones as the prototype's, its answers lie between the
        same ones.
        """
        if SYSTEM_IN_QUESTION in prototype.changes:
            conversation = with_system_in_question(conversation) or conversation
        chat = self.chats.of(conversation)
        examples = []
        for prototype_parts, spans, rendering, lacks_system in prototype.examples:
            if rendering is None or lacks_system:
                return None
            text = self.chats.text(chat, rendering)
            parts = self.chats.controls.pattern.split(text)
            if parts[1::2] != prototype_parts[1::2] or missing_from(text, chat, _needed(chat, spans)):
                return None
            has_same_thoughts = text.count(END_THINK) == sum(part.count(END_THINK) for part in prototype_parts)
            if not (has_same_thoughts and all(parts[span.first].startswith(span.header) for span in spans)):
                return None
            examples.append(Example(parts, spans, rendering))
        return RenderedExamples(examples, prototype.changes)

    def _answer_by_answer(self, conversation: Conversation) -> RenderedExamples:
        """A conversation's examples, by rendering each answer with its prompt.

        If the template refuses it, it is tried again with its system prompts moved into the questions.
        """
        changes = []
        try:
            examples = self._examples(self.chats.of(conversation))
        except Refused as refusal:
            changed = with_system_in_question(conversation)
            if changed is None:
                raise
            try:
                examples = self._examples(self.chats.of(changed))
            except Refused as second:
                raise (second if "system" in str(refusal).lower() else refusal) from None
            changes.append(SYSTEM_IN_QUESTION)
        if any(example.lacks_system for example in examples):
            changes.append(SYSTEM_LEFT_OUT)
        if len(examples) > 1:
            changes.append(SPLIT)
        return RenderedExamples(examples, tuple(changes))

    def _examples(self, chat: Chat) -> list[Example]:
        examples: list[Example] = []
        answers: list[tuple[int, int, int]] = []  # each answer's turn, and where it starts and ends
        last: RenderedAnswer | None = None
        for number, turn in enumerate(chat.turns):
            if turn.is_trained_on:
                answer = self.answers.answer(chat, number)
                if last and not answer.prompt.startswith(last.prompt + last.body):
                    examples.append(self._example(chat, last.prompt + last.body + last.tail, answers, last.rendering))
                    answers = []
                answers.append((number, len(answer.prompt), len(answer.prompt) + len(answer.body)))
                last = answer
        if last is None:
            return []
        text = last.prompt + last.body + last.tail
        rendering = last.rendering
        if rendering and rendering.turns < len(chat.turns):  # turns that follow the last labelled one
            everything = Rendering(len(chat.turns), rendering.thinking)
            whole = self.chats.text(chat, everything)
            if whole.startswith(last.prompt + last.body):
                text, rendering = whole, everything
        return [*examples, self._example(chat, text, answers, rendering)]

    def _example(
        self, chat: Chat, text: str, answers: list[tuple[int, int, int]], rendering: Rendering | None
    ) -> Example:
        """`text` as an example. `answers` has each labelled answer's turn, and its start and end in `text`."""
        parts = self.chats.controls.pattern.split(text)
        ends = list(accumulate(map(len, parts)))
        spans = []
        part = 0
        for number, start, end in answers:
            while ends[part] < start or part % 2:
                part += 1
            header_length = start - ends[part] + len(parts[part])
            if header_length < 0:
                raise Refused("one token spans the end of a prompt and the start of its answer")
            spans.append(AnswerSpan(number, part, parts[part][:header_length], ends.index(end, part + 1)))
        # A template that has a place for the system prompt, and at times leaves it empty, does so when served too.
        optional = [0] if self.chats.dialect.has_system and chat.turns[0].role == "system" else []
        required = _needed(chat, spans)[len(optional) :]
        missing = missing_from(text, chat, required) or missing_call(text, chat.turns[: spans[-1].turn])
        if missing:
            raise LeftOut(missing)
        return Example(parts, spans, rendering, lacks_system=bool(missing_from(text, chat, optional)))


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
    arguments = CALL.tool_calls[0].arguments
    for number, (role, train, has_content, has_reasoning, call_count) in enumerate(outline):
        content = f"Text {number}." if has_content else ""
        reasoning = None
        if has_reasoning is not None:
            reasoning = f"Thought {number}." if has_reasoning else ""
        calls = tuple(ToolCall(f"look_{number}_{call}_up", arguments) for call in range(call_count))
        turns.append(Turn(role, content, reasoning, calls, train))
    return Conversation(tuple(turns), TOOLS if has_tools else None)


def _needed(chat: Chat, spans: Sequence[AnswerSpan]) -> list[int]:
    """The numbers of the turns that an example must show: its labelled answers, and all that they answer.

    A template may keep as much or as little of earlier answers as it likes.
    """
    asked = [number for number in range(spans[-1].turn) if chat.turns[number].role != "assistant"]
    return asked + [span.turn for span in spans]
