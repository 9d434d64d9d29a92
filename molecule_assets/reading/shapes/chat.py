"""Shapes that list their turns: OpenAI messages, ShareGPT, XTuner, Firefly, Gemini contents and OASST trees."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from molecule_assets.core.records import Conversation, Drop, Record, Turn
from molecule_assets.reading.shapes.answers import SAMPLE_LISTS, answers_of_response, has_answer, is_response, no_answer
from molecule_assets.reading.shapes.messages import message_turns, require_text_only, turns_of
from molecule_assets.reading.shapes.outcome import LAST_ANSWER_VERDICTS, require_finished, truth_of, verdict_against
from molecule_assets.reading.shapes.pairs import ANSWER_KEYS, answer_key, answered, failed, gold_and_rejected, responded
from molecule_assets.reading.shapes.prompts import (
    Prompt,
    as_context,
    item_turns,
    prompt_of_request,
    with_system_and_tools,
)
from molecule_assets.reading.shapes.values import Row, Unusable, as_list, as_row, first_filled, is_message

ANSWER_BESIDE = frozenset({*ANSWER_KEYS, *SAMPLE_LISTS, "message"})
OTHER_REPLY = Drop("other_sample", "another reply to the same message ranks higher")


def read_turns(key: str, row: Row) -> list[Record]:
    """A whole conversation under `key` or, if an answer stands beside it, that answer's prompt."""
    require_text_only(row)
    if not ANSWER_BESIDE.isdisjoint(row) and (records := _with_answer_beside(key, row)):
        return records
    turns = item_turns(as_list(row[key], key), key) if key == "contents" else turns_of(row[key], key)
    gold, rejected = gold_and_rejected(row, key)
    try:
        require_finished(row)
        if not has_answer(turns):
            raise no_answer(turns)
    except Unusable as unusable:
        question = turns[: Conversation(tuple(turns)).prompt_length]
        return [failed(with_system_and_tools(row, Prompt(question)), unusable.drop, gold)]
    if any(truth_of(row.get(verdict)) is not None for verdict in LAST_ANSWER_VERDICTS):
        last_question = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
        turns = as_context(turns[:last_question]) + turns[last_question:]
    whole = with_system_and_tools(row, Prompt(turns))
    return [Conversation(tuple(whole.turns), whole.tools, rejected, gold, verdict_against(row, turns[-1].content))]


read_messages, read_sharegpt, read_rounds, read_contents = (
    partial(read_turns, key) for key in ("messages", "conversations", "conversation", "contents")
)


def read_tree(row: Row) -> list[Record]:
    """Open Assistant's tree: a conversation for each line of questions, with the best-ranked reply to each."""
    return list(_follow(as_row(row["prompt"], "prompt"), [])) or [Drop("no_answer", "no message has a reply")]


def _with_answer_beside(key: str, row: Row) -> list[Record]:
    messages = as_list(row[key], key)
    is_a_response = is_message(row.get("message")) or (
        first_filled(row, ("choices", "candidates")) and is_response(row)
    )
    if is_a_response:  # Ollama's chat goes on from a last turn of the assistant's
        prompt = prompt_of_request({**row, "messages": messages}, continues="done" in row)
        return responded(row, prompt, answers_of_response)
    turns = item_turns(messages, key) if key == "contents" else turns_of(messages, key)
    if turns and turns[-1].role in ("user", "tool") and (answered_under := answer_key(row)):
        return answered(row, with_system_and_tools(row, Prompt(as_context(turns))), answered_under)
    return []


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
