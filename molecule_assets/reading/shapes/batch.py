"""What inference jobs write: requests and results in files of their own, or both on one line."""

from collections.abc import Callable

from msgspec.structs import replace

from molecule_assets.core.records import BatchRequest, BatchResult, Conversation, Drop, Record
from molecule_assets.reading.shapes.answers import (
    Answer,
    BadAnswer,
    answers_from,
    answers_of_response,
    complete,
    is_response,
    judged,
)
from molecule_assets.reading.shapes.outcome import http_error, message_of, require_finished, verdict_against
from molecule_assets.reading.shapes.pairs import failed, gold_and_rejected, responded
from molecule_assets.reading.shapes.prompts import PROMPT_KEYS, Prompt, prompt_of_request, prompt_of_row
from molecule_assets.reading.shapes.values import Row, Unusable, as_row, as_text, first_filled, from_cell

BATCH_FAULTS = {"batch_expired": "expired", "batch_cancelled": "canceled"}


def read_openai_request(row: Row) -> list[Record]:
    return _request(row, "custom_id", "openai", "body")


def read_anthropic_request(row: Row) -> list[Record]:
    return _request(row, "custom_id", "anthropic", "params")


def read_gemini_request(row: Row) -> list[Record]:
    return _request(row, "key", "gemini", "request")


def read_openai_result(row: Row) -> list[Record]:
    return _results(row, "custom_id", "openai", _answers_beside_error)


def read_anthropic_result(row: Row) -> list[Record]:
    return _results(row, "custom_id", "anthropic", _anthropic_answers)


def read_gemini_result(row: Row) -> list[Record]:
    return _results(row, "key", "gemini", _answers_beside_error)


def read_exchange(row: Row) -> list[Record]:
    """A request and its response on one line: a log, Vertex's batch output, or Bedrock's."""
    body = as_row(from_cell(row.get("request") or row.get("modelinput")), "the request")
    response = from_cell(row.get("response") or row.get("modeloutput"))
    is_anthropic = "anthropic_version" in body or (isinstance(response, dict) and response.get("type") == "message")
    prompt = prompt_of_request(body, continues=is_anthropic or "modelinput" in row)
    return responded({**row, "response": response}, prompt, _answers_beside_error)


def read_prompt_and_response(row: Row) -> list[Record]:
    """A provider's response, with the prompt added to it as one more key."""
    prompt = prompt_of_row({**row, "choices": None}, first_filled(row, PROMPT_KEYS) or "prompt")
    return responded(row, prompt, answers_of_response)


def joined_record(request: BatchRequest, answer: Conversation | Drop) -> Record:
    """The one record that a request and one of its answers make."""
    if isinstance(request.prompt, Drop):
        return request.prompt
    prompt = Prompt(request.prompt.turns, request.prompt.tools, request.prefill)
    try:
        if isinstance(answer, Drop):
            return answer if answer.reason == "other_sample" else failed(prompt, answer, request.prompt.gold)
        return replace(complete(prompt, answer.turns), gold=request.prompt.gold)
    except Unusable as unusable:
        return failed(prompt, unusable.drop)


def _request(row: Row, id_key: str, api: str, key: str) -> list[Record]:
    """A failure keeps its id, here and in a result, so that the pair is still one record."""
    custom_id = as_text(row[id_key], id_key)
    try:
        prompt = prompt_of_request(as_row(row[key], key), continues=api == "anthropic")
    except Unusable as unusable:
        return [BatchRequest(custom_id, api, unusable.drop)]
    gold = gold_and_rejected(row, key)[0]
    return [BatchRequest(custom_id, api, Conversation(tuple(prompt.turns), prompt.tools, gold=gold), prompt.prefill)]


def _results(row: Row, id_key: str, api: str, read: Callable[[Row], list[Answer]]) -> list[Record]:
    custom_id = as_text(row[id_key], id_key)
    try:
        answers = [judged(answer, verdict_against(row)) for answer in read(row)]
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
        return Drop("no_answer", "the answer is missing or empty") if unusable.drop.reason == "empty" else unusable.drop


def _answers_beside_error(row: Row) -> list[Answer]:
    response, error, status = row.get("response"), row.get("error"), row.get("status")
    if isinstance(response, dict) and response.get("status_code") not in (None, 200):
        inner = response.get("body") if isinstance(response.get("body"), dict) else response
        raise http_error(response["status_code"], error or inner)
    if error or (status and not response):  # Google's APIs put the error under status
        code = error.get("code") if isinstance(error, dict) else None
        raise Unusable(BATCH_FAULTS.get(str(code), "failed"), message_of(error or status, status))
    require_finished(row)
    if isinstance(response, dict) and ("role" not in response or is_response(as_row(response, "response"))):
        return answers_of_response(as_row(response, "response"))
    return answers_from(response, "response")


def _anthropic_answers(row: Row) -> list[Answer]:
    result = as_row(row["result"], "result")
    if (outcome := result.get("type")) in ("canceled", "expired"):
        raise Unusable(str(outcome), f"the request was {outcome} before it was answered")
    if outcome != "succeeded":
        raise Unusable("failed", message_of(result.get("error")))
    return answers_of_response(as_row(result.get("message"), "message"))
