"""The shape that the recipe states, with `fields`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from molecule_assets.records import Record, gold_text
from molecule_assets.settings import Fields
from molecule_assets.sources.shapes.answers import SAMPLE_TEXTS, Answer, answers_from, attempt, judged
from molecule_assets.sources.shapes.messages import require_text_only
from molecule_assets.sources.shapes.outcome import require_finished, require_good_stop, verdict_against
from molecule_assets.sources.shapes.pairs import BESIDE_SAMPLES, SURE_GOLD_KEYS, document, finish
from molecule_assets.sources.shapes.prompts import history_turns, prompt_from, with_system_and_tools
from molecule_assets.sources.shapes.values import (
    Row,
    Unusable,
    as_row,
    as_text,
    clean_key,
    first_filled,
    from_cell,
    is_message,
    look_up,
    reasoning_of,
    to_json_text,
)

ANSWER_TEXTS = (*SAMPLE_TEXTS, "content", "message", "answer")


def read_fields(written: Row, fields: Fields) -> list[Record]:
    """`written` has its keys as the file spells them. What the rest of the row says against the answer still holds."""
    needed = fields.keys("text", "prompt", "response")
    if not any(has_field(written, key) for key in fields.keys("answers")):  # one teacher may have missed a row
        needed += fields.keys("answers")
    if missing := [key for key in needed if not has_field(written, key)]:
        found = ", ".join(list(written)[:12])
        raise Unusable("unknown_shape", f"fields names {missing[0]}, but the keys are {found}. Correct fields")
    named = {clean_key(key) for key in fields.keys()}  # noqa: SIM118
    rest = {key: value for key, value in as_row(written, "the record").items() if key not in named}
    if fields.text:
        require_good_stop(rest)
        return [document(as_text(_part(written, fields, "text"), "text"))]

    require_text_only(rest)
    prompt = prompt_from(_part(written, fields, "prompt"), "prompt")
    history = [turn for key in fields.keys("history") for turn in history_turns(look_up(written, key) or [])]
    prompt = replace(prompt, turns=[*history, *prompt.turns])
    prompt = with_system_and_tools({"system": _part(written, fields, "system")}, prompt)
    reasoning, gold = as_text(_part(written, fields, "reasoning"), "reasoning") or None, _gold(written, fields)
    try:
        require_finished(rest)
        if fields.answers:
            stated = stated_answers(written, fields)
            answers = [attempt(partial(_one_of_several, answer, reasoning)) for answer in stated]
            verdict = verdict_against(rest)
        else:
            _require_finished_on_the_way(written, fields.keys("response"))
            response = _part(written, fields, "response")
            answers = answers_from(response, "response", reasoning)
            verdict = verdict_against(rest, response if isinstance(response, str) else "")
    except Unusable as unusable:
        answers, verdict = [unusable.drop], None
    return [finish(prompt, judged(answer, verdict), gold) for answer in answers]


class StatedAnswer(NamedTuple):
    value: object
    beside: Row  # the object that holds it, and the items that lists beside a list of answers have for it
    key: str | None  # where it has one of its own


def stated_answers(row: Row, fields: Fields) -> list[StatedAnswer]:
    """Each key of `fields.answers` gives one answer, a list of them, or as in `tries[].text`, one for each item."""
    answers = []
    for key in fields.keys("answers"):
        outer, is_inside_a_list, inner = key.partition("[]")
        value = look_up(row, outer)
        items = from_cell(value) if len(fields.keys("answers")) == 1 or is_inside_a_list else value
        if isinstance(items, list) and not (items and is_message(items[0])):
            lists = {name: one for name, one in row.items() if isinstance(one, list) and len(one) == len(items)}
            for number, item in enumerate(items):
                beside = {BESIDE_SAMPLES.get(name, name): one[number] for name, one in lists.items() if name != outer}
                is_named = isinstance(item, dict) and inner
                answer = look_up(item, inner.lstrip(".")) if is_named else item
                answers.append(StatedAnswer(answer, beside | item if isinstance(item, dict) else beside, None))
        else:
            holder = look_up(row, key.rpartition(".")[0]) if "." in key else None
            answers.append(StatedAnswer(value, holder if isinstance(holder, dict) else {}, key))
    return answers


def _one_of_several(answer: StatedAnswer, reasoning: str | None) -> Answer:
    """A verdict beside it is left to `where` and `verify`, and is warned of until one of them or `ignore` takes it."""
    beside = as_row(dict(answer.beside), "an answer")
    require_finished(beside)
    value = answer.value
    if (
        isinstance(value, dict)
        and not is_message(value)
        and (key := first_filled(as_row(value, "an answer"), ANSWER_TEXTS))
    ):
        value = as_row(value, "an answer")[key]
    return (answers_from(value, "an answer", reasoning or reasoning_of(beside)) or [[]])[0]


def _require_finished_on_the_way(row: Row, keys: list[str]) -> None:
    """Each object on the way to the answer may say how it ended."""
    for key in keys:
        while "." in key:
            if isinstance(holder := look_up(row, key := key.rpartition(".")[0]), dict):
                require_finished(as_row(holder, key))


def has_field(row: Row, key: str) -> bool:
    names = set(map(clean_key, row)) if key not in row else {clean_key(key)}
    return clean_key(key) in names or clean_key(key.partition(".")[0].removesuffix("[]")) in names


def _gold(row: Row, fields: Fields) -> str | None:
    """Beside `answers`, a key that can only be a gold is read without being named."""
    keys = fields.keys("gold") or [key for key in SURE_GOLD_KEYS if fields.answers and row.get(key) is not None][:1]
    values = [look_up(row, key) for key in keys]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = [to_json_text(item) if isinstance(item, dict) else as_text(item, "gold") for item in items]
    return gold_text(filled) if (filled := list(filter(None, texts))) else None


def _part(row: Row, fields: Fields, name: str) -> object:
    """Several keys, or a list of texts, are joined by newlines. Messages and objects are left as they are."""
    values = [look_up(row, key) for key in fields.keys(name)]
    if len(values) == 1 and name in ("prompt", "response", "system"):
        items = values[0] if isinstance(values[0], list) else values
        if any(isinstance(item, dict) for item in items):
            return values[0]
    lines = []
    for value in values:
        for item in value if isinstance(value, list) else [value] * (value != ""):
            if item is not None:
                lines.append(to_json_text(item) if isinstance(item, dict) and name != "text" else as_text(item, name))
    return "\n".join(lines)
