"""Shapes with one prompt and one answer, and plain documents."""

import re

from molecule_assets.records import Conversation, Document, Turn
from molecule_assets.settings import Fields
from molecule_assets.sources.shapes.chat import conversation, side_turns, turns_of
from molecule_assets.sources.shapes.values import (
    Row,
    Unusable,
    answer_turn,
    as_list,
    as_text,
    clean_key,
    first_filled,
    is_blank,
    reasoning_of,
)

PROMPT_KEYS = ("instruction", "prompt", "question", "query", "problem", "input")
ANSWER_KEYS = ("generation", "output", "response", "completion", "content", "answer", "target", "solution")
TEXT_KEYS = ("text", "content", "completion", "output")
BELLE_SPEAKER = re.compile(r"(?:^|\n)(Human|Assistant): ?")


def read_plain_text(row: Row) -> Document:
    key = first_filled(row, TEXT_KEYS) or "text"
    return document(as_text(row.get(key), key))


def read_humaneval(row: Row) -> Document:
    return document(as_text(row["prompt"], "prompt") + as_text(row["canonical_solution"], "canonical_solution"))


def read_pair(row: Row) -> Conversation:
    """Also Alpaca and its kin, where `input` continues the prompt and `history` comes before it."""
    asked = first_filled(row, PROMPT_KEYS) or "prompt"
    answered = "generation" if "generation" in row and row.get("model_name") else first_filled(row, ANSWER_KEYS)
    if answered in (None, "generation") and row.get("generation", "") is None:
        raise Unusable("failed", "the teacher's generation is null")
    turns = side_turns(row.get(asked), "user", asked)
    if (more := first_filled(row, ("input", "context"))) and more != asked and len(turns) == 1:
        turns = [Turn("user", f"{turns[0].content}\n{as_text(row[more], more)}")]
    if asked == "instruction" and len(turns) == 1:
        turns = _belle_turns(turns[0].content) or turns
    if row.get("history"):
        turns = _history(row["history"]) + turns
    require_finished(row.get("finish_reason"))
    return _pair(
        row, turns, side_turns(row.get(answered or "output"), "assistant", answered or "output", reasoning_of(row))
    )


def read_fields(row: Row, fields: Fields) -> Document | Conversation:
    """The shape that the recipe states."""

    def part(name: str) -> object:
        values = [look_up(row, key) for key in fields.keys(name)]
        if len(values) == 1 and isinstance(values[0], list) and any(isinstance(item, dict) for item in values[0]):
            return values[0]  # messages
        items = [
            item for value in values for item in (value if isinstance(value, list) else [value] if value != "" else [])
        ]
        return "\n".join(as_text(item, name) for item in items if item is not None)

    if fields.text:
        return document(as_text(part("text"), "text"))
    answer = side_turns(part("response"), "assistant", "response", as_text(part("reasoning"), "reasoning") or None)
    return _pair({"system": part("system")}, side_turns(part("prompt"), "user", "prompt"), answer)


def has_field(row: Row, key: str) -> bool:
    return clean_key(key) in row or clean_key(key.partition(".")[0]) in row


def document(text: str) -> Document:
    if is_blank(text):
        raise Unusable("empty", "has no text")
    return text


def require_finished(reason: object) -> None:
    """Drop an answer that the teacher did not end of its own accord."""
    if reason in ("length", "max_tokens", "model_context_window_exceeded", "pause_turn"):
        raise Unusable("truncated", f"the teacher stopped early: {reason}")
    if reason == "content_filter":
        raise Unusable("filtered", "the provider's content filter stopped the answer")
    if reason == "refusal":
        raise Unusable("refused", "the teacher refused")
    if reason in ("abort", "error"):
        raise Unusable("failed", f"the teacher stopped with: {reason}")


def _pair(row: Row, prompt: list[Turn], answer: list[Turn]) -> Conversation:
    pair = conversation(row, prompt + answer)
    if all(is_blank(turn.content) for turn in prompt):
        raise Unusable("no_prompt", "the prompt is missing or empty")
    return pair


def look_up(row: Row, key: str) -> object:
    """A key's value. Dots lead into nested objects."""
    if clean_key(key) in row:
        return row[clean_key(key)]
    value: object = row
    for step in map(clean_key, key.split(".")):
        value = (
            next((item for name, item in value.items() if clean_key(name) == step), None)
            if isinstance(value, dict)
            else None
        )
    return value


def _history(history: object) -> list[Turn]:
    turns: list[Turn] = []
    for item in as_list(history, "history"):
        if isinstance(item, list) and len(item) == 2:
            turns += [Turn("user", as_text(item[0], "history")), answer_turn(as_text(item[1], "history"))]
        else:
            turns += turns_of([item], "history")
    return turns


def _belle_turns(instruction: str) -> list[Turn] | None:
    """BELLE writes earlier turns into the instruction, and ends it with an open `Assistant:`."""
    if not instruction.startswith("Human:"):
        return None
    parts = BELLE_SPEAKER.split(instruction)[1:]
    speakers, texts = parts[::2], parts[1::2]
    if speakers != ["Human", "Assistant"] * (len(speakers) // 2) or not is_blank(texts[-1]):
        return None
    return [Turn("assistant" if number % 2 else "user", text) for number, text in enumerate(texts[:-1])]
