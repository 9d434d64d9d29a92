"""Look at the keys that a row's reading does not map, and note those that hold more than a label."""

import json
import re
from collections.abc import Collection, Sequence
from functools import cached_property

from molecule_assets.core.errors import without_surrogates
from molecule_assets.core.records import (
    BatchRequest,
    BatchResult,
    Conversation,
    Record,
    Utterance,
    drop_of,
    is_prompt_alone,
    text_of,
)
from molecule_assets.core.redaction import HIDDEN, names_a_credential, quotation
from molecule_assets.reading.rows.audit import Concern, KeyAudit, UnreadKey
from molecule_assets.reading.rows.labels import is_text, kind_of_key, may_be_a_time, speaks_against
from molecule_assets.reading.shapes.fields import STATED
from molecule_assets.reading.shapes.messages import MESSAGE_KEYS, TRAIN_SPANS, is_trained_throughout
from molecule_assets.reading.shapes.outcome import truth_of
from molecule_assets.reading.shapes.pairs import BESIDE_SAMPLES
from molecule_assets.reading.shapes.reading import SECOND_GOLD, Reading
from molecule_assets.reading.shapes.requests import REQUEST_KEYS
from molecule_assets.reading.shapes.responses import RESPONSE_KEYS, SAMPLE_LISTS, SAMPLE_TEXTS, is_response
from molecule_assets.reading.shapes.templated import TEMPLATE_TOKENS
from molecule_assets.reading.shapes.values import as_row, clean_key, from_cell, is_message
from molecule_assets.reading.shapes.vocabulary import keys_of, suggested_part

KeyPath = tuple[str, ...]  # keys, and "[]" for any item of a list
EXAMPLE_CHARACTERS = 60
UNFINISHED = re.compile(r"(?:[!-~０-９]|(?<=[0-9)]) )+$")
DEEPEST_KEY = 12
SHORTEST_COPY = 8  # characters
HEADINGS = re.compile(r"\w+ ?[:：]|\W+")  # what a template may add round a question
# Inside messages, requests and responses: the keys that lead to more of them, and all that their decoders know.
CONTAINERS = frozenset({*keys_of("messages"), *SAMPLE_LISTS, "message", "replies", "body", "input", "output"})
IN_A_MESSAGE = MESSAGE_KEYS | {*BESIDE_SAMPLES, "deleted", "review_result"}
DECODED = IN_A_MESSAGE | REQUEST_KEYS | RESPONSE_KEYS | {*SAMPLE_TEXTS, "stem"}
# Any other part may hold messages, or an object that is read as JSON text.
ALWAYS_DECODED = ("messages", "samples", "request", "provider's response", "prompt and options")


def note_unread_keys(
    audit: KeyAudit,
    line: int,
    row: object,
    reading: Reading,
    records: Sequence[Record],
    accounted: Collection[KeyPath],
    stored: Collection[KeyPath],
) -> None:
    """Add a row's unread keys to `audit`. Those in `accounted`, such as the ones that `where` names, have another use.

    Those in `stored` are kept as columns or ranked by, which drops no row. They count only if they speak against one.
    A row that gave only drops is in the ledger, and nothing in it matters.
    """
    kept = [record for record in map(_unwrapped, records) if not drop_of(record) or is_prompt_alone(record)]
    if records and not kept:
        return
    audit.read_characters += sum(map(_characters, kept))
    if type(row) is not dict:
        return
    parts = reading.parts
    if len(row) == len(parts) and all(type(value) is str and key in parts for key, value in row.items()):
        return
    _RowScan(audit, line, reading, kept, len(records), accounted, stored).scan(row)


