"""A model's own Jinja chat template, with a loss mask that is derived with certainty or not at all.

An answer starts where the prompt for it ends, that prompt being the earlier turns rendered with
`add_generation_prompt`. It ends with the control token that the template puts after an answer. Users' spellings
of control tokens are hidden while rendering, so every control token in the result is the template's.
"""

import json
import re
from collections.abc import Sequence
from typing import NoReturn

import jinja2
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment

from molecule_assets.errors import MoleculeError
from molecule_assets.records import Conversation, Drop, Turn
from molecule_assets.tokenizing.bundle import Bundle
from molecule_assets.tokenizing.encoder import Encoder
from molecule_assets.tokenizing.marks import mark_of
from molecule_assets.tokenizing.templates import turns_with_tools

HIDE, HIDDEN = "\ufdd2", re.compile("\ufdd2(\\d+)\ufdd2")
RESERVED = re.compile("[\ufdd0-\ufdd2]")
THINK_TAGS = ("<think>", "</think>")
EMPTY_THOUGHT = r"<think>\s*</think>\s*"
Message = dict[str, object]


class Refused(Exception):
    """The template cannot express this conversation. Others may be fine."""


def _refuse(message: str) -> NoReturn:
    raise Refused(message)


def _uncertain(why: str) -> MoleculeError:
    return MoleculeError(
        f"The loss mask cannot be derived from the tokenizer's chat template: {why}. "
        'Set template = "chatml" or "human-assistant" under [sft] in molecule.toml.'
    )


