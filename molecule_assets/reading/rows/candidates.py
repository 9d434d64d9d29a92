"""The readings that a user may mean, where a file has none or its own is in doubt: one for each possible answer.

They are only offered. The user chooses, and each is tried on the file before it is shown.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from molecule_assets.reading.rows.labels import is_text, kind_of_key
from molecule_assets.reading.shapes.reading import SECOND_GOLD, Reading
from molecule_assets.reading.shapes.values import from_cell
from molecule_assets.reading.shapes.vocabulary import keys_of, suggested_part, words_of

MOST_ANSWERS = 3
DEEPEST_LEAF = 8
AS_LONG = 0.75
# Any other word before `answer` could mean that it is not the one to train on.
HARMLESS_QUALIFIERS = frozenset(
    "model teacher ai llm gpt chatgpt assistant bot agent doctor expert best good correct final full long gold "
    "reference target the my text value content".split()
)
ANSWER_PARTS = ("response", "gold", "working", "chosen")
# The part that a key takes beside a prompt, by what its name suggests.
BESIDE_A_PROMPT = {
    **{part: part for part in ("system", "history", "passage", "context", "options", "reasoning")},
    "prompt": "context",
    "text": "passage",
}
IN_WORDS = {
    **{part: f"the {part}" for part in ("prompt", "history", "options", "reasoning", "gold")},
    **dict.fromkeys(("passage", "context"), "part of the prompt"),
    "system": "the system prompt",
    "response": "the answer",
    "samples": "a list of answers",
}

Choice = tuple[str, dict[str, object]]  # what the user may mean, and the settings that say so


class Leaf(NamedTuple):
    """What the values under one key, such as `qas[].question`, are like."""

    characters: int = 0
    is_text: bool = False  # whether some are more than a label
    is_several: bool = False  # whether some list on the way to it has more than one item


def leaves_of(rows: Iterable[object]) -> dict[str, Leaf]:
    """Each key that holds text or a number in some row, as `fields` names it, in the rows' order."""
    leaves: dict[str, Leaf] = {}
    for row in rows:
        for key, text, is_several in _values(row, "", is_several=False):
            known = leaves.get(key, Leaf())
            leaves[key] = Leaf(
                known.characters + len(text),
                known.is_text or is_text(_steps(key)[-1], text),
                known.is_several or is_several,
            )
    return leaves


def part_of_leaf(key: str) -> str | None:
    """The part that a key's name points to. `answers[].text` is an answer, and `answers[].start` nothing."""
    *outer, name = _steps(key)
    if outer and name.lower() in ("text", "value", "content"):
        return suggested_part(outer[-1])
    is_thinking = any(suggested_part(word) == "reasoning" for word in words_of(name))
    return "reasoning" if is_thinking else suggested_part(name)


def names_an_answer(key: str) -> bool:
    """Whether no word of a key's name could mean that it is not the answer to train on."""
    return all(word in HARMLESS_QUALIFIERS or suggested_part(word) for word in words_of(_steps(key)[-1]))


def settings_for(reading: Reading, replaced: Mapping[str, str] | None = None) -> dict[str, object]:
    """The setting that states a reading, with some keys given other parts. It may be empty."""
    keys = tuple((key, (replaced or {}).get(key, part)) for key, part in reading.keys)
    fields = Reading(reading.shape, keys).as_fields()
    return {"fields": fields} if fields else {}


def choices_beside(reading: Reading, unread: Collection[str], leaves: Mapping[str, Leaf]) -> Iterator[Choice]:
    """The ways to add unread keys to a reading: as its answer, as its gold, or as more of its prompt."""
    leaves = defaultdict(Leaf, leaves)
    named = _with_a_free_part(reading, [key for key in unread if "." not in key or not leaves[key].is_several])
    unnamed = _without_a_part(unread)
    answers = _possible_answers(reading, unread, leaves)
    lists = [key for key in answers if leaves[key].is_several and "." not in key]
    if "label" in unread and lists:  # it says which of them is right
        yield _choice(reading, named | {lists[0]: "options", "label": "response"}, unread)
        return
    yield from _with_another_prompt(reading, unread, leaves)
    for key in answers[:MOST_ANSWERS]:
        yield _choice(reading, named | {key: "samples" if leaves[key].is_several else "response"}, unread)
    golds = list(filter(_is_an_answer, unread))
    if golds and reading.shape and not reading.first("gold"):
        yield _choice(reading, named | {golds[0]: "gold"}, unread)
    if (reading.first("response") or reading.first("samples")) and (named or len(unnamed) == 1):
        yield _choice(reading, named or {unnamed[0]: "context"}, unread)


