"""A row's type, and from that alone which of its keys hold its prompt and its answer."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from molecule_assets.reading.shapes.reading import SECOND_GOLD
from molecule_assets.reading.shapes.reasoning import REASONING_SETTINGS
from molecule_assets.reading.shapes.values import Row
from molecule_assets.reading.shapes.vocabulary import OPTION_COLUMNS, keys_of

KeyParts = list[tuple[str, str]]  # keys, each with its part
Signature = tuple[tuple[str, ...], tuple[Any, ...]]
MAY_BE_A_SETTING = frozenset(keys_of("reasoning"))


class RowType(NamedTuple):
    """All that a row's reading is chosen from."""

    types: Mapping[str, type]  # of the keys that have a value
    empty: frozenset[str]  # the others

    def present(self, *parts: str, of: tuple[type, ...] | None = None) -> list[str]:
        """Its keys for these parts of the vocabulary that have a value, of one of these types if any are given."""
        return [key for key in keys_of(*parts) if key in self.types and (of is None or self.types[key] in of)]


def row_type(row: Row) -> RowType:
    """The type of a row whose keys are in lower case."""
    return type_of_signature(*signature(row))


def signature(row: Row) -> Signature:
    """A row's keys, and the type of each, which is None if it has no value."""
    types: list[Any] = [type(value) if value or value == 0 else None for value in row.values()]
    if list in types or not MAY_BE_A_SETTING.isdisjoint(row):
        types = [kind and _finer_type(key, row[key]) for key, kind in zip(row, types, strict=True)]
    return tuple(row), tuple(types)


def type_of_signature(keys: tuple[str, ...], types: tuple[Any, ...]) -> RowType:
    filled = {key: kind for key, kind in zip(keys, types, strict=True) if kind}
    return RowType(filled, frozenset(keys) - filled.keys())


def _finer_type(key: str, value: object) -> type:
    if isinstance(value, list) and key == "context" and isinstance(value[0], int):
        return Tokens
    if key in MAY_BE_A_SETTING and isinstance(value, str) and value[:12].strip().lower() in REASONING_SETTINGS:
        return Setting
    return type(value)


class Tokens:
    """The type of a list of numbers, such as Ollama's `context`."""


class Setting:
    """The type of a switch such as "off" or "high", where a thought could stand."""


def prompt_keys(row: RowType, asked: str) -> KeyParts:
    """The question under `asked`, and what goes round it."""
    keys = [(asked, "prompt"), *_first(row, "history"), *around_the_turns(row)]
    if row.types.get(asked) in (list, dict):  # messages, which are whole
        return keys
    if asked == "instruction":
        keys += [(key, "prompt") for key in ("question", "query", "problem") if key in row.types][:1]
    for part in ("passage", "context"):
        keys += [(key, part) for key in row.present(part) if key != asked and row.types[key] is not Tokens]
    return keys + (_first(row, "options") or list(_option_columns(row)))


def around_the_turns(row: RowType) -> KeyParts:
    return _first(row, "system") + _first(row, "tools")


def answer_keys(row: RowType) -> KeyParts:
    """The answer with its reasoning, rival and gold, or nothing if the row has no answer.

    What a teacher wrote is the answer if it is there, then the working, and last the bare result.
    """
    chosen = row.present("chosen", of=(str, dict, list))
    written = chosen + row.present("response", "samples")
    working = row.present("working", of=(str,))
    results = [] if _is_for_verl(row) else row.present("result")
    # A teacher's empty answer is not replaced by the gold, unless the row is from a table of mixed shapes.
    is_mixed = not row.empty.isdisjoint(set(keys_of("prompt")) - {"input"})
    unwritten = [key for key in keys_of("response", "samples") if key in row.empty and not is_mixed]
    candidates = [*written, *unwritten, *working, *results, *row.present("working")]
    if _has_options(row) and row.types.get("label") in (str, int):  # the right option's
        candidates.append("label")
    if "code" in row.types:
        candidates.append("code")
    candidates += [key for key in keys_of("response", "result") if key in row.empty]
    if not candidates:
        return []
    return with_gold(row, candidates[0], "samples" if candidates[0] in keys_of("samples") else "response")


def with_gold(row: RowType, answer: str, part: str) -> KeyParts:
    """The key of an answer, and the keys that go with it."""
    reasoning = _first(row, "reasoning", of=(str, bytes, list, dict))
    return [(answer, part), *reasoning, *rejected_keys(row), *gold_keys(row, besides=answer)]


def rejected_keys(row: RowType) -> KeyParts:
    return _first(row, "rejected", of=(str, list, dict))


def gold_keys(row: RowType, besides: str | None = None) -> KeyParts:
    """`correct` is the gold only beside options, since otherwise it is a verdict."""
    correct = ["correct"] if _has_options(row) and row.types.get("correct", bool) is not bool else []
    solution = ["solution"] if "solution" in row.types else []
    keys = [*row.present("gold"), *correct, *row.present("result"), *solution]
    keys = [key for key in keys if key != besides and row.types[key] is not dict]
    if _is_for_verl(row):
        extra_info = ["extra_info"] if "extra_info" in row.types else []
        keys = ["reward_model.ground_truth", "reward_model", *extra_info, *keys]
    return [(key, SECOND_GOLD if number else "gold") for number, key in enumerate(keys)]


def _is_for_verl(row: RowType) -> bool:
    """Whether it is a prompt for reinforcement learning, whose results are all for its reward to compare."""
    return row.types.get("reward_model") is dict


def _has_options(row: RowType) -> bool:
    return bool(row.present("options")) or any(_option_columns(row))


def _first(row: RowType, part: str, of: tuple[type, ...] | None = None) -> KeyParts:
    return [(key, part) for key in row.present(part, of=of)[:1]]


def _option_columns(row: RowType) -> Iterator[tuple[str, str]]:
    """Columns such as A, B and C, or choice0 and choice1, as far as they go."""
    keys = {*row.types, *row.empty}
    for columns in OPTION_COLUMNS:
        if keys.issuperset(columns[:2]) and not row.types.keys().isdisjoint(columns):
            yield from ((column, "options") for column in takewhile(keys.__contains__, columns))
            return
