"""A JSON array, objects one after another, or records wrapped in an object.

The scanner only finds where each record ends, and msgspec parses it. A streaming parser would do both, but
could neither step over one bad record nor bound a record's size.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO

from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import (
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    TOO_LARGE,
    UnreadableFile,
    require_skippable,
)
from molecule_assets.reading.files.streams import BLOCK_BYTES
from molecule_assets.reading.formats.json_lines import parse_json
from molecule_assets.reading.shapes.values import clean_key
from molecule_assets.recipe.sources import SourceSettings

SPACE = re.compile(rb"(?:\s|\xef\xbb\xbf|\x1a)*+")
STRING_BODY = re.compile(rb'(?s)(?:[^"\\]++|\\.)*+')
UP_TO_BRACKET = re.compile(rb'(?s)(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+')
OPENINGS = re.compile(rb"[\[{]++")
SCALAR = re.compile(rb"[^\s,:\]}]*+")
HOPELESS_DEPTH = 100_000


@dataclass(frozen=True)
class OutsideRecords:
    """A key that the path to the records passes by. It is no record, but its text must be accounted for."""

    keys: dict[str, object]


def read_json(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    path = [key.strip().lower() for key in (settings.records or "").replace("[]", "").split(".") if key]
    prompt_keys = settings.fields.keys("prompt") if settings.fields else []
    inherited = frozenset(clean_key(key.partition(".")[0].removesuffix("[]")) for key in prompt_keys)
    scanner = _Scanner(stream)
    number = 0
    while scanner.peek():
        for value in _walk(scanner, path, inherited):
            if not isinstance(value, OutsideRecords):
                number += 1
            yield max(1, number), value
        scanner.take(b",")
    if path and not scanner.reached_records:
        raise UnreadableFile(f'records = "{settings.records}" leads nowhere. Remove it to see a suggestion.')


def _walk(scanner: "_Scanner", path: list[str], inherited: frozenset[str]) -> Iterator[object]:
    """The values at `path`. An array on the way, or at its end, stands for each of its items."""
    if not path:
        scanner.reached_records = True
    if scanner.take(b"["):
        for _ in scanner.members(b"]"):
            yield from _walk_object(scanner, path, inherited) if path else [scanner.value()]
    elif path:
        yield from _walk_object(scanner, path, inherited)
    else:
        yield scanner.value()


def _walk_object(scanner: "_Scanner", path: list[str], inherited: frozenset[str]) -> Iterator[object]:
    """The values at `path` in the object that comes next, and an OutsideRecords for each of its other keys.

    Those of its keys that are `inherited` go into each record that lacks them. They may follow the records, which then
    wait for the object's end. One that some record has too, with another value, is not read.
    """
    found = False
    passed: dict[str, object] = {}
    seen: dict[str, object] = {}  # a value that some record has of its own, for each inherited key
    waiting: list[object] = []
    if scanner.take(b"{"):
        for _ in scanner.members(b"}"):
            key = scanner.value()
            if not isinstance(key, str) or not scanner.take(b":"):
                raise scanner.broken("expected a key in double quotes, then a colon")
            if path[0] in ("*", key.strip().lower()):
                found = True
                for value in _walk(scanner, path[1:], inherited):
                    if isinstance(value, OutsideRecords) and path[0] != "*":
                        value = OutsideRecords({key: value.keys})
                    own = _values_of(value, inherited) if inherited else {}
                    seen.update(own.items())
                    if waiting or (isinstance(value, dict) and inherited - own.keys() - set(map(clean_key, passed))):
                        waiting.append(value)
                    else:
                        yield _inheriting(value, passed)
            elif clean_key(key) in inherited:
                passed[key] = scanner.value()
            else:
                yield OutsideRecords({key: scanner.value()})
    else:
        scanner.value(parse=False)
    yield from (_inheriting(value, passed) for value in waiting)
    yield from (
        OutsideRecords({key: value}) for key, value in passed.items() if seen.get(clean_key(key), value) != value
    )
    if not found:
        yield Drop("bad_record", f"has no key {path[0]}, which records leads through")


def _values_of(record: object, keys: Collection[str]) -> dict[str, object]:
    """Those of these keys under which a record has something."""
    items = record.items() if isinstance(record, dict) else ()
    return {clean_key(key): value for key, value in items if clean_key(key) in keys and value not in (None, "")}


def _inheriting(record: object, passed: dict[str, object]) -> object:
    if not passed or not isinstance(record, dict):
        return record
    own = _values_of(record, set(map(clean_key, passed)))
    return record | {key: value for key, value in passed.items() if clean_key(key) not in own}


class _Scanner:
    """Steps through JSON a block at a time, and keeps the bytes of only the value that it is asked for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.reached_records = False
        self._stream = stream
        self._block = b""
        self._at = 0
        self._lines_before = 0
        self._start: int | None = None  # where the value being scanned starts in this block
        self._parts: list[bytes] = []  # and its parts in earlier blocks
        self._size = 0

    def peek(self) -> bytes:
        """The next byte that is not space, without consuming it. It is empty at the end of the stream."""
        self._skip(SPACE)
        return self._block[self._at : self._at + 1]

    def take(self, character: bytes) -> bool:
        """Consume `character` if it comes next, and return whether it did."""
        found = self.peek() == character
        self._at += found
        return found

    def members(self, closer: bytes) -> Iterator[None]:
        """Stop before each member of the open array or object. The caller consumes it."""
        while not self.take(closer):
            yield
            if not self.take(b",") and self.peek() != closer:
                raise self.broken(f"expected a comma or {closer.decode()}")

    def value(self, *, parse: bool = True) -> object:
        """Consume the next value, and return it parsed or as a Drop. Without `parse` it is only stepped over."""
        first = self.peek()
        if first in b",:]}":
            raise self.broken("expected a value")
        self._start = self._at if parse else None
        self._parts = []
        self._size = 0
        if first == b'"':
            self._skip_string()
        elif first in b"[{":
            self._skip_container()
        else:
            self._skip(SCALAR)
        if not parse:
            return None
        self._keep_scanned()
        self._start = None
        return TOO_LARGE if self._size > MAX_RECORD_BYTES else parse_json(b"".join(self._parts))

    def broken(self, expectation: str) -> UnreadableFile:
        """The error to raise for a mistake at this place, or for the stream's ending here."""
        if not self.peek():
            return UnreadableFile(
                "the JSON ends before its brackets close: it is cut short, or a quote is unmatched. "
                "Copy it again, or wait until it is fully written."
            )
        line = self._lines_before + self._block.count(b"\n", 0, self._at) + 1
        return UnreadableFile(f"line {line}: not valid JSON: {expectation}. Correct it there or just before.")

    def _skip_container(self) -> None:
        depth = 0
        while True:
            self._advance(UP_TO_BRACKET)
            character = self._block[self._at : self._at + 1]
            if not character:
                if not self._refill():
                    raise self.broken("")
            elif character == b'"':  # a string that runs into the next block
                self._skip_string()
            elif character in b"[{":
                depth += self._advance(OPENINGS)
                if depth > HOPELESS_DEPTH:
                    raise UnreadableFile(
                        f"it is nested over {HOPELESS_DEPTH:,} deep, far past the limit of {MAX_DEPTH} levels."
                    )
            else:
                self._at += 1
                depth -= 1
                if not depth:
                    return

    def _skip_string(self) -> None:
        self._at += 1
        while True:
            self._advance(STRING_BODY)
            if self._block[self._at : self._at + 1] == b'"':
                self._at += 1
                return
            if not self._refill():
                self._at = len(self._block)
                raise self.broken("")

    def _skip(self, pattern: re.Pattern[bytes]) -> None:
        self._advance(pattern)
        while self._at == len(self._block) and self._refill():
            self._advance(pattern)

    def _advance(self, pattern: re.Pattern[bytes]) -> int:
        match = pattern.match(self._block, self._at)
        assert match is not None
        self._at = match.end()
        return match.end() - match.start()

    def _refill(self) -> bool:
        self._keep_scanned()
        self._lines_before += self._block.count(b"\n", 0, self._at)
        more = self._stream.read(BLOCK_BYTES)
        self._block = self._block[self._at :] + more
        self._at = 0
        return bool(more)

    def _keep_scanned(self) -> None:
        if self._start is not None:
            self._size += self._at - self._start
            require_skippable(self._size)
            if self._size <= MAX_RECORD_BYTES:
                self._parts.append(self._block[self._start : self._at])
            self._start = 0
