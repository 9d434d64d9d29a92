"""Apply a reading to a row that has its prompt and its answers under keys of their own, or is a document."""

import re
from collections.abc import Callable
from dataclasses import replace

import msgspec

from molecule_assets.core.records import (
    NO_ANSWER_YET,
    UNREADABLE,
    Conversation,
    Document,
    Drop,
    Record,
    Turn,
    gold_text,
)
from molecule_assets.reading.shapes.answers import Answer, BadAnswer, complete, has_answer, with_verdict
from molecule_assets.reading.shapes.messages import require_text_only
from molecule_assets.reading.shapes.options import NUMBERED_ANSWERS, as_letter, options_in
from molecule_assets.reading.shapes.outcome import (
    STOP_KEYS,
    VERDICT_KEYS,
    require_finished,
    require_good_stop,
    verdict_against,
    verdict_of,
)
from molecule_assets.reading.shapes.prompts import Prompt, as_context, prompt_of_row, with_system_and_tools
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.reasoning import reasoning_of
from molecule_assets.reading.shapes.responses import answers_from, samples_in
from molecule_assets.reading.shapes.templated import take_transcript_apart
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    as_list,
    as_row,
    as_text,
    as_texts,
    from_cell,
    is_blank,
    look_up,
)
from molecule_assets.reading.shapes.vocabulary import keys_of

Read = Callable[[Row, Reading], list[Record]]
MAY_BE_NUMBERED = frozenset({*keys_of("result", "gold"), "label", "correct"})
# Lists that run beside a list of samples, and the key that each has in a sample of its own.
BESIDE_SAMPLES = {
    **{key: key for key in (*STOP_KEYS, *VERDICT_KEYS)},
    "finish_reasons": "finish_reason",
    "stop_reasons": "stop_reason",
    "is_reasoning_complete": "finished",
    "labels": "label",
}
NO_PROMPT = Drop("no_prompt", "the prompt is missing or empty")


def read_document(row: Row, reading: Reading) -> list[Record]:
    require_good_stop(row)
    text = ""
    for key, _ in reading.keys:
        value = row[key]
        if isinstance(value, list) and value:
            raise Unusable("unknown_shape", f"{key} is a list")
        if value or not isinstance(value, list | dict):  # an empty list or object is no text
            text += as_text(value, key)
    return [document(text)]


def read_pair(row: Row, reading: Reading) -> list[Record]:
    return records_from_row(row, reading, prompt_of_row(row, reading))


def read_stem(row: Row, reading: Reading) -> list[Record]:
    """A row whose question is an object with its stem and its choices, as ARC's and CommonsenseQA's are."""
    question = as_row(row["question"], "question")
    flat = Reading(reading.shape, (("question", "prompt"), ("choices", "options"), *reading.keys[1:]))
    return read_pair({**row, "question": question["stem"], "choices": question["choices"]}, flat)


def read_spans(row: Row, reading: Reading) -> list[Record]:
    """A row whose answers are spans of its passage, as SQuAD's are. Each is a sample."""
    texts = as_list(as_row(row["answers"], "answers")["text"], "answers.text")
    flat = Reading(reading.shape, (*reading.keys[:-1], ("answers", "samples")))
    return read_pair({**row, "answers": texts}, flat)


def read_prompt(row: Row, reading: Reading) -> list[Record]:
    require_text_only(row)
    return [prompt_alone(prompt_of_row(row, reading), NO_ANSWER_YET, gold_of(row, reading))]


def read_transcripts(row: Row, reading: Reading) -> list[Record]:
    """A pair whose two sides are each a whole conversation. What they share is the prompt."""
    chosen = whole_conversation(row, reading.first("chosen"))
    if chosen is None:
        raise Unusable("unknown_shape", "its chosen answer has no prompt")
    rejected = whole_conversation(row, reading.first("rejected")) or []
    last_question = max((number for number, turn in enumerate(chosen) if turn.role == "user"), default=-1)
    differences = (number for number, (good, bad) in enumerate(zip(chosen, rejected, strict=False)) if good != bad)
    shared = next(differences, len(chosen))
    cut = shared if shared <= last_question and chosen[shared].role == "assistant" else last_question + 1
    require_finished(row)
    verdict = verdict_against(row)
    if verdict:
        raise Unusable(verdict.reason, verdict.detail)
    require_text_only(row)
    conversation = complete(with_system_and_tools(row, Prompt(as_context(chosen[:cut]))), chosen[cut:])
    is_a_pair = shared >= cut and has_answer(rejected[cut:])
    return [msgspec.structs.replace(conversation, rejected=tuple(rejected[cut:] if is_a_pair else ()))]


def whole_conversation(row: Row, key: str | None) -> list[Turn] | None:
    """The turns under a key, if they start before the answer."""
    value = row.get(key or "")
    if isinstance(value, str):
        return take_transcript_apart(value)
    if isinstance(value, list) and isinstance(value[0], dict):
        turns = answers_from(value, str(key))[0]
        return turns if isinstance(turns, list) and turns and turns[0].role in ("system", "user") else None
    return None


def records_from_row(row: Row, reading: Reading, prompt: Prompt) -> list[Record]:
    """A record for each of a row's answers, with what the row says of it: finished, good, its rival and its gold."""
    require_text_only(row)
    key = reading.first("response") or reading.of("samples")[0]
    gold, value = gold_of(row, reading), row[key]
    verdict = verdict_against(row, str(value) if isinstance(value, str | bool) else "")
    try:
        require_finished(row)
        answers = _answers_under(row, reading, key, gold)
    except Unusable as unusable:
        answers = [unusable.drop]
    rejected = rejected_of(row, reading)
    return [make_conversation(prompt, with_verdict(answer, verdict), gold, rejected) for answer in answers]


