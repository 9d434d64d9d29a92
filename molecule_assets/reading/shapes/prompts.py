"""The prompt's side of a record: from a row's own keys, or from the request that was sent to a provider."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from molecule_assets.core.records import Turn
from molecule_assets.reading.shapes.messages import is_parts, message_turns, require_no_media_tag, turns_of
from molecule_assets.reading.shapes.options import with_options
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.reasoning import answer_turn
from molecule_assets.reading.shapes.templated import take_prompt_apart
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    as_list,
    as_row,
    as_text,
    as_texts,
    first_filled,
    from_json_text,
    to_json_text,
)
from molecule_assets.reading.shapes.vocabulary import keys_of

SYSTEM_KEYS = keys_of("system")


@dataclass(frozen=True)
class Prompt:
    turns: Sequence[Turn]
    tools: str | None = None
    prefill: str = ""  # the start of the answer, which the teacher went on from. It may only open the reasoning
    is_templated: bool = False  # then the answer is a model's raw output, and the control tokens in it are real


def as_context(turns: Iterable[Turn]) -> list[Turn]:
    """Only the answer carries labels. An assistant's turn inside a prompt was not the teacher's work."""
    return [msgspec.structs.replace(turn, train=False) if turn.role == "assistant" else turn for turn in turns]


def with_system_and_tools(holder: Row, prompt: Prompt) -> Prompt:
    """Those that stand beside the turns, in a row or a request."""
    if (key := first_filled(holder, SYSTEM_KEYS)) and prompt.turns:
        value = holder[key]
        message = as_row(value, key) if isinstance(value, dict) else {"content": value}
        system = message_turns({**message, "role": "system"})[0]
        if prompt.turns[0] != system:
            prompt = replace(prompt, turns=[system, *prompt.turns])
    config = holder.get("toolconfig")
    tools = holder.get("tools") or holder.get("functions") or (isinstance(config, dict) and config.get("tools"))
    return replace(prompt, tools=to_json_text(tools)) if tools and from_json_text(tools) else prompt


def prompt_from(value: object, key: str) -> Prompt:
    """A text, which may be templated, a list of content parts, or messages."""
    if isinstance(value, list) and value and not is_parts(value):
        if not isinstance(value[0], dict):
            raise Unusable("unknown_shape", f"{key} is a list, and not of messages")
        return Prompt(as_context(turns_of(value, key)))
    if isinstance(value, list) or (isinstance(value, dict) and "content" in value):
        message = value if isinstance(value, dict) else {"content": value}
        return Prompt(as_context(message_turns({"role": "user"} | message)))
    text = as_text(value, key)
    require_no_media_tag(text)
    if apart := take_prompt_apart(text, key):
        return Prompt(as_context(apart[0]), prefill=apart[1], is_templated=True)
    return Prompt([Turn("user", text)])


def prompt_of_row(row: Row, reading: Reading) -> Prompt:
    """A row's question with its passage, context and options, after any history."""
    asked = reading.of("prompt")[0]
    prompt = prompt_from(row[asked], asked)
    if len(reading.keys) <= 2 and reading.first("response"):
        return prompt
    if prompt.turns and prompt.turns[-1].role == "user" and not isinstance(row[asked], list | dict):
        question = question_of(row, reading, prompt.turns[-1].content, is_templated=len(prompt.turns) > 1)
        prompt = replace(
            prompt, turns=[*prompt.turns[:-1], Turn("user", with_options(question, row, reading.of("options")))]
        )
    for key in reading.of("history"):
        prompt = replace(prompt, turns=[*history_turns(row[key]), *prompt.turns])
    return with_system_and_tools(row, prompt)


def question_of(row: Row, reading: Reading, question: str, *, is_templated: bool = False) -> str:
    """The question between its passage and its context. What it holds already is not added again."""
    before = [
        line for key in reading.of("passage") for line in as_texts(row[key], "the prompt") if line not in question
    ]
    restated = [line for key in reading.of("prompt")[1:] for line in as_texts(row[key], "the prompt")]
    after = [line for line in restated if line not in question and question not in line]
    context = [line for key in reading.of("context") for line in as_texts(row[key], "the prompt")]
    after += [line for line in context if not (is_templated and line in question)]
    return "\n".join([*before, question, *after])


def history_turns(history: object) -> list[Turn]:
    """Earlier exchanges, which are trained on, as in the Alpaca format."""
    turns: list[Turn] = []
    for item in as_list(history, "history"):
        if isinstance(item, list) and len(item) == 2:
            turns += [Turn("user", as_text(item[0], "history")), answer_turn(as_text(item[1], "history"))]
        else:
            turns += turns_of([item], "history")
    return turns