class _RowScan:
    def __init__(
        self,
        audit: KeyAudit,
        line: int,
        reading: Reading,
        kept: list[Record],
        record_count: int,
        accounted: Collection[KeyPath],
        stored: Collection[KeyPath],
    ) -> None:
        self._audit, self._line, self._reading, self._kept, self._accounted = audit, line, reading, kept, accounted
        self._stored = stored
        self._has_samples = record_count > 1
        self._is_speech = bool(kept) and type(kept[0]) is Utterance
        self._is_conversation = bool(kept) and type(kept[0]) is Conversation
        self._is_guessed = self._is_conversation and reading.shape != STATED

    def scan(self, row: dict[str, object]) -> None:
        parts = self._reading.parts
        for key, value in row.items():
            name = key if key in parts else clean_key(key)
            if name not in parts:
                if not (self._has_samples and name in BESIDE_SAMPLES):
                    self._unread(value, (key,))
            elif name != key and name in row and self._reading.shape != STATED:  # both spellings are there
                if isinstance(value, str) and not self._is_a_copy(key, value):
                    self._note("text", (key,), value, is_a_doubt=False)
            elif isinstance(value, dict | list) and parts[name] not in ("tools", "options", "gold", SECOND_GOLD):
                first = value[0] if isinstance(value, list) and value else value
                if parts[name] in ALWAYS_DECODED or is_message(first) or _is_a_response(value):
                    self._decoded(value, (key,))

    def _decoded(self, value: object, path: KeyPath) -> None:
        """Look through messages, a request or a response for keys that their decoder does not know."""
        if isinstance(value, list):
            for item in value:
                if isinstance(item, dict) and not (len(item) == 2 and item.keys() <= MESSAGE_KEYS):
                    self._decoded(item, (*path, "[]"))
        elif isinstance(value, dict) and len(path) < DEEPEST_KEY:
            known = IN_A_MESSAGE if "role" in value or "from" in value else DECODED
            for key, item in value.items():
                name = clean_key(key)
                if name == TRAIN_SPANS and not is_trained_throughout(item):
                    self._note("spans", (*path, key), item, is_a_doubt=False)
                elif name in CONTAINERS or (name == "content" and isinstance(item, dict)):
                    self._decoded(item, (*path, key))
                elif name not in known or name == "instructions":  # a response repeats those of its request
                    self._unread(item, (*path, key))

    def _unread(self, value: object, path: KeyPath) -> None:
        key = path[-1] if path[-1] != "[]" else next(step for step in reversed(path) if step != "[]")
        kind = kind_of_key(key)
        if value is None or (self._accounted and self._is_among(self._accounted, path)):
            return
        if self._is_speech and "[]" not in path and may_be_a_time(key, value) and not self._is_stored(path):
            self._note("time", path, value, is_a_doubt=True)
            return
        if kind == "ignored":
            return
        if self._has_samples and not self._is_guessed and clean_key(key) in BESIDE_SAMPLES:
            return  # it stands beside one of `fields.answers`, and was obeyed
        if isinstance(value, str) and value.startswith(("{", "[")):
            value = from_cell(value)
        if isinstance(value, dict) and kind != "error":
            for inner, item in value.items() if len(path) < DEEPEST_KEY else ():
                self._unread(item, (*path, inner))
        elif isinstance(value, list):
            self._unread_list(key, value, path)
        else:
            self._unread_value(key, value, path)

    def _unread_list(self, key: str, items: list[object], path: KeyPath) -> None:
        is_about_answers = self._has_samples or len(items) == 1  # it may have one item for each
        if clean_key(key) in keys_of("samples") and any(self._holds_the_answer(item) for item in items):
            self._audit.add_copies(key_name(path))  # the samples that the conversation's answer was chosen from
        elif len(path) < DEEPEST_KEY and (is_about_answers or kind_of_key(key) in ("label", "aside", "other")):
            is_tokens = len(items) > 64 and isinstance(items[0], int | float)
            for item in () if is_tokens else items:
                self._unread(item, (*path, "[]"))

    def _unread_value(self, key: str, value: object, path: KeyPath) -> None:
        against = speaks_against(key, value) if self._is_conversation else None
        if self._is_conversation and not self._is_guessed and clean_key(key) == "label" and truth_of(value) is False:
            against = "verdict"  # `fields` does not obey it, since it may be a class
        if kind_of_key(key) == "score" and self._has_samples:
            if not self._is_stored(path):
                self._note("scores", path, value, is_a_doubt=False)
        elif against == "stop" and is_prompt_alone(self._kept[0]):
            return  # it says why there is no answer
        elif against:
            self._note(against, path, value, is_a_doubt=self._is_guessed or against == "stop")
        elif clean_key(key) == "split" and str(value).lower().startswith("test"):
            self._note("split", path, value, is_a_doubt=True)
        elif self._is_stored(path):
            return
        elif (isinstance(value, str) and is_text(key, value)) or self._is_named_as_a_part(key, value, path):
            if self._is_a_copy(key, str(value)):
                self._audit.add_copies(key_name(path))
            else:
                self._note("text", path, value, is_a_doubt=self._may_be_a_part(key, path))

    def _may_be_a_part(self, key: str, path: KeyPath) -> bool:
        """Whether text under a key is a doubt. Outside a file's records, it is if it could be their shared prompt."""
        if not self._kept:
            return suggested_part(key) in ("prompt", "context", "passage", "system")
        return self._is_guessed and kind_of_key(path[0]) != "aside"

    def _is_named_as_a_part(self, key: str, value: object, path: KeyPath) -> bool:
        """Whether even one word or a number matters under this key."""
        if value == "" or not self._is_guessed:
            return False
        name, part = clean_key(key), suggested_part(key)
        if isinstance(value, bool):  # the answer to a question of yes or no
            return is_prompt_alone(self._kept[0]) and len(path) == 1 and name in ("label", "result")
        if name == "source" and self._reading.first("response") == "target":
            return True
        if is_prompt_alone(self._kept[0]):  # it may have its answer under any name
            is_a_choice = self._reading.first("options") and len(path) == 1 and kind_of_key(key) == "other"
            if is_a_choice or name in ("label", "result") or suggested_part(path[0]) in ("response", "gold"):
                return True
        if kind_of_key(key) != "other":
            return False
        if isinstance(value, str):
            is_in_a_list = path[-1] == "[]" and len(path) == 2 and any(map(str.isalpha, value))
            return is_in_a_list or (part not in (None, "reasoning") and name != "user")
        return len(path) == 1 and part in ("response", "gold")

    def _is_stored(self, path: KeyPath) -> bool:
        """Whether a value is a column, or is inside one."""
        ends = range(1, len(path) + 1) if self._stored else ()
        return any(self._is_among(self._stored, path[:end]) for end in ends)

    def _is_among(self, paths: Collection[KeyPath], path: KeyPath) -> bool:
        """Whether `path` is one of `paths`. In a row with several answers, its last key alone may be."""
        steps = tuple(map(clean_key, path))
        return steps in paths or (self._has_samples and steps[-1:] in paths)

    def _is_a_copy(self, key: str, text: str) -> bool:
        """Whether a text is a part of the record, or is its question or the whole of it in some template."""
        if not self._kept:
            return False
        record, is_an_answer = self._kept[0], suggested_part(key) == "response"
        if is_prompt_alone(record) and (is_an_answer or len(text) < SHORTEST_COPY):
            return False  # an answer may well stand in its question
        if text.strip() in self._read_text or text.strip().lower() in self._read_text.lower():
            return True
        if is_an_answer or not isinstance(record, Conversation) or all(turn.role != "user" for turn in record.turns):
            return False
        if not all(line.strip() in text for line in record.first_prompt.split("\n")):
            return False
        answer = record.last_answer.content.strip()
        if answer and len(TEMPLATE_TOKENS.sub("", text.rpartition(answer)[2]).strip()) <= 1:
            return True
        for line in (line.strip() for turn in record.turns for line in turn.content.split("\n")):
            text = text.replace(line, "", 1)
        return not HEADINGS.sub("", TEMPLATE_TOKENS.sub("", text))

    def _holds_the_answer(self, value: object) -> bool:
        record = self._kept[0] if self._kept else None
        answer = record.last_answer.content.strip() if isinstance(record, Conversation) else ""
        return bool(answer) and isinstance(value, str) and answer in value

    @cached_property
    def _read_text(self) -> str:
        texts = list(map(text_of, self._kept))
        for record in self._kept:
            if isinstance(record, Conversation):
                texts += [turn.text for turn in record.rejected] + [record.gold or ""]
        return "\n".join(texts)

    def _note(self, concern: Concern, path: KeyPath, value: object, *, is_a_doubt: bool) -> None:
        key = key_name(path)
        example = "" if key in self._audit.keys else example_of(key, value)
        characters = len(str(value)) if concern == "text" else 0
        self._audit.add_key(key, UnreadKey(concern, is_a_doubt, self._line, example, 1, characters))


