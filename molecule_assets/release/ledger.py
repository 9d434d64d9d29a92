"""`<domain>.dropped.jsonl`: where each dropped record was, and why it went."""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

LEDGER_FILE, UNANSWERED_FILE = "dropped.jsonl", "unanswered.jsonl"  # in the objects that a release takes them from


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


def first_drops(path: Path, reason: str, count: int) -> list[DroppedRecord]:
    """By a search of the bytes, since a rare reason may stand behind millions of other lines."""
    wanted, drops, at = b',"reason":%s,' % msgspec.json.encode(reason), list[DroppedRecord](), 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while len(drops) < count and (found := data.find(wanted, at)) >= 0:
            start, at = data.rfind(b"\n", 0, found) + 1, data.find(b"\n", found)
            drops.append(msgspec.json.decode(data[start:at], type=DroppedRecord))
    return drops