def records_from_response(
    row: Row, reading: Reading, prompt: Prompt, decode: Callable[[Row], list[Answer]]
) -> list[Record]:
    """A record for each answer in a provider's response."""
    try:
        answers = decode(row)
    except Unusable as unusable:
        answers = [unusable.drop]
    gold, verdict = gold_of(row, reading), verdict_against(row)
    return [make_conversation(prompt, with_verdict(answer, verdict), gold) for answer in answers]


def make_conversation(
    prompt: Prompt, answer: Answer, gold: str | None = None, rejected: tuple[Turn, ...] = ()
) -> Record:
    if isinstance(answer, Drop):
        return failed_record(prompt, answer, gold)
    turns, fault = answer if isinstance(answer, BadAnswer) else (answer, None)
    try:
        if turns and turns[0].role != "assistant" and _repeats(prompt, turns):
            system = [turn for turn in prompt.turns[:1] if turn.role == "system" and turns[0].role != "system"]
            prompt = replace(prompt, turns=system)
        conversation = complete(prompt, turns)
    except Unusable as unusable:
        return failed_record(prompt, unusable.drop, gold)
    if all(is_blank(turn.content) for turn in conversation.turns if turn.role not in ("assistant", "system")):
        return NO_PROMPT
    if gold or rejected or fault:
        return Conversation(conversation.turns, conversation.tools, rejected, gold, fault)
    return conversation


def failed_record(prompt: Prompt, drop: Drop, gold: str | None = None) -> Record:
    """A teacher's failure. It keeps its prompt, which can be sent again, and its gold, which serves other answers."""
    has_question = any(turn.role == "user" and not is_blank(turn.content) for turn in prompt.turns)
    if not has_question or drop.reason in UNREADABLE or drop.reason in ("non_text", "missing_context"):
        return drop
    return Conversation(tuple(prompt.turns), prompt.tools, gold=gold, fault=drop)


def prompt_alone(prompt: Prompt, why: Drop, gold: str | None) -> Record:
    record = failed_record(prompt, why, gold)
    return NO_PROMPT if record is why else record


def document(text: str) -> Document:
    if is_blank(text):
        raise Unusable("empty", "has no text")
    return text


def gold_of(row: Row, reading: Reading) -> str | None:
    key = reading.first("gold")
    return None if key is None else gold_from(_unnumbered(row, reading, key))


def gold_from(value: object) -> str | None:
    texts = as_texts(value, "gold")
    return gold_text(texts) if texts else None


def rejected_of(row: Row, reading: Reading) -> tuple[Turn, ...]:
    """The rejected answer. One that cannot be read does not take the chosen one with it."""
    key = reading.first("rejected")
    if key is None:
        return ()
    try:
        answer = answers_from(row[key], key)[0]
    except Unusable:
        return ()
    return tuple(answer) if isinstance(answer, list) and has_answer(answer) else ()


def _answers_under(row: Row, reading: Reading, key: str, gold: str | None) -> list[Answer]:
    value = _unnumbered(row, reading, key)
    if key == "generation" and value is None:
        raise Unusable("failed", "the teacher's generation is null")
    samples = from_cell(value) if reading.parts[key] == "samples" else None
    if isinstance(samples, list) and key == "completions" and "labels" in row:
        return [_joined_steps(samples, row)]
    if isinstance(samples, list):
        return samples_in(_with_their_lists(samples, row), key)
    if key == "explanation" and gold and not re.search(rf"(?a)(?<!\w){re.escape(gold)}(?!\w)", str(value)):
        value = f"{value}\n{gold}"  # unlike working, an explanation often does not give the result
    reasoning = reading.first("reasoning")
    return answers_from(value, key, reasoning and reasoning_of({reasoning: row[reasoning]}))


def _unnumbered(row: Row, reading: Reading, key: str) -> object:
    """A key's value, or its option's letter if it is a result or a gold that gives an option's place."""
    if key not in MAY_BE_NUMBERED or not reading.of("options"):
        return look_up(row, key)
    return as_letter(row[key], options_in(row, reading.of("options")), row.get(NUMBERED_ANSWERS))


def _repeats(prompt: Prompt, answer: list[Turn]) -> bool:
    """Whether the answer's messages are the whole conversation, prompt included."""
    asked = {turn.content for turn in answer if turn.role == "user"}
    return all(turn.content in asked for turn in prompt.turns if turn.role == "user")


def _joined_steps(steps: list[object], row: Row) -> Answer:
    """The answer of one of TRL's stepwise rows, which give its parts with a verdict on each."""
    if any(verdict_of("is_correct", label) is False for label in as_list(row["labels"], "labels")):
        raise Unusable("marked_bad", "labels calls a step wrong")
    return answers_from("\n".join(as_text(step, "a step") for step in steps), "completions")[0]


def _with_their_lists(samples: list[object], row: Row) -> list[object]:
    """Each sample as an object that also has its item of each list that runs beside the samples."""
    lists = {}
    for key in filter(row.__contains__, BESIDE_SAMPLES):
        values = from_cell(row[key])
        if isinstance(values, list) and len(values) == len(samples):
            lists[BESIDE_SAMPLES[key]] = values
    holders = [{"text": sample} if isinstance(sample, str) else sample for sample in samples]
    return [
        {name: values[number] for name, values in lists.items()} | holder if isinstance(holder, dict) else holder
        for number, holder in enumerate(holders)
    ]
