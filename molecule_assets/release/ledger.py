"""`<domain>.dropped.jsonl`: where each dropped record was, and why it went."""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

# These files' names in the objects that a release takes them from.
LEDGER_FILE = "dropped.jsonl"
UNANSWERED_FILE = "unanswered.jsonl"
UNANSWERED_INDEX_FILE = "unanswered.index"
DROPPED_IDS_FILE = "dropped.ids"
DROPPED_ID = np.dtype("<u8")  # that file has one for each line of the ledger: the id that `filter.blocked` takes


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
    """The first `count` records of a ledger that were dropped for `reason`.

    It searches the bytes and decodes only the hits, since a rare reason may stand behind millions of other lines.
    """
    wanted = b',"reason":%s,' % msgspec.json.encode(reason)
    drops: list[DroppedRecord] = []
    line_end = 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while len(drops) < count:
            found = data.find(wanted, line_end)
            if found < 0:
                break
            line_start = data.rfind(b"\n", 0, found) + 1
            line_end = data.find(b"\n", found)
            drops.append(msgspec.json.decode(data[line_start:line_end], type=DroppedRecord))
    return drops