def key_name(path: KeyPath) -> str:
    """A key as the recipe names it, such as `messages[].note`."""
    return without_surrogates(".".join(path).replace(".[]", "[]").removesuffix("[]"))[:200]


def path_of(key: str) -> KeyPath:
    return tuple(clean_key(step) for step in key.replace("[]", ".[]").split(".") if step)


def example_of(key: str, value: object) -> str:
    """The start of a value, without any credential."""
    if names_a_credential(key):
        return HIDDEN
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = quotation(text, EXAMPLE_CHARACTERS + 1)
    if len(text) > EXAMPLE_CHARACTERS:  # never within an address or a number, which `pii` would then not know
        text = UNFINISHED.sub("", text[:EXAMPLE_CHARACTERS]) + "…"
    return without_surrogates(text)


def _is_a_response(value: object) -> bool:
    return isinstance(value, dict) and is_response(as_row(value, "the response"))


def _unwrapped(record: Record) -> Record:
    """The prompt or the answer that half of a batch job's record holds."""
    if type(record) is BatchRequest:
        return record.prompt
    return record.answer if type(record) is BatchResult else record


def _characters(record: Record) -> int:
    if type(record) is Conversation:
        return sum([len(turn.content) + len(turn.reasoning or "") for turn in record.turns])
    return len(text_of(record))
