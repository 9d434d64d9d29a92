"""What to say of a file whose rows have no known shape. Advice is right or absent.

A setting is suggested only if the keys' names point to one reading, and only after it has read the file's first rows.
Otherwise the keys are shown with an example each, and the choice is the user's.
"""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from string import ascii_uppercase

import msgspec

from molecule_assets.core.records import GOLD_ONLY, UNREADABLE, Drop
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.files.layout import TABLE_FORMATS, detect_layout
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats import read_values
from molecule_assets.reading.formats.json_tree import OutsideRecords
from molecule_assets.reading.formats.tables import looks_like_data
from molecule_assets.reading.rows.labels import is_label, words_of
from molecule_assets.reading.rows.unread import example_of
from molecule_assets.reading.shapes import MOST_KEYS_SHOWN, to_records
from molecule_assets.reading.shapes.pairs import SURE_GOLD_KEYS
from molecule_assets.reading.shapes.values import REASONING_KEYS, Row, clean_key, is_message
from molecule_assets.recipe.sources import SourceSettings

ROWS_TRIED = 200
# The part that a key's name points to, by its last word or by the whole of it.
PART_OF_WORD = {
    word: part
    for part, words in {
        "prompt": "q ask question questions query queries prompt prompts instruction problem input inputs user human "
        "问 问题 提问 题目 指令 输入",
        "response": "a answer answers reply response output outputs target targets completion solution assistant bot "
        "gpt 答 答案 回答 回复 输出",
        "text": "text content contents paragraphs body article document doc poem story lines passage markdown "
        "正文 内容 文本",
        "system": "system",
        "history": "history",
        "reasoning": " ".join([*REASONING_KEYS, "思考"]),
        "more": "options choices context 选项",
    }.items()
    for word in words.split()
}
NEVER_TRAINED_ON = frozenset(
    ["rejected", "reject", "wrong", "bad", "incorrect", "negative", "worse", "loser", "lose", "distractor", "false"]
)
# Any other word before `answer` could mean that it is not the one to train on.
HARMLESS_QUALIFIERS = frozenset(
    "model teacher ai llm gpt chatgpt assistant bot agent doctor expert best good correct final full long gold "
    "reference target the my text content".split()
)
MAY_BE_LEFT = frozenset(
    ["title", "chapter", "section", "department", "author", "source", "url", "book", "volume", "标题", "作者", "来源"]
)
NO_HEADER = "it seems to have no header row. Add one, or name its columns in order with the setting header"


@dataclass(frozen=True)
class Advice:
    settings: dict[str, object] = field(default_factory=dict)  # which have been seen to read the file
    cause: str = ""
    examples: dict[str, str] = field(default_factory=dict)  # of each key, where there are no settings


def advise(source: Source) -> Advice:
    rows = _first_rows(source, source.settings)
    unknown = [row for row in rows if isinstance(row, dict) and not _is_readable(row, source.settings)]
    if not unknown or source.audio_field or source.settings.prepare:
        return Advice()
    if source.settings.fields:
        return Advice(examples=_examples(unknown))
    settings: dict[str, object] = {}
    if _lacks_a_header(source, unknown):
        header = _header_of_choices(unknown)
        return Advice({"header": header} if header and _reads(source, {"header": header}) else {}, cause=NO_HEADER)
    if not source.settings.records and (path := _path_to_records(unknown[0])):
        settings["records"] = path
        if _reads(source, settings):
            return Advice(settings)
        unknown = [
            row for row in _first_rows(source, _with(source.settings, settings)) if isinstance(row, dict)
        ] or unknown
    if len(unknown) == len(rows) or settings:  # fields would be wrong for the rows that are read already
        if (fields := _answer_key_fields(unknown) or _likely_fields(unknown)) and _reads(
            source, settings | {"fields": fields}
        ):
            return Advice(settings | {"fields": fields})
    cause = f'its records seem to lie under records = "{settings["records"]}"' if settings else ""
    return Advice(cause=cause, examples=_examples(unknown))


def _first_rows(source: Source, settings: SourceSettings) -> list[object]:
    try:
        size = source.path.stat().st_size
        with closing(read_values(source.path, size, detect_layout(source.path, size, settings), settings)) as values:
            return list(islice((row for _, row in values if not isinstance(row, OutsideRecords)), ROWS_TRIED))
    except (UnreadableFile, OSError):
        return []


def _with(settings: SourceSettings, changes: dict[str, object]) -> SourceSettings:
    return msgspec.convert(msgspec.to_builtins(settings) | changes, SourceSettings)


def _is_readable(row: object, settings: SourceSettings) -> bool:
    record = to_records(row, settings.fields)[1][0]
    return not (isinstance(record, Drop) and record.reason in UNREADABLE)


def _reads(source: Source, changes: dict[str, object]) -> bool:
    settings = _with(source.settings, changes)
    rows = _first_rows(source, settings)
    records = [record for row in rows for record in to_records(row, settings.fields)[1]]
    reasons = [one.reason for one in records if isinstance(one, Drop) and one.reason not in ("other_sample", GOLD_ONLY)]
    return len(reasons) < 0.5 * len(records) and sum(reason in UNREADABLE for reason in reasons) <= 0.05 * len(records)


