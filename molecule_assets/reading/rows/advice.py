"""What to say of a file whose rows have no known shape. Advice is right or absent.

A setting is suggested only if the keys' names point to one reading, and only after it has read the file's first rows.
Otherwise the keys are shown with an example each, with a line for each likely reading, and the choice is the user's.
"""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from string import ascii_uppercase

import msgspec

from molecule_assets.core.records import UNREADABLE, Drop, drop_of, is_prompt_alone
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.discovery.recipe_lines import recipe_line
from molecule_assets.reading.files.layout import TABLE_FORMATS, detect_layout
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats import read_values
from molecule_assets.reading.formats.json_tree import OutsideRecords
from molecule_assets.reading.formats.spreadsheet import HeldOutRow
from molecule_assets.reading.formats.tables import looks_like_data
from molecule_assets.reading.rows.candidates import Choice, choices_for, leaves_of, names_an_answer, part_of_leaf
from molecule_assets.reading.rows.labels import is_text, kind_of_key
from molecule_assets.reading.rows.unread import example_of
from molecule_assets.reading.shapes import to_records
from molecule_assets.reading.shapes.values import MOST_KEYS_SHOWN, Row, clean_key, is_message
from molecule_assets.reading.shapes.vocabulary import suggested_part, words_of
from molecule_assets.reading.speech_corpora.rows import KEYS as SPEECH_KEYS
from molecule_assets.recipe.sources import SourceSettings

ROWS_TRIED = 200
MOST_LINES = 4
MOST_FILES_ADVISED = 10  # in one error, since advice reads each one again
MAY_BE_LEFT = frozenset(
    ["title", "chapter", "section", "department", "author", "source", "url", "book", "volume", "标题", "作者", "来源"]
)
IS_SPEECH = "it seems to be a speech manifest. List it under speech, for its domain in molecule.toml"
NO_HEADER = "it seems to have no header row. Add one, or name its columns in order with the setting header"


@dataclass(frozen=True)
class Advice:
    settings: dict[str, object] = field(default_factory=dict)  # which have been seen to read the file
    cause: str = ""
    examples: dict[str, str] = field(default_factory=dict)  # of each key, where there are no settings
    choices: list[Choice] = field(default_factory=list)  # likewise. They have not been tried


def advise(source: Source) -> Advice:
    rows = first_rows(source, source.settings)
    unknown = [row for row in rows if isinstance(row, dict) and not _is_readable(row, source.settings)]
    if not unknown or source.audio_field or source.settings.prepare:
        return Advice()
    if source.settings.fields:
        return Advice(examples=_examples(unknown))
    keys = set(map(clean_key, unknown[0]))
    if keys.intersection(SPEECH_KEYS["audio"]) and keys.intersection(SPEECH_KEYS["text"]):
        return Advice(cause=IS_SPEECH)
    settings: dict[str, object] = {}
    is_all_unknown = len(unknown) == len(rows)  # or else `fields` would be wrong for the rows that are read already
    are_alike = all(isinstance(row, dict) and row.keys() == unknown[0].keys() for row in rows)
    choices = _choices(source, unknown) if is_all_unknown or are_alike else []
    if _lacks_a_header(source, unknown):
        header = _header_of_choices(unknown)
        return Advice({"header": header} if header and reads_with(source, {"header": header}) else {}, cause=NO_HEADER)
    path = "" if source.settings.records else _path_to_records(unknown[0])
    if path:
        settings["records"] = path
        if reads_with(source, settings, needs_answers=bool(choices)):
            return Advice(settings)
        inner_rows = first_rows(source, _with(source.settings, settings))
        unknown = [row for row in inner_rows if isinstance(row, dict)] or unknown
    if is_all_unknown or settings:
        fields = _likely_fields(unknown)
        if fields and reads_with(source, settings | {"fields": fields}):
            return Advice(settings | {"fields": fields})
    cause = f'its records seem to lie under records = "{settings["records"]}"' if settings else ""
    return Advice(cause=cause, examples=_examples(unknown), choices=choices)


def lines_for(source: Source, choices: Iterable[Choice]) -> list[str]:
    """The recipe lines of the first few choices that are seen to read the file."""
    working = (choice for choice in choices if choice[1] and reads_with(source, choice[1]))
    return [f"  If {meaning}, put {recipe_line(source, settings)}" for meaning, settings in islice(working, MOST_LINES)]


def _choices(source: Source, rows: list[dict[str, object]]) -> list[Choice]:
    """The likely readings. Where the prompts lie in a list, or under ids, each of those is a record."""
    leaves = leaves_of(rows)
    path = "" if source.settings.records else _path_to_prompts(rows[0], leaves)
    if not path:
        return list(choices_for(leaves))
    records: dict[str, object] = {"records": path if path == "*" else f"{path}[]"}
    inherited = {
        key.rpartition(".")[2]: leaf
        for key, leaf in leaves.items()
        if path.startswith(key.rpartition(".")[0]) and part_of_leaf(key) in ("passage", "context", "text")
    }
    inner = leaves_of(first_rows(source, _with(source.settings, records)))
    return [(meaning, records | settings) for meaning, settings in choices_for(inherited | inner) if settings]


def _path_to_prompts(row: Row, keys: Iterable[str]) -> str:
    """The list that the first key named as a prompt lies in, if any, or "*" for a map of ids."""
    if _is_a_map_of_ids(row):
        return "*"
    prompts = [key for key in keys if part_of_leaf(key) == "prompt"]
    return prompts[0].rpartition("[]")[0] if prompts else ""


