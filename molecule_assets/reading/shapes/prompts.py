"""The prompt's side of a record: from a row's own keys, or from the request that was sent to a provider."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

import msgspec

from molecule_assets.core.records import Turn
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.shapes.messages import is_parts, message_turns, tool_call, turns_of
from molecule_assets.reading.shapes.outcome import truth_of
from molecule_assets.reading.shapes.templated import take_prompt_apart
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    answer_turn,
    as_list,
    as_row,
    as_text,
    first_filled,
    from_cell,
    from_json_text,
    is_message,
    to_json_text,
)

PROMPT_KEYS = ("instruction", "prompt", "question", "query", "problem", "input")
PASSAGE_KEYS = ("body", "passage", "article", "story", "paragraph", "background")  # these go before the question
OPTION_KEYS = ("options", "choices")
OPTION_COLUMNS = ("{}", "option_{}", "option{}", "choice_{}", "op{}")
SYSTEM_KEYS = ("system", "system_prompt", "system_message", "systeminstruction", "system_instruction")
BESIDE_A_QUESTION = frozenset(
    {"input", "context", *PASSAGE_KEYS, *OPTION_KEYS, *(column.format("a") for column in OPTION_COLUMNS)}
)


@dataclass(frozen=True)
class Prompt:
    turns: Sequence[Turn]
    tools: str | None = None
    prefill: str = ""  # the start of the answer, which the teacher went on from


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
    if apart := take_prompt_apart(text, key):
        return Prompt(as_context(apart[0]), prefill=apart[1])
    return Prompt([Turn("user", text)])


def prompt_of_row(row: Row, asked: str) -> Prompt:
    """The question under `asked`, with its passage, input and options, after any history."""
    prompt = prompt_from(row.get(asked), asked)
    if len(prompt.turns) == 1 and (asked == "instruction" or not BESIDE_A_QUESTION.isdisjoint(row)):
        prompt = Prompt([Turn("user", with_options(question_of(row, asked, prompt.turns[0].content), row))])
    if row.get("history"):
        prompt = replace(prompt, turns=[*history_turns(row["history"]), *prompt.turns])
    return with_system_and_tools(row, prompt)


def question_of(row: Row, asked: str, question: str) -> str:
    lines = [question]
    if asked == "instruction" and (key := first_filled(row, ("question", "query", "problem"))):
        lines += [text for text in _lines(row[key]) if text not in question and question not in text]
    for key in ("input", "context"):
        if key != asked and key in row:
            lines += _lines(row[key])
    passages = [line for key in PASSAGE_KEYS if key in row for line in _lines(row[key]) if line not in question]
    return "\n".join([*passages, *lines])


def with_options(question: str, row: Row) -> str:
    """Each option on a line of its own, with its letter."""
    if (key := first_filled(row, OPTION_KEYS)) and isinstance(written := from_cell(row[key]), str):
        return question if written in question else f"{question}\n{written}"
    options = options_of(row)
    is_lettered = all(re.match(rf"(?i)\s*[(（]?{re.escape(name)}\s*[.)）:：、．]", text) for name, text in options)
    lines = [text if is_lettered else f"{name}. {text}" for name, text in options]
    if all(re.search(rf"\b{re.escape(name)}\W{{1,3}}{re.escape(text)}", question) for name, text in options):
        return question
    return question if all(line in question for line in lines) else "\n".join([question, *lines])


def options_of(row: Row) -> list[tuple[str, str]]:
    """Each option's letter and text. Options in a form that is not known here are left for the key's warning."""
    key = first_filled(row, OPTION_KEYS)
    value = from_cell(row[key]) if key else _option_columns(row)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        names, texts = value.get("label") or ascii_uppercase, value["text"]
    elif isinstance(value, dict):
        names, texts = list(value), list(value.values())
    elif isinstance(value, list) and all(isinstance(item, dict) and "finish_reason" not in item for item in value):
        names = [
            item.get("label") or item.get("key") or letter for item, letter in zip(value, ascii_uppercase, strict=False)
        ]
        texts = [item.get("text", item.get("value", item)) for item in value]
    else:
        names, texts = ascii_uppercase, value if isinstance(value, list) else []
    if not isinstance(names, str | list) or len(texts) > len(names) or any(isinstance(t, dict | list) for t in texts):
        return []
    options = zip(names, texts, strict=False)
    return [(str(name), as_text(text, "an option")) for name, text in options if text not in (None, "")]


def history_turns(history: object) -> list[Turn]:
    """Earlier exchanges, which are trained on, as in the Alpaca format."""
    turns: list[Turn] = []
    for item in as_list(history, "history"):
        if isinstance(item, list) and len(item) == 2:
            turns += [Turn("user", as_text(item[0], "history")), answer_turn(as_text(item[1], "history"))]
        else:
            turns += turns_of([item], "history")
    return turns


def prompt_of_request(body: Row, *, continues: bool = False) -> Prompt:
    """A request to any provider. With `continues`, its API goes on from a last turn of the assistant's."""
    if isinstance(body.get("input"), dict):  # DashScope
        body = {**body, "input": None, **as_row(body["input"], "input")}
    if isinstance(body.get("config"), dict):  # Gemini's SDK
        body = {**as_row(body["config"], "config"), **body}
    if body.get("instructions"):  # the Responses API
        body = {**body, "system": body["instructions"]}
    if not (key := first_filled(body, ("messages", "contents", "input", "prompt", "inputtext"))):
        raise Unusable("bad_record", "this request has neither messages nor a prompt")
    value = from_cell(body[key]) if key == "messages" else body[key]
    if isinstance(value, list) and key != "prompt":
        messages, prefill = split_prefill(value, continues or bool(body.get("continue_final_message")))
        prompt = Prompt(as_context(item_turns(messages, key)), prefill=prefill)
    elif isinstance(value, list) and not is_message(value[0]):
        raise Unusable("bad_record", "this request's prompt is a list, and not of messages")
    else:
        prompt = prompt_from(value, key)
    return with_system_and_tools(body, prompt)