def _lacks_a_header(source: Source, rows: list[dict[str, object]]) -> bool:
    if (
        source.settings.header
        or detect_layout(source.path, source.path.stat().st_size, source.settings).format not in TABLE_FORMATS
    ):
        return False
    return any(looks_like_data(name) or any(row.get(name) == name for row in rows) for name in rows[0])


def _header_of_choices(rows: list[dict[str, object]]) -> list[str]:
    """A question, its options and the letter of the right one, as MMLU's files have."""
    letters = list(ascii_uppercase[: len(rows[0]) - 2])
    has_letters_last = len(letters) > 1 and all(list(row.values())[-1] in letters for row in rows)
    return ["question", *letters, "answer"] if has_letters_last else []


def _path_to_records(row: Row) -> str:
    """The path down to the list of objects that holds most of `row`'s text. Empty if `row` is itself a record."""
    sizes = {key: _text_size(value) for key, value in row.items()}
    if len(row) > MOST_KEYS_SHOWN and all(isinstance(value, dict) for value in row.values()):
        return "*"
    if not sizes or 2 * sizes[key := max(sizes, key=sizes.__getitem__)] <= sum(sizes.values()):
        return ""
    # Going down would leave behind a prompt or a passage that belongs to each record.
    if any(_part_named(other) in ("prompt", "more") and sizes[other] for other in row if other != key) or "." in key:
        return ""
    value = row[key]
    if isinstance(value, list) and isinstance(value[0], dict) and not is_message(value[0]):
        return f"{clean_key(key)}[].{_path_to_records(value[0])}".rstrip(".")
    if isinstance(value, dict) and ((below := _path_to_records(value)) or len(row) == 1):
        return f"{clean_key(key)}.{below}".rstrip(".")
    return ""


def _answer_key_fields(rows: list[dict[str, object]]) -> dict[str, object]:
    """For rows that hold a prompt, its gold, and no other text."""
    golds = [key for key in rows[0] if clean_key(key) in SURE_GOLD_KEYS]
    prompts = [key for key in rows[0] if _part_named(key) == "prompt"]
    is_all = len(golds) == len(prompts) == 1 and set(_text_keys(rows)) <= {*golds, *prompts}
    return {"prompt": prompts[0], "gold": golds[0]} if is_all else {}


def _likely_fields(rows: list[dict[str, object]]) -> dict[str, object]:
    keys: dict[str | None, list[str]] = {}
    for key in _text_keys(rows):
        if NEVER_TRAINED_ON.intersection(words_of(key)):
            return {}
        if not MAY_BE_LEFT.intersection(words_of(key)[-1:]):
            keys.setdefault(_part_named(key), []).append(key)
    if "response" in keys and "prompt" not in keys and "text" in keys:
        keys["prompt"] = keys.pop("text")
    if any(len(own) > 1 for part, own in keys.items() if part != "more"):
        return {}
    if keys.keys() in ({"text"}, {None}):
        (key,) = next(iter(keys.values()))
        is_prose = "text" in keys or all(isinstance(row.get(key), str | None) for row in rows)
        return {"text": key} if is_prose else {}
    if not {"prompt", "response"} <= keys.keys() or {"text", None} & keys.keys():
        return {}
    if any(word not in HARMLESS_QUALIFIERS and word not in PART_OF_WORD for word in words_of(keys["response"][0])):
        return {}
    if any(
        isinstance(answer := row.get(keys["response"][0]), dict) or (isinstance(answer, list) and answer[1:])
        for row in rows
    ):
        return {}  # several answers could be lines, samples or other spellings
    fields: dict[str, object] = {"prompt": [*keys["prompt"], *keys["more"]] if "more" in keys else keys["prompt"][0]}
    return fields | {part: keys[part][0] for part in ("response", "system", "reasoning", "history") if part in keys}


def _part_named(key: str) -> str | None:
    words = words_of(key)
    if "system" in words:
        return "system"
    if words[-1:] in (("text",), ("content",)) and len(words) > 1 and words[-2] in PART_OF_WORD:  # question_text
        return PART_OF_WORD[words[-2]]
    is_a_numbered_rival = words[-1:] == ("a",) and len(words) > 1  # response_a, beside response_b
    return PART_OF_WORD.get(clean_key(key)) or (
        None if is_a_numbered_rival or not words else PART_OF_WORD.get(words[-1])
    )


def _text_keys(rows: list[dict[str, object]]) -> list[str]:
    """Those that hold more than labels in some row, and those that hold answers, which may be numbers."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [
        key
        for key in keys
        if _part_named(key) == "response"
        or any(not is_label(key, text) for row in rows for text in _texts(row.get(key)))
    ]


def _texts(value: object, depth: int = 0) -> Iterable[str]:
    if isinstance(value, dict | list) and depth < 8:
        return [
            text for item in (value.values() if isinstance(value, dict) else value) for text in _texts(item, depth + 1)
        ]
    return [value] if isinstance(value, str) else []


def _text_size(value: object) -> int:
    return sum(map(len, _texts(value)))


def _examples(rows: list[dict[str, object]]) -> dict[str, str]:
    keys = list(dict.fromkeys(key for row in rows for key in row))[:MOST_KEYS_SHOWN]
    values = {key: next((row[key] for row in rows if row.get(key) not in (None, "")), "") for key in keys}
    return {excerpt(key, 40): re.sub(r"\s+", " ", example_of(key, value)) for key, value in values.items()}