def first_rows(source: Source, settings: SourceSettings) -> list[object]:
    try:
        size = source.path.stat().st_size
        with closing(read_values(source.path, size, detect_layout(source.path, size, settings), settings)) as values:
            rows = (row for _, row in values if not isinstance(row, OutsideRecords | HeldOutRow))
            return list(islice(rows, ROWS_TRIED))
    except (UnreadableFile, OSError):
        return []


def _with(settings: SourceSettings, changes: dict[str, object]) -> SourceSettings:
    return msgspec.convert(msgspec.to_builtins(settings) | changes, SourceSettings)


def _is_readable(row: object, settings: SourceSettings) -> bool:
    record = to_records(row, settings.fields)[1][0]
    return not (isinstance(record, Drop) and record.reason in UNREADABLE)


def reads_with(source: Source, changes: dict[str, object], *, needs_answers: bool = False) -> bool:
    """Whether the file's first rows can be read with these settings, and most of them then give a record."""
    settings = _with(source.settings, changes)
    if settings.prepare:  # its rows are not those of the file
        return "fields" not in changes
    rows, numbered = first_rows(source, settings), settings.numbered_answers
    records = [record for row in rows for record in to_records(row, settings.fields, numbered_answers=numbered)[1]]
    if needs_answers and any(isinstance(record, str) for record in records):
        return False
    drops = [drop_of(record) for record in records if needs_answers or not is_prompt_alone(record)]
    reasons = [drop.reason for drop in drops if drop and drop.reason != "other_sample"]
    return len(reasons) < 0.5 * len(records) and sum(reason in UNREADABLE for reason in reasons) <= 0.05 * len(records)


def _lacks_a_header(source: Source, rows: list[dict[str, object]]) -> bool:
    if source.settings.header:
        return False
    layout = detect_layout(source.path, source.path.stat().st_size, source.settings)
    if layout.format not in TABLE_FORMATS:
        return False
    return any(looks_like_data(name) or any(row.get(name) == name for row in rows) for name in rows[0])


def _header_of_choices(rows: list[dict[str, object]]) -> list[str]:
    """A question, its options and the letter of the right one, as MMLU's files have."""
    letters = list(ascii_uppercase[: len(rows[0]) - 2])
    has_letters_last = len(letters) > 1 and all(list(row.values())[-1] in letters for row in rows)
    return ["question", *letters, "answer"] if has_letters_last else []


def _is_a_map_of_ids(row: Row) -> bool:
    return len(row) > MOST_KEYS_SHOWN and all(isinstance(value, dict) for value in row.values())


def _path_to_records(row: Row) -> str:
    """The path down to the list of objects that holds most of `row`'s text. Empty if `row` is itself a record."""
    if _is_a_map_of_ids(row):
        return "*"
    if not row:
        return ""
    sizes = {key: _text_size(value) for key, value in row.items()}
    largest = max(sizes, key=sizes.__getitem__)
    if 2 * sizes[largest] <= sum(sizes.values()) or "." in largest:
        return ""
    others = [key for key in row if key != largest and sizes[key]]
    if any(suggested_part(key) in ("prompt", "context", "options") for key in others):
        return ""  # going down would leave behind a prompt or a passage that belongs to each record
    value = row[largest]
    if isinstance(value, list) and isinstance(value[0], dict) and not is_message(value[0]):
        return f"{clean_key(largest)}[].{_path_to_records(value[0])}".rstrip(".")
    if isinstance(value, dict):
        below = _path_to_records(value)
        if below or len(row) == 1:
            return f"{clean_key(largest)}.{below}".rstrip(".")
    return ""


def _likely_fields(rows: list[dict[str, object]]) -> dict[str, object]:
    """The `fields` that the keys' names point to, or nothing if they do not point to one reading."""
    keys: dict[str | None, list[str]] = {}
    for key in _text_keys(rows):
        if not MAY_BE_LEFT.intersection(words_of(key)[-1:]):
            part = suggested_part(key)
            keys.setdefault("text" if part == "passage" else part, []).append(key)
    if "response" in keys and "prompt" not in keys and "text" in keys:
        keys["prompt"] = keys.pop("text")
    context = keys.pop("context", []) + keys.pop("options", [])
    if any(len(names) > 1 for names in keys.values()):
        return {}
    named = {part: names[0] for part, names in keys.items()}
    if named.keys() in ({"text"}, {None}) and not context:
        (key,) = named.values()
        return {"text": key} if "text" in named or all(isinstance(row.get(key), str | None) for row in rows) else {}
    if "prompt" not in named or not named.keys() <= {"prompt", "response", "system", "reasoning", "history", "gold"}:
        return {}
    if "gold" not in named and not _is_one_answer(named.get("response"), rows):
        return {}
    fields: dict[str, object] = {"prompt": [named["prompt"], *context] if context else named["prompt"]}
    return fields | {part: key for part, key in named.items() if part and part != "prompt"}


def _is_one_answer(key: str | None, rows: list[dict[str, object]]) -> bool:
    """Whether a key surely holds the answer to train on. Several could be lines, samples or other spellings."""
    if key is None or not names_an_answer(key):
        return False
    answers = [row.get(key) for row in rows]
    return not any(isinstance(answer, dict) or (isinstance(answer, list) and answer[1:]) for answer in answers)


def _text_keys(rows: list[dict[str, object]]) -> list[str]:
    """The keys whose names suggest a part, and those that hold more than a label in some row."""
    keys = [key for key in dict.fromkeys(key for row in rows for key in row) if kind_of_key(key) != "ignored"]
    return [
        key
        for key in keys
        if suggested_part(key) or any(is_text(key, text) for row in rows for text in _texts(row.get(key)))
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