def choices_for(leaves: Mapping[str, Leaf]) -> Iterator[Choice]:
    """The ways to read rows of no known shape, if some key is named as a prompt, an answer or its options."""
    parts = {key: part_of_leaf(key) for key in leaves if kind_of_key(_steps(key)[-1]) != "ignored"}
    if "options" in parts.values() and "label" in parts:
        parts["label"] = "response"
    keys = [key for key, part in parts.items() if part or leaves[key].is_text]
    prompts = [[key] for key in keys if parts[key] == "prompt" and "." not in key]
    if not prompts and any(part in ANSWER_PARTS for part in parts.values()):
        texts = [key for key in keys if parts[key] in ("text", "passage", "context") and "." not in key]
        texts = texts or [key for key in keys if parts[key] is None and "." not in key]
        prompts = [[key] for key in sorted(texts, key=lambda key: -leaves[key].characters)]
        prompts = [texts, *prompts] if len(texts) == 2 else prompts
    for prompt in prompts:
        rivals = {parts[key] for key in prompt} - {None}
        others = [key for key in keys if key not in prompt and parts[key] not in rivals]
        reading = Reading("", tuple((key, "prompt") for key in prompt))
        for meaning, settings in choices_beside(reading, others, leaves):
            yield f"the prompt is {' with '.join(prompt)}, {meaning}", settings


def _with_another_prompt(reading: Reading, unread: Collection[str], leaves: Mapping[str, Leaf]) -> Iterator[Choice]:
    """The reading's answer to a key that is named as a prompt, and is about as long as its own or longer."""
    prompt = reading.first("prompt")
    answer = tuple((key, part) for key, part in reading.keys if part in ("response", "samples", "reasoning"))
    if not (reading.shape and prompt and answer):
        return
    keys = [key for key in unread if part_of_leaf(key) == "prompt" and "." not in key]
    for key in sorted(keys, key=len)[:1]:
        if leaves[key].characters >= AS_LONG * leaves[prompt].characters:
            meaning, settings = _choice(Reading(reading.shape, answer), {key: "prompt"}, unread)
            yield f"{prompt} is not the prompt, {meaning}", settings


def _possible_answers(reading: Reading, unread: Collection[str], leaves: Mapping[str, Leaf]) -> list[str]:
    """The keys that could be the answer, the likeliest first. What a teacher wrote has no rival."""
    answer = reading.first("response") or reading.first("samples")
    if answer and answer not in keys_of("result", "working", "gold"):
        return []
    inside = [key for key in leaves if key.lower().startswith(f"{answer}.")]
    named = [key for key in (*inside, *unread) if _is_an_answer(key) or key == "label"]
    if not answer:
        named += reading.of("gold")
    to_beat = sum(leaf.characters for key, leaf in leaves.items() if key.lower() == answer)
    longer = [key for key in _without_a_part(unread) if leaves[key].characters > to_beat]
    return named or sorted(longer, key=lambda key: -leaves[key].characters)


def _is_an_answer(key: str) -> bool:
    """Whether a key is named as an answer, and not as one of several among which another key chooses."""
    return part_of_leaf(key) in ANSWER_PARTS and names_an_answer(key) and not key[-1].isdigit()


def _without_a_part(keys: Iterable[str]) -> list[str]:
    """The keys that are not nested, and whose names point to no part."""
    return [key for key in keys if part_of_leaf(key) is None and "." not in key]


def _with_a_free_part(reading: Reading, keys: list[str]) -> dict[str, str]:
    """The keys whose names point to a part of the prompt, or to reasoning, that no other key has."""
    parts = {key: part_of_leaf(key) for key in keys}
    named = {key: BESIDE_A_PROMPT[part] for key, part in parts.items() if part in BESIDE_A_PROMPT}
    claimed = [*named.values(), *reading.parts.values()]
    return {
        key: part
        for key, part in named.items()
        if part in ("passage", "context") or claimed.count(part) == 1 or (part == "options" and not reading.of(part))
    }


def _choice(reading: Reading, added: Mapping[str, str], unread: Collection[str]) -> Choice:
    """The reading with more keys. A new answer makes the old one its gold, unless it is a part of that."""
    keys = {key: part for key, part in reading.keys if key not in added}
    answers = [key.lower() for key, part in added.items() if part in ("response", "samples")]
    for old in reading.of("response") if answers else ():
        keys[old] = SECOND_GOLD if reading.first("gold") or answers[0].startswith(f"{old}.") else "gold"
    by_part: dict[str, list[str]] = defaultdict(list)
    for key in (*added, *(key for key in unread if key not in added)):
        by_part[IN_WORDS[added[key]] if key in added else "not needed"].append(key)
    if len(by_part.get("not needed", ())) > MOST_ANSWERS:
        by_part["not needed"][1:] = ["the others"]
    meaning = ", ".join(
        f"{' and '.join(names)} {'are' if names[1:] else 'is'} {part}" for part, names in by_part.items()
    )
    return meaning, settings_for(Reading(reading.shape, tuple((keys | dict(added)).items())))


def _values(value: object, key: str, *, is_several: bool) -> Iterator[tuple[str, str, bool]]:
    value = from_cell(value)
    if key.count(".") > DEEPEST_LEAF:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values(item, f"{key}.{name}" if key else name, is_several=is_several)
    elif isinstance(value, list):
        for item in value:
            step = "[]" if isinstance(item, dict) else ""
            yield from _values(item, key + step, is_several=is_several or len(value) > 1)
    elif key and value not in (None, ""):
        yield key, str(value), is_several


def _steps(key: str) -> list[str]:
    return key.replace("[]", "").split(".")
