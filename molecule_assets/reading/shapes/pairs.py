"""Shapes with one prompt and its answers under keys of their own, and plain documents."""

import re
from collections.abc import Callable
from dataclasses import replace

import msgspec

from molecule_assets.core.records import UNREADABLE, Conversation, Document, Drop, Record, Turn, gold_text
from molecule_assets.reading.shapes.answers import (
    Answer,
    BadAnswer,
    answers_from,
    complete,
    has_answer,
    judged,
    samples_in,
)
from molecule_assets.reading.shapes.messages import require_text_only
from molecule_assets.reading.shapes.outcome import (
    STOP_KEYS,
    VERDICT_KEYS,
    require_finished,
    require_good_stop,
    verdict_against,
    verdict_of,
)
from molecule_assets.reading.shapes.prompts import (
    PROMPT_KEYS,
    Prompt,
    as_context,
    options_of,
    prompt_of_row,
    with_system_and_tools,
)
from molecule_assets.reading.shapes.templated import take_transcript_apart
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    as_list,
    as_text,
    clean_key,
    first_filled,
    from_cell,
    is_blank,
    reasoning_of,
)

CHOSEN_KEYS = ("chosen", "chosen_response", "response_chosen", "chosen_messages")
REJECTED_KEYS = ("rejected", "rejected_response", "response_rejected", "rejected_messages")
SAMPLES_KEYS = ("outputs", "generations", "responses", "completions")
WRITTEN_KEYS = (
    *("generation", "output", "response", "completion", "content"),
    *("model_output", "model_response", "model_answer", "generated_solution", "generated_text"),
)
RESULT_KEYS = ("answer", "target")  # the answer, unless working stands beside it
WORKING_KEYS = ("solution", "rationale", "analysis", "explanation")
SURE_GOLD_KEYS = ("gold", "gold_answer", "ground_truth", "expected_answer", "reference_answer")
GOLD_KEYS = (*SURE_GOLD_KEYS, "final_answer", "correct")
ANSWER_KEYS = (*CHOSEN_KEYS, *WRITTEN_KEYS, *SAMPLES_KEYS, *RESULT_KEYS, "solution", "rationale", "code")
TEXT_KEYS = ("text", "content", "completion", "output")
LONGEST_RESULT = 100  # characters. A longer `answer` is a text in its own right
# Lists that run beside a list of samples, and the key that each has in a sample of its own.
BESIDE_SAMPLES = {
    **{key: key for key in (*STOP_KEYS, *VERDICT_KEYS)},
    "finish_reasons": "finish_reason",
    "stop_reasons": "stop_reason",
    "is_reasoning_complete": "finished",
    "labels": "label",
}
SENTENCE = re.compile(r"(?:[^\W\d]{2,}\W+){4}.*[.!?]\s*\Z|[一-鿿]{4}.*[一-鿿]{4}.*[。！？]\s*\Z", re.DOTALL)
ABOUT_THE_CODE = re.compile(
    r"(?i)\b(?:(?:this|following|given|above) (?:\w+ )?(?:code|snippet)|code (?:below|above)|fix the (?:bug|error))"
    r"|(?:这段|以下|下面的?|下列)代码"
)
PAST_THE_OPTIONS = "options count from 0"
BESIDE_AN_ANSWER = frozenset({*REJECTED_KEYS, *GOLD_KEYS, *RESULT_KEYS, "solution"})


def read_plain_text(row: Row) -> list[Record]:
    require_good_stop(row)
    key = first_filled(row, TEXT_KEYS) or "text"
    if isinstance(row.get(key), list) and row[key]:
        raise Unusable("unknown_shape", f"{key} is a list")
    return [document(as_text(row.get(key), key))]


def read_humaneval(row: Row) -> list[Record]:
    return [document(as_text(row["prompt"], "prompt") + as_text(row["canonical_solution"], "canonical_solution"))]


def read_pair(row: Row) -> list[Record]:
    """Also Alpaca and its kin, preference rows, and several samples for one prompt."""
    if "generation" in row and row["generation"] is None and (row.get("model_name") or not answer_key(row)):
        raise Unusable("failed", "the teacher's generation is null")
    return answered(row, prompt_of_row(row, first_filled(row, PROMPT_KEYS) or "prompt"), answer_key(row) or "output")


def read_prompt_and_text(row: Row) -> list[Record]:
    return answered(row, prompt_of_row(row, first_filled(row, PROMPT_KEYS) or "prompt"), "text")


def read_task_and_code(row: Row) -> list[Record]:
    return answered(row, prompt_of_row(row, "text"), "code")


