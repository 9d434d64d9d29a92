"""What inference jobs write: requests and results in files of their own, or both on one line."""

from collections.abc import Callable

from molecule_assets.core.records import BatchRequest, BatchResult, Conversation, Drop, Record
from molecule_assets.reading.shapes.answers import EMPTY_ANSWER, Answer, BadAnswer, complete, with_verdict
from molecule_assets.reading.shapes.outcome import verdict_against
from molecule_assets.reading.shapes.pairs import (
    gold_of,
    make_conversation,
    records_from_response,
    records_from_row,
)
from molecule_assets.reading.shapes.prompts import Prompt, prompt_of_row
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.requests import prompt_of_request
from molecule_assets.reading.shapes.responses import (
    answers_beside_error,
    answers_of_response,
    anthropic_answers,
)
from molecule_assets.reading.shapes.values import Row, Unusable, as_row, as_text, from_cell


def read_openai_request(row: Row, reading: Reading) -> list[Record]:
    return _request(row, reading, "custom_id", "openai", "body")


def read_anthropic_request(row: Row, reading: Reading) -> list[Record]:
    return _request(row, reading, "custom_id", "anthropic", "params")


def read_gemini_request(row: Row, reading: Reading) -> list[Record]:
    return _request(row, reading, "key", "gemini", "request")


def read_openai_result(row: Row, reading: Reading) -> list[Record]:
    return _results(row, "custom_id", "openai", answers_beside_error)


def read_anthropic_result(row: Row, reading: Reading) -> list[Record]:
    return _results(row, "custom_id", "anthropic", anthropic_answers)


def read_gemini_result(row: Row, reading: Reading) -> list[Record]:
    return _results(row, "key", "gemini", answers_beside_error)


def read_exchange(row: Row, reading: Reading) -> list[Record]:
    """A request and its response on one line: a log, Vertex's batch output, or Bedrock's."""
    body = as_row(from_cell(row.get("request") or row.get("modelinput")), "the request")
    response = from_cell(row.get("response") or row.get("modeloutput"))
    is_anthropic = "anthropic_version" in body or (isinstance(response, dict) and response.get("type") == "message")
    prompt = prompt_of_request(body, continues=is_anthropic or "modelinput" in row)
    return records_from_response({**row, "response": response}, reading, prompt, answers_beside_error)


def read_prompt_and_response(row: Row, reading: Reading) -> list[Record]:
    """A provider's response, with the prompt added to it as one more key."""
    return records_from_response(row, reading, prompt_of_row(row, reading), answers_of_response)


def read_request_and_answer(row: Row, reading: Reading) -> list[Record]:
    """A row of OpenAI's preference format, whose prompt is a request."""
    return records_from_row(row, reading, prompt_of_request(as_row(row["input"], "input")))


def joined_record(request: BatchRequest, answer: Conversation | Drop) -> Record:
    """The one record that a request and one of its answers make."""
    if isinstance(request.prompt, Drop):
        return request.prompt
    prompt = Prompt(request.prompt.turns, request.prompt.tools, request.prefill, request.is_templated)
    if isinstance(answer, Drop) and answer.reason == "other_sample":
        return answer
    return make_conversation(prompt, answer if isinstance(answer, Drop) else list(answer.turns), request.prompt.gold)


def _request(row: Row, reading: Reading, id_key: str, api: str, key: str) -> list[Record]:
    """A failure keeps its id, here and in a result, so that the pair is still one record."""
    custom_id = as_text(row[id_key], id_key)
    try:
        prompt = prompt_of_request(as_row(row[key], key), continues=api == "anthropic")
    except Unusable as unusable:
        return [BatchRequest(custom_id, api, unusable.drop)]
    asked = Conversation(tuple(prompt.turns), prompt.tools, gold=gold_of(row, reading))
    return [BatchRequest(custom_id, api, asked, prompt.prefill, prompt.is_templated)]


def _results(row: Row, id_key: str, api: str, read: Callable[[Row], list[Answer]]) -> list[Record]:
    custom_id = as_text(row[id_key], id_key)
    try:
        answers = [with_verdict(answer, verdict_against(row)) for answer in read(row)]
    except Unusable as unusable:
        answers = [unusable.drop]
    return [
        BatchResult(custom_id, api, _usable(answer)) for answer in answers or [Drop("no_answer", "it has no choices")]
    ]


def _usable(answer: Answer) -> Conversation | Drop:
    if isinstance(answer, BadAnswer):
        return answer.verdict
    try:
        return answer if isinstance(answer, Drop) else complete(Prompt([]), answer)
    except Unusable as unusable:
        return EMPTY_ANSWER if unusable.drop.reason == "empty" else unusable.drop
