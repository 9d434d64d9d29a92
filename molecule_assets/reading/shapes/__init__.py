"""Record shapes. Each is a function from a row to its records, and one line in `SHAPES`."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from molecule_assets.core.records import BatchResult, Conversation, Drop, Record, drop_of
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.shapes import batch, chat, pairs
from molecule_assets.reading.shapes.answers import is_response
from molecule_assets.reading.shapes.benchmark import as_benchmark_row, benchmark_item
from molecule_assets.reading.shapes.fields import has_field, read_fields
from molecule_assets.reading.shapes.outcome import DETAIL_KEYS, STOP_KEYS, stop_reason_of
from molecule_assets.reading.shapes.pairs import ANSWER_KEYS, CHOSEN_KEYS, REJECTED_KEYS, RESULT_KEYS, TEXT_KEYS
from molecule_assets.reading.shapes.prompts import OPTION_KEYS, PROMPT_KEYS
from molecule_assets.reading.shapes.values import Row, Unusable, as_row, from_cell, is_message
from molecule_assets.recipe.sources import Fields

MOST_KEYS_SHOWN = 12
NUMBERED_ANSWER = "pair with the answer's number"
OTHER_SAMPLE = Drop("other_sample", "an earlier sample for the same prompt is used")


@dataclass(frozen=True)
class Shape:
    name: str
    read: Callable[[Row], list[Record]]
    needs: tuple[tuple[str, ...], ...]  # a row needs one key from each group
    unless: tuple[str, ...] = ()  # and none of these, whose text the shape would lose
    when: Callable[[Row], object] | None = None  # and values for which this is true
    gives_samples: bool = True  # whether its several records answer one prompt


def _all(*keys: str) -> tuple[tuple[str, ...], ...]:
    return tuple((key,) for key in keys)


def _is_object(key: str) -> Callable[[Row], bool]:
    return lambda row: isinstance(from_cell(row[key]), dict)


def _is_gemini_result(row: Row) -> bool:
    return any(isinstance(row.get(key), dict) for key in ("response", "error", "status"))


def _is_tree(row: Row) -> bool:
    return isinstance(row["prompt"], dict) and "replies" in row["prompt"]


def _is_code(row: Row) -> bool:
    """And not a language's or an error's code."""
    return isinstance(row["code"], str) and bool(re.search(r"[(={;\n]|\S \S+ \S", row["code"]))


def _has_numbered_answer(row: Row) -> bool:
    return (key := pairs.answer_key(row)) in RESULT_KEYS and bool(pairs.option_letter(row, str(key)))


def _wraps_no_records(row: Row) -> bool:
    lists = (row.get(key) for key in ("data", "records", "rows", "items", "examples")) if len(row) > 1 else ()
    return not any(isinstance(one, list) and one and isinstance(one[0], dict) for one in lists)


PROMPT_LIKE = ("q", "user", "human", "inputs", "questions", "问题")
ANSWER_LIKE = ("response", "answer", "completion", "output", *CHOSEN_KEYS)
# The first shape that fits wins.
SHAPES = (
    Shape(
        "chosen and rejected conversations",
        pairs.read_transcripts,
        (CHOSEN_KEYS,),
        when=lambda row: pairs.whole_conversation(row, CHOSEN_KEYS),
    ),
    Shape("OpenAI messages", chat.read_messages, _all("messages")),
    Shape("ShareGPT", chat.read_sharegpt, _all("conversations")),
    Shape("XTuner or Firefly", chat.read_rounds, _all("conversation")),
    Shape("Gemini contents", chat.read_contents, _all("contents"), when=lambda row: isinstance(row["contents"], list)),
    Shape("OASST tree", chat.read_tree, _all("prompt"), when=_is_tree, gives_samples=False),
    Shape("OpenAI batch request", batch.read_openai_request, _all("custom_id", "body")),
    Shape("Anthropic batch request", batch.read_anthropic_request, _all("custom_id", "params")),
    Shape("Gemini batch request", batch.read_gemini_request, _all("key", "request"), ("response", "error", "status")),
    Shape("request and response", batch.read_exchange, _all("request"), when=_is_object("request")),
    Shape("Bedrock batch result", batch.read_exchange, _all("modelinput")),
    Shape("Anthropic batch result", batch.read_anthropic_result, _all("custom_id", "result"), PROMPT_KEYS),
    Shape(
        "OpenAI or vLLM batch result", batch.read_openai_result, (("custom_id",), ("response", "error")), PROMPT_KEYS
    ),
    Shape(
        "Gemini batch result",
        batch.read_gemini_result,
        (("key",), ("response", "error", "status")),
        (*PROMPT_KEYS, "text"),
        when=_is_gemini_result,
    ),
    Shape(
        "prompt and response",
        batch.read_prompt_and_response,
        (PROMPT_KEYS, ("choices", "candidates", "message")),
        ANSWER_KEYS,
        when=is_response,
    ),
    Shape("preference", pairs.read_pair, (PROMPT_KEYS, CHOSEN_KEYS, REJECTED_KEYS)),
    Shape("vLLM offline", pairs.read_pair, _all("prompt", "outputs")),
    Shape("HumanEval", pairs.read_humaneval, _all("prompt", "canonical_solution")),
    Shape("distilabel", pairs.read_pair, (("instruction",), ("generation", "generations"))),
    Shape("Alpaca", pairs.read_pair, _all("instruction", "output")),
    Shape("R1 distil", pairs.read_pair, _all("input", "content", "reasoning_content")),
    Shape(NUMBERED_ANSWER, pairs.read_pair, (PROMPT_KEYS, RESULT_KEYS, (*OPTION_KEYS, "a")), when=_has_numbered_answer),
    Shape("pair", pairs.read_pair, (PROMPT_KEYS, ANSWER_KEYS)),
    Shape(
        "prompt and text",
        pairs.read_prompt_and_text,
        (PROMPT_KEYS, ("text",), (*STOP_KEYS, *DETAIL_KEYS)),
        when=stop_reason_of,
    ),
    Shape("task and code", pairs.read_task_and_code, _all("text", "code"), when=_is_code),
    Shape("plain text", pairs.read_plain_text, _all("text"), ANSWER_LIKE, when=_wraps_no_records),
    Shape(
        "plain text",
        pairs.read_plain_text,
        (TEXT_KEYS[1:],),
        ("text", "role", *PROMPT_KEYS, *PROMPT_LIKE),
        when=_wraps_no_records,
    ),
)


def to_records(
    value: object, fields: Fields | None, selects: bool = False, unheeded: Collection[str] = ()
) -> tuple[str | None, list[Record]]:
    """A parsed value's shape, and its one or more records. Whatever the value, a failure is a Drop, never an exception.

    Of several samples for one prompt, the first that can be used is, and the others are drops. If the domain
    `selects`, all are kept as candidates, and a teacher's failure keeps its prompt. A verdict beside one of
    `fields.answers` is not obeyed if its key is `unheeded`.
    """
    if type(value) is Drop:
        return None, [value]
    name = None
    try:
        if isinstance(value, str) and not fields:
            return "plain text", [pairs.document(value)]
        if isinstance(value, list) and value and is_message(value[0]):
            value = {"messages": value}
        row = as_row(value, "the record")
        if fields:
            name, records = "fields", read_fields(value if isinstance(value, dict) else row, fields, unheeded)
        elif shape := _shape_of(row):
            name = shape.name
            records = shape.read(row)
            if not shape.gives_samples:
                return name, records
        else:
            raise Unusable("unknown_shape", "no known record shape")
    except Unusable as unusable:
        drop = unusable.drop
        if drop.reason == "unknown_shape" and not fields and isinstance(value, dict):
            keys = ", ".join(excerpt(key, 40) for key in list(value)[:MOST_KEYS_SHOWN]) or "none"
            drop = Drop(drop.reason, f"{drop.detail} (found keys {keys})")
        return None if drop.reason == "unknown_shape" else name, [drop]
    if len(records) == 1:
        return name, [settled(records[0], selects)]
    records = [settled(record, selects) for record in records] or [Drop("no_answer", "the list of samples is empty")]
    return name, records if selects else _first_usable(records)


def settled(record: Record, selects: bool) -> Record:
    """Without selection a failure's prompt has no use. A bad answer always has, in a pair."""
    if type(record) is Conversation and record.fault and not selects and record.fault.reason != "marked_bad":
        return record.fault
    return record


