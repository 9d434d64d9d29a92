"""The shape that the recipe states, with `fields`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from molecule_assets.core.errors import counted
from molecule_assets.core.records import GOLD_ONLY, NO_ANSWER_YET, Drop, Record, Turn
from molecule_assets.reading.shapes.answers import Answer, attempt, with_verdict
from molecule_assets.reading.shapes.options import answer_number, as_letter, options_in, with_options
from molecule_assets.reading.shapes.outcome import require_finished, require_good_stop, verdict_against
from molecule_assets.reading.shapes.pairs import BESIDE_SAMPLES, document, gold_from, make_conversation, prompt_alone
from molecule_assets.reading.shapes.prompts import history_turns, prompt_from, with_system_and_tools
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.reasoning import reasoning_of
from molecule_assets.reading.shapes.responses import SAMPLE_TEXTS, answers_from
from molecule_assets.reading.shapes.values import (
    MOST_KEYS_SHOWN,
    Row,
    Unusable,
    as_row,
    as_text,
    clean_key,
    first_filled,
    from_cell,
    is_message,
    look_up,
    to_json_text,
)
from molecule_assets.reading.shapes.vocabulary import keys_of
from molecule_assets.recipe.sources import Fields

ANSWER_TEXTS = (*SAMPLE_TEXTS, "content", "message", "answer")
IN_AN_ANSWER_KEY = Drop(GOLD_ONLY, "it gives the gold for its prompt, and no answer")
STATED = "fields"  # the shape of such a reading
# These say something of an answer in the rows that we know, but in rows that need `fields` they may mean anything.
UNRELATED = frozenset({"status", "status_code", "label", "finished", "is_finished", "is_complete", "completed"})


@lru_cache(maxsize=64)
def stated_reading(fields: Fields) -> Reading:
    parts = {"answers": "samples"}
    keys = [(clean_key(key), parts.get(part, part)) for part in fields.__struct_fields__ for key in fields.keys(part)]
    return Reading(STATED, tuple(keys))


def read_fields(
    written: Row, fields: Fields, unheeded: Collection[str] = (), numbered_answers: str | None = None
) -> list[Record]:
    """The records of a row whose keys are as the file spells them.

    Of its other keys, only a stop reason and a named verdict are obeyed, and no verdict whose key is `unheeded`.
    """
    is_answer_key = not (fields.text or fields.response or fields.answers)
    needed = fields.keys("gold", "prompt") if is_answer_key else fields.keys("text", "prompt", "response")
    if not any(has_field(written, key) for key in fields.keys("answers")):  # one teacher may have missed a row
        needed += fields.keys("answers")
    if missing := [key for key in needed if not has_field(written, key)]:
        found = ", ".join(list(written)[:MOST_KEYS_SHOWN])
        raise Unusable("unknown_shape", f"fields names {missing[0]}, but the keys are {found}. Correct fields")
    left_out = stated_reading(fields).parts.keys() | UNRELATED
    rest = {key: value for key, value in as_row(written, "the record").items() if key not in left_out}
    if fields.text:
        require_good_stop(rest)
        return [document(as_text(_part(written, fields, "text"), "text"))]

    prompt = prompt_from(_part(written, fields, "prompt"), "prompt")
    options = options_in(written, fields.keys("options"))
    if fields.options:
        question = with_options(prompt.turns[-1].content, written, fields.keys("options"))
        prompt = replace(prompt, turns=[*prompt.turns[:-1], Turn("user", question)])
    history = [turn for key in fields.keys("history") for turn in history_turns(look_up(written, key) or [])]
    prompt = replace(prompt, turns=[*history, *prompt.turns])
    prompt = with_system_and_tools({"system": _part(written, fields, "system")}, prompt)
    reasoning = as_text(_part(written, fields, "reasoning"), "reasoning") or None
    gold = gold_from([as_letter(item, options, numbered_answers) for item in _gold_items(written, fields)])
    if is_answer_key:
        return [prompt_alone(prompt, IN_AN_ANSWER_KEY if gold else NO_ANSWER_YET, gold)]
    stated = stated_answers(written, fields.keys("answers")) if fields.answers else []
    if fields.scores:
        _require_a_score_each(written, fields.keys("scores"), len(stated))
    try:
        require_finished(rest)
        if fields.answers:
            answers = [attempt(partial(_one_of_several, answer, reasoning, unheeded)) for answer in stated]
            verdict = verdict_against(rest)
        else:
            _require_finished_on_the_way(written, fields.keys("response"))
            response = _part(written, fields, "response")
            if answer_number(response, options) is not None:
                response = as_letter(look_up(written, fields.keys("response")[0]), options, numbered_answers)
            answers = answers_from(response, "response", reasoning)
            verdict = verdict_against(rest, response if isinstance(response, str) else "")
    except Unusable as unusable:
        answers, verdict = [unusable.drop], None
    return [make_conversation(prompt, with_verdict(answer, verdict), gold) for answer in answers]


class StatedAnswer(NamedTuple):
    value: object
    beside: Row  # the object that holds it, and the items that lists beside a list of answers have for it
    key: str | None  # where it has one of its own


def stated_answers(row: Row, keys: Sequence[str]) -> list[StatedAnswer]:
    """Each key gives one answer, a list of them, or as in `tries[].text`, one for each item. Scores are found alike."""
    answers = []
    for key in keys:
        outer, is_inside_a_list, inner = key.partition("[]")
        value, holder = look_up(row, outer), look_up(row, outer.rpartition(".")[0]) if "." in outer else None
        holder = holder if isinstance(holder, dict) else {}
        items = from_cell(value) if len(keys) == 1 or is_inside_a_list else value
        if isinstance(items, list) and not (items and is_message(items[0])):
            others = {name: other for name, other in {**row, **holder}.items() if other is not value}
            for item, beside in zip(items, _items_beside(others, len(items)), strict=True):
                is_named = isinstance(item, dict) and inner
                answer = look_up(item, inner.lstrip(".")) if is_named else item
                answers.append(StatedAnswer(answer, beside | item if isinstance(item, dict) else beside, None))
        else:
            if isinstance(value, dict) and any(clean_key(name) in ANSWER_TEXTS for name in value):
                holder = holder | value  # an object around the answer, and not an answer that is an object
            answers.append(StatedAnswer(value, holder, key))
    if len(keys) > 1:  # a list of verdicts or stop reasons may run beside the keys too
        lists = {name: items for name, items in row.items() if clean_key(name) in BESIDE_SAMPLES}
        for number, beside in enumerate(_items_beside(lists, len(answers))):
            answers[number] = answers[number]._replace(beside={**beside, **answers[number].beside})
    return answers


def _items_beside(row: Row, count: int) -> list[dict[str, object]]:
    """For each of `count` answers, its item of every list that is as long."""
    lists = {}
    for name, value in row.items():
        own_name = BESIDE_SAMPLES.get(clean_key(name))
        if isinstance(items := from_cell(value) if own_name else value, list) and len(items) == count:
            lists[own_name or name] = items
    return [{name: items[number] for name, items in lists.items()} for number in range(count)]


def _require_a_score_each(row: Row, keys: list[str], answers: int) -> None:
    """A row may have no scores. With too few or too many, nothing says which is whose."""
    scores = stated_answers(row, keys)
    if len(scores) != answers and any(score.value is not None for score in scores):
        given = f"{counted(len(scores), 'score')} under {', '.join(keys)}"
        raise Unusable("bad_record", f"has {counted(answers, 'answer')}, but {given}")


def _one_of_several(answer: StatedAnswer, reasoning: str | None, unheeded: Collection[str]) -> Answer:
    beside = as_row(dict(answer.beside), "an answer")
    require_finished(beside)
    value = answer.value
    if isinstance(value, dict) and not is_message(value):
        holder = as_row(value, "an answer")
        text_key = first_filled(holder, ANSWER_TEXTS)
        if text_key:
            value = holder[text_key]
    read = (answers_from(value, "an answer", reasoning or reasoning_of(beside)) or [[]])[0]
    return with_verdict(read, verdict_against({key: said for key, said in beside.items() if key not in unheeded}))


def _require_finished_on_the_way(row: Row, keys: list[str]) -> None:
    """Each object on the way to the answer may say how it ended."""
    for key in keys:
        while "." in key:
            key = key.rpartition(".")[0]
            holder = look_up(row, key)
            if isinstance(holder, dict):
                require_finished(as_row(holder, key))


def has_field(row: Row, key: str) -> bool:
    names = set(map(clean_key, row)) if key not in row else {clean_key(key)}
    return clean_key(key) in names or clean_key(key.partition(".")[0].removesuffix("[]")) in names


def _gold_items(row: Row, fields: Fields) -> list[object]:
    """Beside `answers`, a key that can only be a gold is read without being named."""
    unnamed = [key for key in keys_of("gold") if fields.answers and key != "final_answer" and row.get(key) is not None]
    values = [look_up(row, key) for key in fields.keys("gold") or unnamed[:1]]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _part(row: Row, fields: Fields, name: str) -> object:
    """Several keys, or a list of texts, are joined by newlines. Messages and objects are left as they are."""
    values = [look_up(row, key) for key in fields.keys(name)]
    if len(values) == 1 and name in ("prompt", "response", "system"):
        items = values[0] if isinstance(values[0], list) else values
        if any(isinstance(item, dict) for item in items):
            return values[0]
    if name == "response" and "[]." in fields.keys(name)[0] and isinstance(values[0], list) and values[0][1:]:
        raise Unusable("unknown_shape", "fields.response gives several answers. Name them with fields.answers")
    lines = []
    for value in values:
        if value == "":
            continue
        for item in value if isinstance(value, list) else [value]:
            if item is not None and (item != "" or not any("[]." in key for key in fields.keys(name))):
                lines.append(to_json_text(item) if isinstance(item, dict) and name != "text" else as_text(item, name))
    return "\n".join(lines)
