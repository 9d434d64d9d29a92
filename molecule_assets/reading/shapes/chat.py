"""Shapes that list their turns: OpenAI messages, ShareGPT, XTuner, Firefly, Gemini contents and OASST trees."""

from collections.abc import Iterator
from itertools import cycle

from msgspec.structs import replace

from molecule_assets.core.records import NO_ANSWER_YET, Conversation, Drop, Record, Turn
from molecule_assets.reading.shapes.answers import has_answer, no_answer
from molecule_assets.reading.shapes.messages import ROLES, message_turns, require_text_only, turns_of
from molecule_assets.reading.shapes.outcome import LAST_ANSWER_VERDICTS, require_finished, truth_of, verdict_against
from molecule_assets.reading.shapes.pairs import (
    failed_record,
    gold_of,
    prompt_alone,
    records_from_response,
    records_from_row,
    rejected_of,
)
from molecule_assets.reading.shapes.prompts import Prompt, as_context, with_system_and_tools
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.requests import item_turns, prompt_of_request
from molecule_assets.reading.shapes.responses import answers_of_response
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    as_list,
    as_row,
    clean_key,
    from_cell,
)

OTHER_REPLY = Drop("other_sample", "another reply to the same message ranks higher")


def read_turns(row: Row, reading: Reading) -> list[Record]:
    """A whole conversation."""
    require_text_only(row)
    turns, gold = _turns(row, reading), gold_of(row, reading)
    if turns and all(turn.role != "assistant" for turn in turns):
        return [prompt_alone(with_system_and_tools(row, Prompt(turns)), NO_ANSWER_YET, gold)]
    try:
        require_finished(row)
        if not has_answer(turns):
            raise no_answer(turns)
    except Unusable as unusable:
        question = turns[: Conversation(tuple(turns)).prompt_length]
        return [failed_record(with_system_and_tools(row, Prompt(question)), unusable.drop, gold)]
    if any(truth_of(row.get(verdict)) is not None for verdict in LAST_ANSWER_VERDICTS):
        last_question = max((number for number, turn in enumerate(turns) if turn.role == "user"), default=0)
        turns = as_context(turns[:last_question]) + turns[last_question:]
    whole = with_system_and_tools(row, Prompt(turns))
    verdict = verdict_against(row, turns[-1].content)
    return [Conversation(tuple(whole.turns), whole.tools, rejected_of(row, reading), gold, verdict)]


def read_turns_and_answer(row: Row, reading: Reading) -> list[Record]:
    """Turns that are the prompt of an answer beside them."""
    return records_from_row(row, reading, with_system_and_tools(row, Prompt(as_context(_turns(row, reading)))))


def read_turns_and_response(row: Row, reading: Reading) -> list[Record]:
    """A provider's response, with its request's turns added. Ollama's goes on from a last turn of the assistant's."""
    require_text_only(row)
    key = reading.of("messages")[0]
    prompt = prompt_of_request({**row, "messages": as_list(row[key], key)}, continues="done" in row)
    return records_from_response(row, reading, prompt, answers_of_response)


def read_tree(row: Row, reading: Reading) -> list[Record]:
    """Open Assistant's tree: a conversation for each line of questions, with the best-ranked reply to each."""
    return list(_follow(as_row(row["prompt"], "prompt"), [])) or [Drop("no_answer", "no message has a reply")]


def ends_with_a_question(messages: object) -> bool:
    """Whether the last of some messages is the user's or a tool's."""
    messages = from_cell(messages)
    if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
        return False
    last = as_row(messages[-1], "a message")
    speaker = last.get("role") or last.get("from") or ("user" if "parts" in last else "")
    return ROLES.get(clean_key(str(speaker))) in ("user", "tool")


def _turns(row: Row, reading: Reading) -> list[Turn]:
    key = reading.of("messages")[0]
    items = as_list(row[key], key)
    if key == "conversations" and all(isinstance(item, str) for item in items):  # LIMA's, which take turns
        items = [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), items)]
    return item_turns(items, key) if key == "contents" else turns_of(items, key)


def _follow(question: Row, before: list[Turn]) -> Iterator[Record]:
    """A turn that several conversations share has labels in the first of them alone."""
    if _is_marked_bad(question):
        yield Drop("marked_bad", "a message is deleted, or failed its review")
        return
    replies = sorted(_replies(question), key=lambda reply: rank if type(rank := reply.get("rank")) is int else 1 << 30)
    best = next((reply for reply in replies if not _is_marked_bad(reply)), None)
    if best is not None:
        try:
            turns = [*before, *message_turns(question), *message_turns(best)]
            if not has_answer(turns):
                raise no_answer(turns)
        except Unusable as unusable:
            yield unusable.drop
        else:
            is_trained = False
            for follow_up in _replies(best):
                for record in _follow(follow_up, turns):
                    if isinstance(record, Conversation) and is_trained:
                        record = replace(record, turns=(*as_context(turns), *record.turns[len(turns) :]))
                    is_trained |= isinstance(record, Conversation)
                    yield record
            if not is_trained:
                yield Conversation(tuple(turns))
    for reply in replies:
        if reply is not best:
            yield (
                Drop("marked_bad", "a reply is deleted, or failed its review") if _is_marked_bad(reply) else OTHER_REPLY
            )


def _replies(message: Row) -> list[Row]:
    return [as_row(reply, "a reply") for reply in as_list(message.get("replies") or [], "replies")]


def _is_marked_bad(message: Row) -> bool:
    return message.get("deleted") is True or message.get("review_result") is False