def to_benchmark_records(value: object, fields: Fields | None) -> tuple[str | None, list[Record]]:
    if not isinstance(value, dict) or fields:
        return to_records(value, fields)
    row = as_benchmark_row(as_row(value, "the record"))
    name, records = to_records(row, None)
    item = benchmark_item(row, next((record for record in records if not isinstance(record, Drop)), records[0]))
    return name or (None if isinstance(item, Drop) else "questions"), [item]


def names_a_shape(header: list[str], fields: Fields | None) -> bool:
    """Whether a table with these columns would be read. `header` is in lower case."""
    if fields:
        return all(
            has_field(dict.fromkeys(header), key) for key in fields.keys("text", "prompt", "response", "answers")
        )
    is_transcripts = not set(header).isdisjoint(CHOSEN_KEYS) and not set(header).isdisjoint(REJECTED_KEYS)
    return is_transcripts or any(shape.when in (None, _wraps_no_records) for shape in _fitting(header))


def _shape_of(row: Row) -> Shape | None:
    filled = tuple([key for key, item in row.items() if item is not None and item != ""])
    for shape in _candidates(filled, tuple(row)):
        if shape.when is None or shape.when(row):
            return shape
    return None


@lru_cache(maxsize=1024)
def _candidates(filled: tuple[str, ...], present: tuple[str, ...]) -> list[Shape]:
    """Keys with a value decide first, since a table of mixed shapes gives every row every key."""
    by_values = _fitting(filled)
    by_keys = [shape for shape in _fitting(present) if shape.when in (None, _wraps_no_records)]
    partly_filled = [shape for shape in by_keys if any(set(filled).intersection(group) for group in shape.needs)]
    # An answer whose prompt is empty is half of a pair, and not a document.
    doubtful = [shape for shape in by_values if shape.read is pairs.read_plain_text and "text" not in filled]
    return [shape for shape in by_values if shape not in doubtful] + partly_filled + doubtful + by_keys


def _fitting(keys: Iterable[str]) -> list[Shape]:
    keys = set(keys)
    return [
        shape
        for shape in SHAPES
        if all(keys.intersection(group) for group in shape.needs) and not keys.intersection(shape.unless)
    ]


def _first_usable(samples: list[Record]) -> list[Record]:
    records: list[Record] = []
    is_taken = False
    for sample in samples:
        is_usable = drop_of(sample.answer if isinstance(sample, BatchResult) else sample) is None
        if is_usable and is_taken:
            sample = replace(sample, answer=OTHER_SAMPLE) if isinstance(sample, BatchResult) else OTHER_SAMPLE
        records.append(sample)
        is_taken |= is_usable
    return records
