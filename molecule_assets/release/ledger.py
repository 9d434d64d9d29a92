"""`<domain>.dropped.jsonl`: where each dropped record was, and why it went."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec


class DroppedRecord(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    file: str
    line: int
    reason: str
    detail: str
    sample: int = 0  # which of the line's records, where it gives several


def encode_drops(drops: Iterable[DroppedRecord]) -> bytes:
    return msgspec.json.Encoder().encode_lines(drops)


def read_drops(path: Path) -> Iterator[DroppedRecord]:
    with path.open("rb") as file:
        yield from map(msgspec.json.Decoder(DroppedRecord).decode, file)
