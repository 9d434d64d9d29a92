"""Record shapes. Each is a function from a row to a record, and one line in `SHAPES`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from molecule_assets.records import Drop, Record
from molecule_assets.settings import Fields
from molecule_assets.sources.shapes import batch, chat, pairs
from molecule_assets.sources.shapes.pairs import ANSWER_KEYS, PROMPT_KEYS, TEXT_KEYS
from molecule_assets.sources.shapes.suggest import describe_unknown, wrapped_records
from molecule_assets.sources.shapes.values import Row, Unusable, as_row, is_message


@dataclass(frozen=True)
class Shape:
    name: str
    read: Callable[[Row], Record]
    needs: tuple[tuple[str, ...], ...]  # a row needs one key from each group
    unless: tuple[str, ...] = ()  # and none of these, whose text the shape would lose


def _all(*keys: str) -> tuple[tuple[str, ...], ...]:
    return tuple((key,) for key in keys)


PROMPT_LIKE = ("q", "user", "human", "inputs", "questions", "问题")
# The first shape that fits wins.
SHAPES = (
    Shape("OpenAI messages", chat.read_messages, _all("messages")),
    Shape("ShareGPT", chat.read_sharegpt, _all("conversations")),
    Shape("XTuner or Firefly", chat.read_rounds, _all("conversation")),
    Shape("OpenAI batch request", batch.read_openai_request, _all("custom_id", "body")),
    Shape("Anthropic batch request", batch.read_anthropic_request, _all("custom_id", "params")),
    Shape("Anthropic batch result", batch.read_anthropic_result, _all("custom_id", "result"), PROMPT_KEYS),
    Shape(
        "OpenAI or vLLM batch result", batch.read_openai_result, (("custom_id",), ("response", "error")), PROMPT_KEYS
    ),
    Shape("vLLM offline", batch.read_vllm_offline, _all("prompt", "outputs")),
    Shape("HumanEval", pairs.read_humaneval, _all("prompt", "canonical_solution")),
    Shape("distilabel", pairs.read_pair, _all("instruction", "generation")),
    Shape("Alpaca", pairs.read_pair, _all("instruction", "output")),
    Shape("R1 distil", pairs.read_pair, _all("input", "content", "reasoning_content")),
    Shape("pair", pairs.read_pair, (PROMPT_KEYS, ANSWER_KEYS)),
    Shape("plain text", pairs.read_plain_text, _all("text"), ("response", "answer", "completion", "output")),
    Shape("plain text", pairs.read_plain_text, (TEXT_KEYS[1:],), ("text", "role", *PROMPT_KEYS, *PROMPT_LIKE)),
)
# Keys that often hold part of a problem or its working. A pair that leaves one out says so in its shape's name.
OFTEN_WANTED = ("options", "choices", "rationale", "analysis", "explanation", "solution", "passage")


def to_record(value: object, fields: Fields | None) -> tuple[str | None, Record]:
    """A parsed value's shape and record. Whatever the value, a failure is a Drop and never an exception."""
    if type(value) is Drop:
        return None, value
    name = None
    try:
        if isinstance(value, str) and not fields:
            return "plain text", pairs.document(value)
        if isinstance(value, list) and value and is_message(value[0]):
            value = {"messages": value}
        row = as_row(value, "the record")
        if fields:
            if missing := [key for key in fields.keys("text", "prompt", "response") if not pairs.has_field(row, key)]:
                found = ", ".join(list(row)[:12])
                return None, Drop(
                    "unknown_shape", f"fields names {missing[0]}, but the keys are {found}. Correct fields"
                )
            name = "fields"
            return name, pairs.read_fields(row, fields)
        shape = _shape_of(tuple([key for key, item in row.items() if item is not None and item != ""]), tuple(row))
        if shape is None or _needs_settings(shape, row):
            return None, Drop("unknown_shape", describe_unknown(row))
        name = shape.name
        return name, shape.read(row)
    except Unusable as unusable:
        return name, unusable.drop


def names_a_shape(header: list[str], fields: Fields | None) -> bool:
    if fields:
        return all(pairs.has_field(dict.fromkeys(header), key) for key in fields.keys("text", "prompt", "response"))
    return _first_fit(header) is not None


@lru_cache(maxsize=1024)
def _shape_of(filled: tuple[str, ...], present: tuple[str, ...]) -> Shape | None:
    """Keys with a value decide, since a table of mixed shapes gives every row every key."""
    shape = _first_fit(filled)
    is_half_a_pair = shape and shape.read is pairs.read_plain_text and "text" not in filled
    if shape is None or is_half_a_pair:
        shape = _first_fit(present, filled) or shape or _first_fit(present)
    if shape and shape.read is pairs.read_pair:
        answer = next((key for key in ANSWER_KEYS if key in filled), None)
        prompt = next((key for key in PROMPT_KEYS if key in filled), None)
        wanted = (*OFTEN_WANTED, *PROMPT_KEYS[:-1], *ANSWER_KEYS)
        if unread := [key for key in filled if key in wanted and key not in (prompt, answer)]:
            return Shape(f"{shape.name} without {', '.join(unread)}", shape.read, shape.needs)
    return shape


def _first_fit(keys: Iterable[str], filled: Iterable[str] | None = None) -> Shape | None:
    """The first shape that `keys` fit; given `filled`, the first that also uses one of those."""
    keys = set(keys)
    for shape in SHAPES:
        if all(keys.intersection(group) for group in shape.needs) and not keys.intersection(shape.unless):
            if filled is None or any(set(filled).intersection(group) for group in shape.needs):
                return shape
    return None


def _needs_settings(shape: Shape, row: Row) -> bool:
    """Whether familiar keys hold something unfamiliar: lines to be joined, or other records."""
    if shape.read is not pairs.read_pair and shape.read is not pairs.read_plain_text:
        return False
    for key, value in row.items():
        if type(value) is list and value:
            if key in PROMPT_KEYS or key in ANSWER_KEYS or key == "text":
                if not (is_message(value[0]) or (isinstance(value[0], dict) and "type" in value[0])):
                    return True
            elif shape.read is pairs.read_plain_text and isinstance(value[0], dict):
                path, inner = wrapped_records(row)
                if path and key in ("data", "records", "rows", "items", "examples") and inner:
                    return True
    return False
