"""The shapes of row, and the choice of a row's reading from its keys' names and types."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from molecule_assets.reading.shapes import batch, chat, pairs
from molecule_assets.reading.shapes.choosing import (
    KeyParts,
    RowType,
    answer_keys,
    around_the_turns,
    gold_keys,
    prompt_keys,
    rejected_keys,
    signature,
    type_of_signature,
    with_gold,
)
from molecule_assets.reading.shapes.outcome import stop_reason_of
from molecule_assets.reading.shapes.pairs import Read
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.responses import RESPONSE_KEYS, is_response
from molecule_assets.reading.shapes.values import Row, as_row, from_cell
from molecule_assets.reading.shapes.vocabulary import keys_of, suggested_part

PLAIN_TEXT, TASK_AND_CODE, TREE, PROMPT_ALONE = "plain text", "task and code", "OASST tree", "prompt alone"
TURNS = {
    "messages": "OpenAI messages",
    "conversations": "ShareGPT",
    "conversation": "XTuner or Firefly",
    "contents": "Gemini contents",
}
# A list of objects under one of these is the real records of the file.
WRAPPERS = ("data", "records", "rows", "items", "example", "examples")


class Shape(NamedTuple):
    reading: Reading
    read: Read
    when: Callable[[Row], object] | None = None  # a test of what is nested in the row, which types alone do not show


def shape_of(row: Row) -> Shape | None:
    """The first shape that fits a row, whose keys are in lower case."""
    for shape in _shapes_for(*signature(row)):
        if shape.when is None or shape.when(row):
            return shape
    return None


def has_a_shape(header: Iterable[str]) -> bool:
    """Whether a table with these columns would be read. A prompt alone is too common a word to tell a header by."""
    keys = tuple(header)
    shapes = _shapes_for(keys, (str,) * len(keys))
    return any(shape.when is None and shape.reading.shape != PROMPT_ALONE for shape in shapes)


@lru_cache(maxsize=4096)
def _shapes_for(keys: tuple[str, ...], types: tuple[Any, ...]) -> list[Shape]:
    row = type_of_signature(keys, types)
    return [*_conversations(row), *_provider_rows(row), *_pairs(row), *_documents(row), *_incomplete_rows(row)]


def _shape(name: str, keys: KeyParts, read: Read, when: Callable[[Row], object] | None = None) -> Shape:
    return Shape(Reading(name, tuple(keys)), read, when)


def _conversations(row: RowType) -> Iterator[Shape]:
    for chosen in row.present("chosen", of=(str, list))[:1]:
        keys = [(chosen, "chosen"), *((key, "rejected") for key in row.present("rejected")[:1]), *around_the_turns(row)]
        is_alone = row.present("rejected") and not row.present("prompt", "messages")
        when = None if is_alone else partial(pairs.whole_conversation, key=chosen)
        yield _shape("chosen and rejected conversations", keys, pairs.read_transcripts, when)
    for key in row.present("messages")[:1]:
        if key == "contents" and row.types[key] is not list:
            continue
        keys = [(key, "messages"), *around_the_turns(row)]
        if _has_a_response(row):
            yield _shape(TURNS[key], keys + _response_keys(row), chat.read_turns_and_response, is_response)
        if answer_keys(row):
            is_asking = partial(_ends_with_a_question, key)
            yield _shape(TURNS[key], keys + answer_keys(row), chat.read_turns_and_answer, is_asking)
        yield _shape(TURNS[key], keys + rejected_keys(row) + gold_keys(row), chat.read_turns)
    if row.types.get("prompt") is dict:
        yield _shape(TREE, [("prompt", "messages")], chat.read_tree, _holds_replies)


def _provider_rows(row: RowType) -> Iterator[Shape]:
    """Requests to a provider, and its results."""

    def mapped(request: str | None, *results: str) -> KeyParts:
        keys = [(key, "id") for key in ("custom_id", "key") if key in row.types]
        keys += [(key, "provider's response") for key in results if key in row.types]
        return [*keys, (request, "request"), *gold_keys(row)] if request else keys

    has, results = row.types.keys(), ("response", "error", "status")
    if has >= {"custom_id", "body"}:
        yield _shape("OpenAI batch request", mapped("body"), batch.read_openai_request)
    if has >= {"custom_id", "params"}:
        yield _shape("Anthropic batch request", mapped("params"), batch.read_anthropic_request)
    if has >= {"key", "request"} and has.isdisjoint(results):
        yield _shape("Gemini batch request", mapped("request"), batch.read_gemini_request)
    if "request" in has:
        yield _shape("request and response", mapped("request", *results), batch.read_exchange, _holds_a_request)
    if "modelinput" in has:
        yield _shape("Bedrock batch result", mapped("modelinput", "modeloutput", "error"), batch.read_exchange)
    if row.present("prompt"):
        return
    if has >= {"custom_id", "result"}:
        yield _shape("Anthropic batch result", mapped(None, "result"), batch.read_anthropic_result)
    if "custom_id" in has and not {"response", "error"}.isdisjoint({*has, *row.empty}):
        yield _shape("OpenAI or vLLM batch result", mapped(None, *results), batch.read_openai_result)
    if "key" in has and "text" not in has and any(row.types.get(key) is dict for key in results):
        yield _shape("Gemini batch result", mapped(None, *results), batch.read_gemini_result)


def _pairs(row: RowType) -> Iterator[Shape]:
    for asked in row.present("prompt")[:1]:
        prompt, answer = prompt_keys(row, asked), answer_keys(row)
        if _has_a_response(row) and not row.present("chosen", "response", "samples"):
            keys = [(key, part) for key, part in prompt if key != "choices"] + _response_keys(row)
            yield _shape("prompt and response", keys, batch.read_prompt_and_response, is_response)
        if row.types[asked] is dict and asked == "input" and row.present("chosen") and answer:
            keys = [(asked, "request"), *answer]
            yield _shape("OpenAI preference", keys, batch.read_request_and_answer, _holds_messages)
        if row.types[asked] is dict and asked == "question" and answer:
            keys = [(asked, "prompt and options"), *answer]
            yield _shape("question with a stem", keys, pairs.read_stem, _holds_a_stem)
        if row.types.get("answers") is dict and not answer:
            yield _shape("SQuAD", [*prompt, ("answers", "spans")], pairs.read_spans, _holds_spans)
        if asked == "prompt" and "canonical_solution" in row.types:
            yield _shape("HumanEval", [("prompt", "text"), ("canonical_solution", "text")], pairs.read_document)
        if "text" in row.types and not any(key in row.types for key, _ in answer[:1]):
            yield _shape(
                "prompt and text", prompt + with_gold(row, "text", "response"), pairs.read_pair, stop_reason_of
            )
        if answer and answer[0][0] in row.types:
            is_preference = any(part == "rejected" for _, part in answer)
            name = "preference" if is_preference else "Alpaca" if asked == "instruction" else "pair"
            yield _shape(name, prompt + answer, pairs.read_pair)
        elif answer and "text" not in row.types:
            yield _shape("pair", prompt + answer, pairs.read_pair)
    if row.types.get("code") is str and "text" in row.types:
        yield _shape(TASK_AND_CODE, prompt_keys(row, "text") + with_gold(row, "code", "response"), pairs.read_pair)


def _documents(row: RowType) -> Iterator[Shape]:
    """A text, unless the rest of a conversation seems to stand beside it."""
    when = _wraps_no_records if any(row.types.get(key) is list for key in WRAPPERS) else None
    if "text" in row.types:
        if not {"response", "answer", "completion", "output", *keys_of("chosen")} & row.types.keys():
            yield _shape(PLAIN_TEXT, [("text", "text")], pairs.read_document, when)
        return
    keys = {*row.types, *row.empty}
    if "role" not in row.types and not any(key in keys for key in keys_of("prompt")):
        if not any(suggested_part(key) == "prompt" and kind is not int for key, kind in row.types.items()):
            for key in row.present("text")[:1]:
                yield _shape(PLAIN_TEXT, [(key, "text")], pairs.read_document, when)


def _incomplete_rows(row: RowType) -> Iterator[Shape]:
    """A prompt with no answer, and the rows whose prompt or text is empty."""
    for asked in row.present("prompt")[:1]:
        yield _shape(PROMPT_ALONE, prompt_keys(row, asked) + gold_keys(row), pairs.read_prompt, _wraps_no_records)
    for asked in [key for key in keys_of("prompt") if key in row.empty][:1]:
        if answer_keys(row):
            yield _shape("pair", prompt_keys(row, asked) + answer_keys(row), pairs.read_pair)
        elif not any(map(suggested_part, row.types)):
            yield _shape(PROMPT_ALONE, prompt_keys(row, asked), pairs.read_prompt)
    if not any(map(suggested_part, row.types)):
        for key in keys_of("text", "messages"):
            if key in row.empty:
                yield _shape(PLAIN_TEXT, [(key, "text")], pairs.read_document)


def _has_a_response(row: RowType) -> bool:
    """Whether the row may itself be a provider's response, with its prompt added."""
    return not row.types.keys().isdisjoint(("choices", "candidates", "message"))


def _response_keys(row: RowType) -> KeyParts:
    keys = RESPONSE_KEYS.difference(keys_of("prompt", "messages", "system", "tools", "context"))
    return [(key, "provider's response") for key in row.types if key in keys] + gold_keys(row)


def _ends_with_a_question(key: str, row: Row) -> bool:
    return chat.ends_with_a_question(row[key])


def _holds_replies(row: Row) -> bool:
    return "replies" in as_row(row["prompt"], "prompt")


def _holds_a_request(row: Row) -> bool:
    return isinstance(from_cell(row["request"]), dict)


def _holds_messages(row: Row) -> bool:
    return "messages" in as_row(row["input"], "input")


def _holds_a_stem(row: Row) -> bool:
    return as_row(row["question"], "question").keys() >= {"stem", "choices"}


def _holds_spans(row: Row) -> bool:
    return as_row(row["answers"], "answers").keys() == {"text", "answer_start"}


def _wraps_no_records(row: Row) -> bool:
    values = (row.get(key) for key in WRAPPERS)
    return not any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)
