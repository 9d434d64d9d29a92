"""Account for every key of a row: its text is in the record, or it is a known label, or it is counted as unread.

The shapes are not asked what they took. The row is compared with the records that came of it, so a shape cannot
lose text without this noticing.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import msgspec

from molecule_assets.core.records import (
    BatchRequest,
    BatchResult,
    Conversation,
    Record,
    Turn,
    Utterance,
    drop_of,
    gold_items,
)
from molecule_assets.core.redaction import HIDDEN, excerpt, names_a_credential, quotation
from molecule_assets.reading.rows.labels import is_label, is_seconds, is_verdict, kind_of_key, may_be_a_time
from molecule_assets.reading.shapes.messages import is_trained_throughout
from molecule_assets.reading.shapes.outcome import BAD_WORDS, VERDICT_KEYS, is_a_bare_no, names_a_fault, verdict_of
from molecule_assets.reading.shapes.pairs import PAST_THE_OPTIONS, RESULT_KEYS
from molecule_assets.reading.shapes.prompts import OPTION_KEYS
from molecule_assets.reading.shapes.templated import MARKERS
from molecule_assets.reading.shapes.values import REASONING_KEYS, clean_key, from_cell

MARKED_WITHIN = 20_000  # characters of its start, if a text is a transcript
EXAMPLE_CHARACTERS = 60
UNFINISHED = re.compile(r"(?:[!-~０-９]|(?<=[0-9)]) )+$")
MOST_KEYS = 200  # a map from ids to texts has a new key in every row
OTHER_KEYS = "…"

Concern = Literal["text", "verdict", "stop", "split", "time", "spans"]
KeyPath = tuple[str, ...]  # keys, and "[]" for any item of a list


class UnreadKey(msgspec.Struct):
    concern: Concern
    line: int  # of the example
    example: str
    rows: int = 0
    characters: int = 0


class KeyAudit(msgspec.Struct):
    """What some rows held that their records do not."""

    read_characters: int = 0
    keys: dict[str, UnreadKey] = {}
    columns: list[str] = []  # those of the `columns` setting that some row has
    end_tokens: int = 0  # answers that end in the spelling of a special token
    end_token: str = ""
    past_the_options: int = 0  # answers whose number is too high for an option's place
    counts_from_zero: bool = False  # whether some answer is 0
    found_fields: list[str] = []  # those keys of `fields.scores`, or of its parts for speech, that some row has
    unpaired: int = 0  # rows with `chosen` and `rejected` that gave no pair
    first_unpaired: int = 0  # its line
    implausible: int = 0  # transcripts that are far too long or short for their audio
    first_implausible: tuple[int, str] = (0, "")  # its line, and the two lengths

    def add_row(self, line: int, row: object, records: Sequence[Record], columns: Collection[KeyPath]) -> None:
        """A row that gave only drops is in the ledger, and is not counted here. One that gave nothing is all unread."""
        if (
            records
            and type(text := records[0]) is str
            and (type(row) is not dict or (len(row) == 1 and text in row.values()))
        ):
            self.read_characters += len(text)
            return
        if type(row) is dict and not self.counts_from_zero:
            self.counts_from_zero = any(row[key] in (0, "0") for key in row if clean_key(key) in RESULT_KEYS)
        if records and (first := drop_of(records[0])):
            self.past_the_options += first.detail.endswith(PAST_THE_OPTIONS)
        pieces = [text for record in records for _, text in pieces_of(record)]
        if pieces or not records:
            self.read_characters += sum(map(len, pieces))
            if len(records) > 1:  # an answer that is marked bad was read too, and is in the ledger
                pieces += [one.turns[-1].content for one in records if type(one) is Conversation and one.fault]
            for key, unread in _RowWalk(row, records, pieces, columns).unread.items():
                self._add_key(key, UnreadKey(unread[0], line, unread[1], 1, unread[2]))
            for record in records:
                answer = record.answer if type(record) is BatchResult else record
                if (
                    type(answer) is Conversation
                    and not answer.fault
                    and (token := _end_token(answer.turns[-1].content))
                ):
                    self.end_tokens, self.end_token = self.end_tokens + 1, self.end_token or token

    def add_unpaired(self, line: int, rows: int = 1) -> None:
        self.unpaired, self.first_unpaired = self.unpaired + rows, self.first_unpaired or line

    def add(self, other: "KeyAudit", first_line: int = 0) -> None:
        self.read_characters += other.read_characters
        self.columns += [name for name in other.columns if name not in self.columns]
        self.end_tokens, self.end_token = self.end_tokens + other.end_tokens, self.end_token or other.end_token
        self.found_fields += [key for key in other.found_fields if key not in self.found_fields]
        if other.unpaired:
            self.add_unpaired(other.first_unpaired + first_line, other.unpaired)
        self.past_the_options += other.past_the_options
        self.counts_from_zero |= other.counts_from_zero
        for key, unread in other.keys.items():
            self._add_key(key, msgspec.structs.replace(unread, line=unread.line + first_line))

    def share(self, unread: UnreadKey) -> float:
        return unread.characters / max(1, self.read_characters + sum(one.characters for one in self.keys.values()))

    def _add_key(self, key: str, unread: UnreadKey) -> None:
        key = key if key in self.keys or len(self.keys) < MOST_KEYS else OTHER_KEYS
        if (known := self.keys.setdefault(key, unread)) is not unread:
            known.rows += unread.rows
            known.characters += unread.characters


def pieces_of(record: Record) -> Iterator[tuple[str, str]]:
    """Each text that a record holds, and what it is there."""
    if isinstance(record, Conversation) and not record.fault:
        for turn in record.turns:
            yield from _pieces_of_turn(turn)
        yield from (("rejected", text) for turn in record.rejected for _, text in _pieces_of_turn(turn))
        yield from (("gold", text) for text in gold_items(record.gold))
        if record.tools:
            yield "tools", record.tools
    elif isinstance(record, str):
        yield "document", record
    elif isinstance(record, BatchRequest):
        yield from pieces_of(record.prompt)
        if record.prefill:
            yield "assistant", record.prefill
    elif isinstance(record, BatchResult):
        yield from pieces_of(record.answer)
    elif isinstance(record, Utterance):
        yield "transcript", record.text
        yield from ((role, clip.file) for role, clip in record.clips.items())


def _pieces_of_turn(turn: Turn) -> Iterator[tuple[str, str]]:
    yield turn.role, turn.content
    if turn.reasoning:
        yield "reasoning", turn.reasoning
    for call in turn.tool_calls:
        yield from (("tool call", call.name), ("tool call", call.arguments))


class _RowWalk:
    """`unread` has each such key's concern, an example, and how many characters it holds."""

    def __init__(self, row: object, records: Sequence[Record], pieces: list[str], columns: Collection[KeyPath]) -> None:
        self.unread: dict[str, tuple[Concern, str, int]] = {}
        self._pieces, self._taken, self._columns = pieces, set(map(id, pieces)), columns
        self._records, first = records, next(iter(records), None)
        self._is_speech = type(first) is Utterance
        self._is_document = type(first) is str
        # Where a row gave several records, a key that was read in one sample is in the ledger for the others.
        self._read_names: set[str] | None = set() if len(records) > 1 or _is_tree(row) else None
        self._walk(row, (), "")
        if self._read_names is not None:
            self._read_names.update(REASONING_KEYS)
            self.unread = {key: one for key, one in self.unread.items() if last_name(key) not in self._read_names}

    def _walk(self, value: object, path: KeyPath, name: str) -> None:
        if type(value) is dict and value.get("type") != "redacted_thinking":  # which is ciphertext
            for key, item in value.items():
                if id(item) in self._taken and type(item) is str:
                    if self._read_names is not None:
                        self._read_names.add(clean_key(key))
                elif self._is_speech and "[]" not in path and may_be_a_time(key, item):
                    if not self._is_column((*path, key)):
                        self._note("time", (*path, key), item, 0)
                elif item is not None and not (key == "role" and path) and (kind := kind_of_key(key)) != "call":
                    if not (self._columns and self._is_column((*path, key))):
                        self._walk_key(item, (*path, key), clean_key(key), kind)
        elif isinstance(value, list | tuple):
            for item in value[:1] if value and type(value[0]) in (int, float) else value:
                self._walk(item, (*path, "[]"), name)
        elif isinstance(value, str):
            self._note_text(value, path, name)

    def _is_column(self, path: KeyPath) -> bool:
        """Where a row has several answers, each may have the column beside it."""
        steps = tuple(map(clean_key, path))
        return steps in self._columns or (self._read_names is not None and steps[-1:] in self._columns)

    def _walk_key(self, value: object, path: KeyPath, name: str, kind: str) -> None:
        if name == "labels" and len(self._records) == len(_items(value)) > 1:  # a label for each answer
            name = "label"
        if kind == "spans":
            if not is_trained_throughout(value):
                self._note("spans", path, value, 0)
        elif kind == "stop":
            reasons = [str(one) for one in _items(value) if isinstance(one, str) and names_a_fault(one)]
            if any(not self._was_dropped_for(excerpt(reason, 60)) and not self._holds(reason) for reason in reasons):
                self._note("stop", path, value, 0)
        elif name == "split" and value == "test":
            self._note("split", path, value, 0)
        elif name in VERDICT_KEYS or kind == "verdict":
            if self._is_obeyed(value, path, name):
                return
            if self._holds(json.dumps({path[-1]: value}, ensure_ascii=False, default=str)[1:-1]):
                return  # a tool's argument, or part of an answer that is an object
            if is_verdict(value) and not (self._is_document and name == "label"):
                self._note("verdict", path, value, 0)
            else:
                self._walk(value, path, name)
        elif kind == "time" and len(path) == 1 and is_seconds(value):
            self._note("time", path, value, 0)
        elif type(value) is str and len(value) < 12 and value.lower() in BAD_WORDS and not self._holds(value):
            self._note("verdict", path, value, 0)
        else:
            self._walk(value, path, name)

    def _is_obeyed(self, value: object, path: KeyPath, name: str) -> bool:
        """Whether a verdict has nothing against what is trained on: it is good, or what it judged was left out."""
        if self._is_document or self._is_speech or name not in VERDICT_KEYS:
            return False
        if name == "label" and clean_key(path[0]) in OPTION_KEYS:
            return True
        verdicts = {verdict_of(name, one) for one in _items(value) if one is not None}
        if False not in verdicts:
            return None not in verdicts
        is_the_answer = name == "label" and any(map(is_a_bare_no, self._pieces))
        is_on_a_turn = name == "label" and "[]" in path and len(self._records) == 1 and self._has_context()
        return is_the_answer or is_on_a_turn or self._was_dropped_for("marked_bad")

    def _has_context(self) -> bool:
        record = self._records[0]
        return type(record) is Conversation and not all(turn.train for turn in record.turns if turn.role == "assistant")

    def _was_dropped_for(self, words: str) -> bool:
        drops = (drop_of(record.answer if type(record) is BatchResult else record) for record in self._records)
        return any(words in f"{drop.reason} {drop.detail}" for drop in drops if drop)

    def _note_text(self, text: str, path: KeyPath, name: str) -> None:
        if id(text) in self._taken or self._holds(text):
            if self._read_names is not None:
                self._read_names.add(name)
        elif not is_label(name, text):
            if isinstance(parsed := from_cell(text), dict | list):
                self._walk(parsed, path, name)
            elif characters := self._characters_left(text):
                self._note("text", path, text, characters)

    def _holds(self, text: str) -> bool:
        """A text that was written into JSON, as a tool's arguments are, has its quotes and newlines escaped."""
        text = text.strip()
        forms = (
            {text, json.dumps(text, ensure_ascii=False)[1:-1]}
            if "\n" in text or '"' in text or "\\" in text
            else (text,)
        )
        return any(form in piece for form in forms for piece in self._pieces)

    def _characters_left(self, text: str) -> int:
        """A text may be the record's pieces and more, as a transcript or a rendered prompt is."""
        has_markers = bool(MARKERS.search(text, 0, MARKED_WITHIN))
        for piece in sorted((piece.strip() for piece in self._pieces), key=len, reverse=True):
            if has_markers or len(piece) >= 8:
                text = text.replace(piece, "", 1)
        return len("".join(MARKERS.sub("", text).split())) if has_markers else len(text.strip())

    def _note(self, concern: Concern, path: KeyPath, value: object, characters: int) -> None:
        key = key_name(path)
        _, example, before = self.unread.get(key) or (concern, example_of(key, value), 0)
        self.unread[key] = concern, example, before + characters