class OwnTemplate:
    def __init__(self, bundle: Bundle, encoder: Encoder) -> None:
        if not bundle.chat_template:
            raise _uncertain("this tokenizer has none")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        source = re.sub(
            r"(\{%[-+]?\s*)(end)?generation\b", lambda m: m[1] + ("endif" if m[2] else "if true"), bundle.chat_template
        )
        try:
            self._template = environment.from_string(source, {"raise_exception": _refuse, **bundle.roles})
        except jinja2.TemplateError as error:
            raise _uncertain(f"it is not valid Jinja ({error})") from None
        self._knows_tools = "tool_calls" in source and "tools" in source
        self._encoder = encoder
        self._spellings = [*sorted(encoder.special, key=len, reverse=True), *THINK_TAGS]
        self._control = re.compile("|".join(map(re.escape, self._spellings[:-2])))
        self._control_or_think = re.compile("|".join(map(re.escape, self._spellings)))
        self._closer = self._find_closer()

    def encode(self, conversation: Conversation) -> tuple[np.ndarray, np.ndarray] | Drop:
        """Ids and mask. The whole text is encoded at once, as `apply_chat_template` does."""
        try:
            if RESERVED.search(conversation.text + (conversation.tools or "")):
                raise Refused("it holds one of the noncharacters U+FDD0 to U+FDD2")
            parts = self._parts(conversation)
        except Refused as refusal:
            return Drop("template_refused", str(refusal)[:200])
        texts = [
            self._reveal(self._control.sub(lambda m: mark_of(self._encoder.special[m[0]]), part)) for part in parts
        ]
        text, bounds = "".join(texts), np.cumsum([len(part) for part in texts]).tolist()
        encoding = self._encoder.marked.encode(text, add_special_tokens=False)
        starts, ends = np.array(encoding.offsets).reshape(-1, 2).T
        mask = np.zeros(len(starts), bool)
        for start, end in zip(bounds[:-1:2], bounds[1::2], strict=True):
            inside = (ends > start) & (starts < end)
            if text[starts[inside].min() : start].strip():
                raise _uncertain("one token spans the end of a prompt and the start of its answer")
            mask |= inside
        return np.array(encoding.ids, np.uint32), mask

    def _parts(self, conversation: Conversation) -> list[str]:
        """The rendered text, cut so that every second part is an answer to train on."""
        turns = conversation.turns if self._knows_tools else turns_with_tools(conversation)
        tools = (
            json.loads(self._hide(conversation.tools, self._control))
            if self._knows_tools and conversation.tools
            else None
        )
        for hidden in (self._control, self._control_or_think):  # many templates delete reasoning that they can see
            messages = [self._message(turn, hidden) for turn in turns]
            whole = self._render(messages, tools)
            if all(self._shows(whole, turn) for turn in turns):
                break
        else:
            raise Refused("the template leaves out part of it")

        parts, done = [], 0
        for number, turn in enumerate(turns):
            if turn.role == "assistant" and turn.train:
                start = self._answer_start(whole, messages[:number], tools)
                end = self._answer_end(
                    whole, start, self._render(messages[: number + 1], tools) if turn.tool_calls else whole
                )
                if start < done or not self._shows(whole[start:end], turn):
                    raise _uncertain("an answer is not between its prompt and its closing token")
                parts += [whole[done:start], whole[start:end]]
                done = end
        return [*parts, whole[done:]]

    def _answer_start(self, whole: str, earlier: Sequence[Message], tools: object) -> int:
        if not earlier:
            raise Refused("it starts with the assistant's turn")
        prompt = self._render(earlier, tools, add_generation_prompt=True)
        if not whole.startswith(prompt):
            prompt = re.sub(rf"({EMPTY_THOUGHT}|<think>\s*)\Z", "", prompt)  # some open the reasoning for the model
        if not whole.startswith(prompt):
            raise _uncertain("it renders earlier turns differently once later ones are added")
        return len(prompt)

    def _answer_end(self, whole: str, start: int, through_answer: str) -> int:
        """A turn that calls a tool may have a closing token of its own."""
        tokens = self._control.findall(through_answer, start)
        closer = self._closer if self._closer in tokens or not tokens else tokens[-1]
        if (at := whole.find(closer, start)) < 0:
            raise _uncertain("no special token closes an answer")
        return at + len(closer)

    def _find_closer(self) -> str:
        question: Message = {"role": "user", "content": "Q?"}
        try:
            whole = self._render([question, {"role": "assistant", "content": "A!"}], None)
            rest = whole[self._answer_start(whole, [question], None) :]
        except Refused as refusal:
            raise _uncertain(f"it fails on a plain question and answer ({refusal})") from None
        if not (match := re.match(rf"(?:{EMPTY_THOUGHT})?\s*A!\s*({self._control.pattern})", rest)):
            raise _uncertain("what follows its generation prompt is not just the answer and a special token")
        return match[1]

    def _message(self, turn: Turn, hidden: re.Pattern[str]) -> Message:
        if not self._knows_tools:
            return {"role": turn.role, "content": self._hide(turn.text, hidden)}
        message: Message = {
            "role": turn.role,
            "content": self._hide(Turn(turn.role, turn.content, turn.reasoning).text, hidden),
        }
        calls = [
            {
                "type": "function",
                "function": {
                    "name": self._hide(call.name, hidden),
                    "arguments": json.loads(self._hide(call.arguments, hidden)),
                },
            }
            | ({"id": self._hide(call.id, hidden)} if call.id else {})
            for call in turn.tool_calls
        ]
        extras = {"tool_calls": calls, "tool_call_id": self._hide(turn.tool_call_id or "", hidden)}
        return message | {key: value for key, value in extras.items() if value}

    def _render(self, messages: Sequence[Message], tools: object, add_generation_prompt: bool = False) -> str:
        try:
            text = self._template.render(messages=messages, tools=tools, add_generation_prompt=add_generation_prompt)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise Refused(f"the template failed: {error}") from None
        # A template that cannot see the hidden reasoning may add an empty block before it.
        return re.sub(f"{EMPTY_THOUGHT}(?={HIDE}{len(self._spellings) - 2}{HIDE})", "", text)

    def _shows(self, rendered: str, turn: Turn) -> bool:
        """Templates may trim a text, or quote it as JSON."""
        shown = self._reveal(rendered)
        texts = [turn.content.strip(), (turn.reasoning or "").strip(), *(call.name for call in turn.tool_calls)]
        return all(text in shown or json.dumps(text, ensure_ascii=False)[1:-1] in shown for text in texts)

    def _hide(self, text: str, pattern: re.Pattern[str]) -> str:
        return pattern.sub(lambda match: f"{HIDE}{self._spellings.index(match[0])}{HIDE}", text)

    def _reveal(self, text: str) -> str:
        return HIDDEN.sub(lambda match: self._spellings[int(match[1])], text)