def read_transcripts(row: Row) -> list[Record]:
    """`chosen` and `rejected` are each a whole conversation. What they share is the prompt."""
    chosen = whole_conversation(row, CHOSEN_KEYS) or []
    rejected = whole_conversation(row, REJECTED_KEYS) or []
    last_question = max((n for n, turn in enumerate(chosen) if turn.role == "user"), default=-1)
    shared = next((n for n, pair in enumerate(zip(chosen, rejected, strict=False)) if pair[0] != pair[1]), len(chosen))
    cut = shared if shared <= last_question and chosen[shared].role == "assistant" else last_question + 1
    require_finished(row)
    if verdict := verdict_against(row):
        raise Unusable(verdict.reason, verdict.detail)
    require_text_only(row)
    conversation = complete(with_system_and_tools(row, Prompt(as_context(chosen[:cut]))), chosen[cut:])
    is_a_pair = shared >= cut and has_answer(rejected[cut:])
    return [msgspec.structs.replace(conversation, rejected=tuple(rejected[cut:] if is_a_pair else ()))]


def gives_no_pair(row: object, record: Record) -> bool:
    """Whether a row with both sides of a pair gave its chosen answer alone."""
    if not isinstance(row, dict) or not isinstance(record, Conversation) or record.rejected or record.fault:
        return False
    sides = {clean_key(key): value for key, value in row.items() if not isinstance(value, bool)}
    return bool(first_filled(sides, CHOSEN_KEYS)) and not sides.keys().isdisjoint(REJECTED_KEYS)


def whole_conversation(row: Row, keys: tuple[str, ...]) -> list[Turn] | None:
    """The turns under the first of `keys`, if they start before the answer."""
    value = row.get(key := first_filled(row, keys) or "")
    if isinstance(value, str):
        return take_transcript_apart(value)
    if isinstance(value, list) and isinstance(value[0], dict):
        turns = answers_from(value, key)[0]
        return turns if isinstance(turns, list) and turns and turns[0].role in ("system", "user") else None
    return None


def answer_key(row: Row) -> str | None:
    """What a teacher wrote comes first, then the working, then the bare result."""
    if (key := first_filled(row, CHOSEN_KEYS)) and isinstance(row[key], str | dict | list):
        return key
    if key := first_filled(row, (*WRITTEN_KEYS, *SAMPLES_KEYS)):
        return key
    result, working = first_filled(row, RESULT_KEYS), first_filled(row, WORKING_KEYS)
    if result and working and isinstance(row[working], str):
        text = str(row[result])
        is_bare = len(text) <= LONGEST_RESULT and not SENTENCE.search(text)
        return working if is_bare and len(text) < len(str(row[working])) else result
    return result or working or first_filled(row, ("code",))


def answered(row: Row, prompt: Prompt, key: str) -> list[Record]:
    """A record for each sample under `key`, with what the row says of it: finished, good, its rival and its gold."""
    require_text_only(row)
    gold, rejected = gold_and_rejected(row, key)
    if key == "code" and prompt.turns and ABOUT_THE_CODE.search(prompt.turns[-1].content):
        raise Unusable("unknown_shape", "its prompt is about its code, which is then no answer")
    value = row.get(key)
    verdict = verdict_against(row, value if isinstance(value, str) else str(value) if isinstance(value, bool) else "")
    try:
        require_finished(row)
        answers = _answers_under(row, key, gold)
    except Unusable as unusable:
        answers = [unusable.drop]
    return [finish(prompt, judged(answer, verdict), gold, rejected) for answer in answers]


def responded(row: Row, prompt: Prompt, read: Callable[[Row], list[Answer]]) -> list[Record]:
    """A record for each answer in a provider's response."""
    gold = _gold(row, "") if not BESIDE_AN_ANSWER.isdisjoint(row) else None
    try:
        answers = read(row)
    except Unusable as unusable:
        answers = [unusable.drop]
    return [finish(prompt, judged(answer, verdict_against(row)), gold) for answer in answers]


def _answers_under(row: Row, key: str, gold: str | None) -> list[Answer]:
    value = row.get(key)
    if key == "completions" and "labels" in row and isinstance(steps := from_cell(value), list):
        return [_joined_steps(steps, row)]
    if key in SAMPLES_KEYS and isinstance(samples := from_cell(value), list):
        return samples_in(_with_their_lists(samples, row), key)
    if key in RESULT_KEYS:
        value = option_letter(row, key) or value
    elif key == "explanation" and gold and gold not in str(value):
        value = f"{value}\n{gold}"  # unlike working, an explanation often does not give the result
    return answers_from(value, key, reasoning_of(row))


def gold_and_rejected(row: Row, answered_under: str) -> tuple[str | None, tuple[Turn, ...]]:
    if BESIDE_AN_ANSWER.intersection(row) <= {answered_under}:
        return None, ()
    return _gold(row, answered_under), _rejected(row)


