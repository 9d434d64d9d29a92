"""A row of the journal: a request, its whole response, and under `ask` what it was asked for."""

from typing import Annotated, Any, Literal

import msgspec

from molecule_assets.core.records import (
    JUDGEMENT,
    NO_SCORE,
    TO_ASK,
    UNREADABLE,
    Conversation,
    Drop,
    Record,
    Turn,
    drop_of,
)
from molecule_assets.core.redaction import quotation
from molecule_assets.reading.shapes.made import is_a_refusal, prompts_in
from molecule_assets.reading.shapes.pairs import make_conversation
from molecule_assets.reading.shapes.prompts import Prompt
from molecule_assets.reading.shapes.requests import prompt_of_request
from molecule_assets.reading.shapes.responses import answers_beside_error
from molecule_assets.reading.shapes.scores import Score, score_in
from molecule_assets.reading.shapes.values import Row, Unusable, as_row

Hash = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}\Z")]
Makes = Literal["answer", "document", "prompts", "score"]


class Ask(msgspec.Struct, frozen=True, omit_defaults=True):
    """Users keep these, so fields may only be added."""

    teacher: str
    request: Hash  # a hash of the request, which with `sample` names it
    sample: int
    about: Hash  # the id of the prompt, document or record
    makes: Makes = "answer"
    made_from: Hash | None = None  # the id of the document that it comes of
    hashes: list[Hash] = []  # its prompt's AS_ASKED, from before any rewriting
    rewritten_by: str | None = None  # the rewriters that had changed its prompt, which must not do so again
    gold: str | None = None  # these three serve once its prompt is no longer in the project
    is_val: bool = False
    row: Hash | None = None  # the record id of its prompt's row, which `filter.blocked` may list
    instruction: str | None = None  # what was added to the last message
    messages: list[Any] | None = None  # the student's prompt, where it cannot be had by taking that away
    cost: float = 0.0
    is_refused: bool = False  # whether the server will never take this request


class Usage(msgspec.Struct, frozen=True):
    prompt_tokens: int
    completion_tokens: int


def is_journal_row(row: object) -> bool:
    return type(row) is dict and type(row.get("ask")) is dict and type(row.get("request")) is dict


def usage_in(response: object) -> Usage | None:
    """Some providers leave the reasoning out of `completion_tokens`, and have it only in the total."""
    usage = response.get("usage") if isinstance(response, dict) else None
    if not isinstance(usage, dict):
        return None
    given, written, total = (usage.get(f"{name}_tokens") for name in ("prompt", "completion", "total"))
    if type(given) is not int or type(written) is not int or not 0 <= min(given, written) <= given + written < 1 << 31:
        return None
    return Usage(given, max(written, total - given) if type(total) is int and total < 1 << 31 else written)


def read_journal_row(row: Row, ask: Ask) -> tuple[list[Record], Score | None]:
    """What the teacher's reply makes, and the score that it gives, if it is a judge's."""
    try:
        prompt = _prompt_for_the_student(row["request"], ask)  # type: ignore[arg-type]
    except Unusable as unusable:
        return [unusable.drop], None
    try:
        (answer, *_) = answers_beside_error({"response": row.get("response"), "error": row.get("error")})
    except Unusable as unusable:
        answer = unusable.drop
    record = make_conversation(prompt, answer)
    fault = drop_of(record)
    if fault and fault.reason in UNREADABLE:  # the teacher is at fault, and not the file
        record = make_conversation(prompt, Drop("failed", f"its reply cannot be read: {fault.detail}"))
    if ask.makes == "answer":
        return [record], None
    fault = drop_of(record)
    if fault:
        return [Drop(NO_SCORE, f"it gave no reply ({fault.reason})") if ask.makes == "score" else fault], None
    assert isinstance(record, Conversation)
    reply = record.last_answer.content.strip()
    if ask.makes == "score":
        score = score_in(reply)
        if score is None:
            return [Drop(NO_SCORE, "its reply gives no score")], None
        return [Drop(JUDGEMENT, "it is a judge's score")], score
    if is_a_refusal(reply):
        return [Drop("refused", quotation(reply, 200))], None
    if ask.makes == "document":
        return [reply or Drop("no_answer", "the reply is empty")], None
    prompts: list[Record] = [Conversation((Turn("user", text),), fault=TO_ASK) for text in prompts_in(reply)]
    return prompts or [Drop("no_answer", "the reply has no prompt")], None


def _prompt_for_the_student(request: dict[str, Any], ask: Ask) -> Prompt:
    if ask.makes != "answer":
        return Prompt([Turn("user", "-")])  # only the reply is used
    messages = ask.messages or request.get("messages")
    if ask.instruction and not ask.messages and isinstance(messages, list) and messages:
        last = as_row(messages[-1], "a message")
        messages = [*messages[:-1], {**last, "content": str(last.get("content")).removesuffix(ask.instruction)}]
    return prompt_of_request({"messages": messages, "tools": request.get("tools")})