def split_prefill(messages: list[object], continues: bool) -> tuple[list[object], str]:
    """Mistral and DeepSeek mark a turn to go on from with `prefix`, and Qwen and Kimi with `partial`."""
    last = as_row(messages[-1], "a message") if messages and isinstance(messages[-1], dict) else {}
    if last.get("role") == "assistant" and (continues or truth_of(last.get("prefix") or last.get("partial"))):
        content = last.get("content")
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            content = "".join(as_text(part["text"], "a text part") for part in content)
        if isinstance(content, str) and not last.get("tool_calls"):
            return messages[:-1], content
    return messages, ""


def item_turns(items: list[object], what: str) -> list[Turn]:
    """Messages, among which the Responses API puts reasoning, calls and their results as items of their own."""
    messages: list[object] = []
    pending: list[object] = []  # the parts of the assistant's turn so far

    def end_turn() -> None:
        if pending:
            messages.append({"role": "assistant", "content": pending.copy()})
            pending.clear()

    for item in ({"role": "user", "content": one} if isinstance(one, str) else as_row(one, what) for one in items):
        kind = item.get("type")
        if kind == "reasoning":
            pending.append({"type": "reasoning", "text": item.get("content") or item.get("summary")})
        elif kind == "function_call":
            call = tool_call(item)
            pending.append({"type": "tool_use", "name": call.name, "input": call.arguments, "id": call.id})
        elif kind == "message" and item.get("role") == "assistant" and item.get("status") in (None, "completed"):
            content = item.get("content")
            pending += content if isinstance(content, list) else [content]
        elif kind == "function_call_output":
            end_turn()
            messages.append({"role": "tool", "content": item.get("output"), "tool_call_id": item.get("call_id")})
        elif isinstance(kind, str) and kind != "message" and "role" not in item and "from" not in item:
            raise Unusable("non_text", f"has an item of type {excerpt(kind, 40)}, and only text is read")
        else:
            end_turn()
            messages.append({"role": "user"} | dict(item) if "parts" in item and not item.get("role") else item)
    end_turn()
    return turns_of(messages, what)


def _option_columns(row: Row) -> dict[str, object]:
    for column in OPTION_COLUMNS:
        if column.format("a") in row and column.format("b") in row:
            letters = ascii_uppercase
            count = next((n for n, letter in enumerate(letters) if column.format(letter.lower()) not in row), 26)
            return {letter: row[column.format(letter.lower())] for letter in letters[:count]}
    return {}


def _lines(value: object) -> list[str]:
    """Text, or a list of texts. Anything else, such as Ollama's `context` of token ids, is no passage."""
    if isinstance(value, list):
        return [item for item in value if item] if all(isinstance(item, str) for item in value) else []
    if isinstance(value, dict):
        return [to_json_text(value)] if value else []
    return [text] if (text := as_text(value, "the prompt")) else []