def finish(prompt: Prompt, answer: Answer, gold: str | None = None, rejected: tuple[Turn, ...] = ()) -> Record:
    if isinstance(answer, Drop):
        return failed(prompt, answer, gold)
    turns, fault = answer if isinstance(answer, BadAnswer) else (answer, None)
    try:
        if turns and turns[0].role != "assistant" and _repeats(prompt, turns):
            prompt = replace(
                prompt, turns=[turn for turn in prompt.turns[:1] if turn.role == "system" != turns[0].role]
            )
        conversation = complete(prompt, turns)
    except Unusable as unusable:
        return failed(prompt, unusable.drop, gold)
    if all(is_blank(turn.content) for turn in conversation.turns if turn.role not in ("assistant", "system")):
        return Drop("no_prompt", "the prompt is missing or empty")
    if gold or rejected or fault:
        return Conversation(conversation.turns, conversation.tools, rejected, gold, fault)
    return conversation


def failed(prompt: Prompt, drop: Drop, gold: str | None = None) -> Record:
    """A teacher's failure keeps its prompt, which can be sent again, and its gold, which serves other answers."""
    has_question = any(turn.role == "user" and not is_blank(turn.content) for turn in prompt.turns)
    if not has_question or drop.reason in UNREADABLE or drop.reason == "non_text":
        return drop
    return Conversation(tuple(prompt.turns), prompt.tools, gold=gold, fault=drop)


def option_letter(row: Row, key: str) -> str | None:
    """For an answer given as an option's place, which counts from 0 as in MMLU."""
    value = row.get(key)
    is_number = type(value) is int or (isinstance(value, str) and re.fullmatch(r"[0-9]{1,2}", value))
    if not is_number or not (options := options_of(row)):
        return None
    if isinstance(value, str) and any(value in option for option in options):
        return None
    if not 0 <= (place := int(str(value))) < len(options):
        if any(str(value) in option for option in options):
            return None
        raise Unusable("bad_record", f"{key} is {value}, but its {len(options)} {PAST_THE_OPTIONS}")
    return options[place][0]


def document(text: str) -> Document:
    if is_blank(text):
        raise Unusable("empty", "has no text")
    return text


def _repeats(prompt: Prompt, answer: list[Turn]) -> bool:
    """Whether the answer's messages are the whole conversation, prompt included."""
    asked = {turn.content for turn in answer if turn.role == "user"}
    return all(turn.content in asked for turn in prompt.turns if turn.role == "user")


def _gold(row: Row, answered_under: str) -> str | None:
    for key in (*GOLD_KEYS, *RESULT_KEYS, "solution"):
        value = row.get(key)
        if key == answered_under or value in (None, "", []) or (key == "correct" and _judges(row)):
            continue
        if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
            value = gold_text([as_text(item, key) for item in value])
        if not isinstance(value, dict | list):
            text = (key in RESULT_KEYS and option_letter(row, key)) or as_text(value, key)
            if key in GOLD_KEYS or len(text) <= LONGEST_RESULT:
                return text
    return None


def _judges(row: Row) -> bool:
    """Whether `correct` is a verdict, and not the right answer."""
    return verdict_of("correct" if options_of(row) else "is_correct", row["correct"]) is not None


def _rejected(row: Row) -> tuple[Turn, ...]:
    """A rejected answer that cannot be read does not take the chosen one with it."""
    if not (key := first_filled(row, REJECTED_KEYS)) or not isinstance(row[key], str | dict | list):
        return ()
    try:
        answer = answers_from(row[key], key)[0]
    except Unusable:
        return ()
    return tuple(answer) if isinstance(answer, list) and has_answer(answer) else ()


def _joined_steps(steps: list[object], row: Row) -> Answer:
    """TRL's stepwise rows: the parts of one answer, with a verdict on each."""
    if any(verdict_of("is_correct", label) is False for label in as_list(row["labels"], "labels")):
        raise Unusable("marked_bad", "labels calls a step wrong")
    return answers_from("\n".join(as_text(step, "a step") for step in steps), "completions")[0]


def _with_their_lists(samples: list[object], row: Row) -> list[object]:
    lists = {
        name: values
        for key, name in BESIDE_SAMPLES.items()
        if key in row and isinstance(values := from_cell(row[key]), list) and len(values) == len(samples)
    }
    holders = [{"text": sample} if isinstance(sample, str) else sample for sample in samples]
    return [
        {name: values[n] for name, values in lists.items()} | holder if isinstance(holder, dict) else holder
        for n, holder in enumerate(holders)
    ]
