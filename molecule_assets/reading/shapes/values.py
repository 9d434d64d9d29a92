"""A row's keys, and its values as the objects, lists and texts that a shape expects."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import BAD_ENCODING

Row = Mapping[str, object]
LONGEST_LITERAL = 1 << 20
MOST_KEYS_SHOWN = 12  # of a row, in an error


class Unusable(Exception):
    """Raised from anywhere inside a shape to drop the record."""

    def __init__(self, reason: str, detail: str) -> None:
        self.drop = Drop(reason, detail)


def clean_key(key: str) -> str:
    return key.strip().strip("\ufeff\u200b").strip().lower()


@lru_cache(maxsize=1024)
def _are_clean(keys: tuple[str, ...]) -> bool:
    return all(key == clean_key(key) for key in keys)


def as_row(value: object, what: str) -> Row:
    """An object, with its keys trimmed and in lower case. A key already so written wins a clash."""
    if not isinstance(value, dict):
        raise Unusable("bad_record", f"{what} is {type_in_words(value)}, not an object")
    if _are_clean(tuple(value)):
        return value
    cleaned = {clean_key(key): item for key, item in value.items()}
    return cleaned | {key: item for key, item in value.items() if key in cleaned and item is not None}


def as_list(value: object, what: str) -> list[object]:
    """A list, which a CSV cell or a Parquet column may hold as text."""
    value = from_cell(value)
    if not isinstance(value, list):
        raise Unusable("bad_record", f"{what} is {type_in_words(value)}, not a list")
    return value


def from_json_text(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def from_cell(value: object) -> object:
    """A list or an object that was written into a cell: as JSON, or as Python or numpy prints it."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{"):
        return value
    if (parsed := from_json_text(value)) is not value or len(value) > LONGEST_LITERAL:
        return parsed
    try:
        with warnings.catch_warnings(action="ignore"):
            source = re.sub(r"""(?<=[]}'"])\n (?=[[{'"])""", ", ", value.strip())  # numpy prints no commas
            if re.fullmatch(r"(?s)\[[^,]*['\"] ['\"].*", source):  # Python would join such strings into one
                return value
            return plain_data(ast.literal_eval(source))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def plain_data(value: object) -> object:
    """Python's containers as JSON's."""
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, list | tuple) else value


def to_json_text(value: object) -> str:
    """One spelling for equal JSON, whether it came as text or as an object."""
    return json.dumps(from_json_text(value), ensure_ascii=False, default=str)


def as_text(value: object, what: str) -> str:
    """Text exactly as written. A number is spelled out, and null is empty, never the word None."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise Unusable(BAD_ENCODING.reason, f"{what} holds bytes that are not UTF-8 text") from None
    raise Unusable("bad_record", f"{what} is {type_in_words(value)}, not text")


def as_texts(value: object, what: str) -> list[str]:
    """A text, or each of a list of them, without the empty ones. An object is written as JSON."""
    items = value if isinstance(value, list) else [value]
    texts = [to_json_text(item) if isinstance(item, dict | list) else as_text(item, what) for item in items]
    return list(filter(None, texts))


def type_in_words(value: object) -> str:
    if value is None:
        return "null"
    kinds = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a number", float: "a number"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "not JSON")


def join_blocks(texts: list[str]) -> str:
    """Separate blocks of text, with a newline wherever nothing else parts them."""
    joined = ""
    for text in filter(None, texts):
        joined += text if not joined or joined[-1].isspace() or text[0].isspace() else f"\n{text}"
    return joined


def is_message(value: object) -> bool:
    return isinstance(value, dict) and any(clean_key(key) in ("role", "from") for key in value)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def first_filled(row: Row, keys: tuple[str, ...]) -> str | None:
    """The first of `keys` that has a value. Tables with mixed shapes leave the others null."""
    for key in keys:
        if row.get(key) not in (None, "", []):
            return key
    return None


def look_up(row: Row, key: str) -> object:
    """A key's value. A key in the exact case wins, dots lead into objects, and `[]` gives a list, one for each item."""
    value = _item(row, key)
    if value is not None or "." not in key:
        return value
    first, _, rest = key.partition(".")
    inner = from_cell(_item(row, first.removesuffix("[]")))
    if isinstance(inner, list) and first.endswith("[]"):
        return [look_up(item, rest) for item in inner if isinstance(item, dict)]
    return look_up(inner, rest) if isinstance(inner, dict) else None


def _item(row: Row, key: str) -> object:
    if key in row:
        return row[key]
    wanted = clean_key(key)
    return next((item for name, item in row.items() if clean_key(name) == wanted), None)
