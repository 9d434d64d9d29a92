"""A benchmark's row. It needs no answer, and gives every form in which its question might be copied."""

from contextlib import suppress
from typing import Any

from molecule_assets.core.records import Conversation, Drop, Record, Turn
from molecule_assets.reading.shapes.choosing import prompt_keys, row_type
from molecule_assets.reading.shapes.messages import MEDIA_KEYS, turns_of
from molecule_assets.reading.shapes.options import options_in, with_options
from molecule_assets.reading.shapes.outcome import ABOUT_STOPPING, VERDICT_KEYS
from molecule_assets.reading.shapes.prompts import question_of
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.values import Row, Unusable, first_filled, from_cell, look_up
from molecule_assets.reading.shapes.vocabulary import keys_of

PROMPT_KEYS = keys_of("prompt")
IGNORED_KEYS = frozenset({*ABOUT_STOPPING, *VERDICT_KEYS, *MEDIA_KEYS})


def as_benchmark_row(row: Row) -> Row:
    """A benchmark's item is looked for whatever the row says against its answer."""
    return {key: value for key, value in row.items() if key not in IGNORED_KEYS}


def benchmark_item(row: Row, read: Record) -> Record:
    """`read` is what the row gives as data. Each text to look for whatever its length becomes a user's turn."""
    questions = [Turn("user", text) for text in _questions(row) if text]
    if isinstance(read, Conversation) and read.fault:  # a prompt alone, whose forms are all among the questions
        return Conversation(tuple(questions) or read.turns)
    if isinstance(read, Conversation):
        return Conversation((*read.turns, *questions), read.tools, read.rejected, read.gold)
    return Conversation(tuple(questions)) if questions and isinstance(read, Drop) else read


def _questions(row: Row) -> list[str]:
    texts: list[str] = []
    with suppress(Unusable):
        asked = first_filled(row, (*PROMPT_KEYS, "text"))
        if asked and isinstance(row[asked], str):
            reading = Reading("questions", tuple(prompt_keys(row_type(row), asked)))
            question, options = question_of(row, reading, str(row[asked])), reading.of("options")
            texts.append(question)  # which is still looked for if its options cannot be read
            bare_options = "\n".join([question, *(text for _, text in options_in(row, options))])
            texts = list(dict.fromkeys([with_options(question, row, options), question, bare_options]))
        if isinstance(stem := look_up(row, "question.stem") or row.get("ctx"), str):  # ARC and HellaSwag
            texts.append(stem)
        if isinstance(code := row.get("code"), str):
            texts.append(code)
        for key in ("turns", "messages", "conversations", "conversation", *PROMPT_KEYS):
            if isinstance(turns := from_cell(row.get(key)), list):
                turns = list(map(_bare_content, turns))
                if all(isinstance(turn, str) for turn in turns):
                    texts += turns
                else:
                    texts += [turn.content for turn in turns_of(turns, key) if turn.role == "user"]
    return texts


def _bare_content(turn: Any) -> Any:
    """The text of a turn that has no role, as Arena-Hard's have none."""
    return turn["content"] if isinstance(turn, dict) and turn.keys() == {"content"} else turn