def key_name(path: KeyPath) -> str:
    return ".".join(path).replace(".[]", "[]").removesuffix("[]").encode(errors="replace").decode()[:200]


def path_of(key: str) -> KeyPath:
    """For a key as the recipe names it, such as `messages[].note`."""
    return tuple(clean_key(step) for step in key.replace("[]", ".[]").split(".") if step)


def example_of(key: str, value: object) -> str:
    if names_a_credential(key):
        return HIDDEN
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = quotation(text, EXAMPLE_CHARACTERS + 1)
    if len(text) > EXAMPLE_CHARACTERS:  # never within an address or a number, which `pii` would then not know
        text = UNFINISHED.sub("", text[:EXAMPLE_CHARACTERS]) + "…"
    return text.encode(errors="replace").decode()


def _items(value: object) -> list[object]:
    value = from_cell(value)
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _is_tree(row: object) -> bool:
    return type(row) is dict and type(prompt := row.get("prompt")) is dict and "replies" in prompt


def last_name(key: str) -> str:
    return clean_key(key.rpartition(".")[2])


def _end_token(answer: str) -> str | None:
    if ">" not in answer[-4:]:
        return None
    found = re.search(r"(<[|｜][\w▁]{2,30}[|｜]>|<eos>|<end_of_turn>|</s>)\s*\Z", answer[-40:])
    return (
        found[1] if found and not (found[1] == "</s>" and "<s>" in answer) and "_of_solution" not in found[1] else None
    )
