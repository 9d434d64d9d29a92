"""What inference jobs write: the requests and results of batch APIs, and vLLM's offline output."""

from collections.abc import Callable

from molecule_assets.records import BatchRequest, BatchResult, Conversation, Turn
from molecule_assets.sources.shapes.chat import conversation, message_turns, side_turns, turns_of
from molecule_assets.sources.shapes.pairs import require_finished
from molecule_assets.sources.shapes.values import Row, Unusable, answer_turn, as_list, as_row, as_text


def read_openai_request(row: Row) -> BatchRequest:
    return _request(row, "openai", "body")


def read_anthropic_request(row: Row) -> BatchRequest:
    return _request(row, "anthropic", "params")


def read_openai_result(row: Row) -> BatchResult:
    return _result(row, "openai", _openai_answer)


def read_anthropic_result(row: Row) -> BatchResult:
    return _result(row, "anthropic", _anthropic_answer)


def read_vllm_offline(row: Row) -> Conversation:
    output = _first(row["outputs"], "outputs")
    require_finished("length" if row.get("finished") is False else output.get("finish_reason"))
    if not row["prompt"]:
        raise Unusable("no_prompt", "the prompt is missing or empty")
    return conversation(
        row, [*side_turns(row["prompt"], "user", "prompt"), answer_turn(as_text(output.get("text"), "text"))]
    )


def _request(row: Row, api: str, key: str) -> BatchRequest:
    body = as_row(row[key], key)
    if body.get("messages"):
        turns = turns_of(body["messages"], "messages")
    elif body.get("prompt"):
        turns = side_turns(body["prompt"], "user", "prompt")
    else:
        raise Unusable("bad_record", "this request has neither messages nor a prompt")
    return BatchRequest(as_text(row["custom_id"], "custom_id"), api, conversation(body, turns, answered=False))


def _result(row: Row, api: str, answer: Callable[[Row], list[Turn]]) -> BatchResult:
    """A failure keeps its id, so that its request is not also counted as unanswered."""
    custom_id = as_text(row["custom_id"], "custom_id")
    try:
        return BatchResult(custom_id, api, conversation({}, answer(row)))
    except Unusable as unusable:
        return BatchResult(custom_id, api, unusable.drop)


def _openai_answer(row: Row) -> list[Turn]:
    response = as_row(row.get("response") or {}, "response")
    body = as_row(response.get("body") or response, "body")  # older vLLM has no envelope
    error = row.get("error") or body.get("error")
    if (status := response.get("status_code")) not in (None, 200):
        raise Unusable("http_error", f"status {status}: {_message(error)}")
    if error:
        code = error.get("code") if isinstance(error, dict) else None
        reason = {"batch_expired": "expired", "batch_cancelled": "canceled"}.get(str(code), "failed")
        raise Unusable(reason, _message(error))
    choice = _first(body.get("choices"), "choices")
    require_finished(choice.get("finish_reason"))
    message = as_row(choice.get("message") or {"content": choice.get("text")}, "message")
    if message.get("refusal"):
        raise Unusable("refused", _message(message["refusal"]))
    return message_turns({**message, "role": "assistant"})


def _anthropic_answer(row: Row) -> list[Turn]:
    result = as_row(row["result"], "result")
    if (outcome := result.get("type")) in ("canceled", "expired"):
        raise Unusable(str(outcome), f"the request was {outcome} before it was answered")
    if outcome != "succeeded":
        raise Unusable("failed", _message(result.get("error")))
    message = as_row(result.get("message"), "message")
    require_finished(message.get("stop_reason"))
    return message_turns({"role": "assistant", "content": message.get("content")})


def _first(items: object, what: str) -> Row:
    if not (listed := as_list(items, what)):
        raise Unusable("no_answer", f"{what} is empty")
    return as_row(listed[0], f"an item of {what}")


def _message(error: object) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        error = inner
    return str(error or "no message")[:200]
