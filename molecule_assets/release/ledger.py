"""`<domain>.dropped.jsonl`: where each dropped record was, and why it went."""

import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from molecule_assets.core.errors import counted
from molecule_assets.core.records import NOT_FOR_TRAINING

# These files' names in the objects that a release takes them from.
LEDGER_FILE = "dropped.jsonl"
UNANSWERED_FILE = "unanswered.jsonl"
UNANSWERED_INDEX_FILE = "unanswered.index"
DROPPED_IDS_FILE = "dropped.ids"
DROPPED_ID = np.dtype("<u8")  # that file has one for each line of the ledger: the id that `filter.blocked` takes
READ_BYTES = 1 << 16
HIGH_DROP_RATE = 0.2
NEVER_CANDIDATES = ("other_sample", "test_split", "unanswered", *NOT_FOR_TRAINING)
# The recipe asks for these, so none is a loss.
SET_ASIDE = (*NEVER_CANDIDATES, "wrong_answer", "not_chosen", "over_limit", "pass_rate")


class DroppedRecord(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    file: str
    line: int
    reason: str
    detail: str
    sample: int = 0  # which of the line's records, where it gives several


def heavy_loss(read: int, dropped: Mapping[str, int], rows: str) -> str | None:
    """A warning if a ledger has lost over a fifth of what it could have kept. `rows` is what it counts."""
    reasons = {reason: count for reason, count in dropped.items() if reason not in SET_ASIDE}
    candidates = read - sum(dropped.get(reason, 0) for reason in NEVER_CANDIDATES)
    lost = sum(reasons.values())
    if lost <= HIGH_DROP_RATE * candidates:
        return None
    mostly = f"mostly as {max(reasons, key=reasons.__getitem__)}"
    set_aside = sum(dropped.values()) - lost
    if set_aside:
        in_all = f"dropped {lost + set_aside:,} of its {read:,} {rows}"
        return f"{in_all}: {set_aside:,} as the recipe asks, and {counted(lost, 'other')}, {mostly}"
    return f"dropped {lost / read:.0%} of its {rows}, {mostly}"


def encode_drops(drops: Iterable[DroppedRecord]) -> bytes:
    return msgspec.json.Encoder().encode_lines(drops)


def read_drops(path: Path) -> Iterator[DroppedRecord]:
    decoder = msgspec.json.Decoder(DroppedRecord)
    with path.open("rb") as file:
        while block := file.read(READ_BYTES):
            rest_of_line = file.readline()
            yield from decoder.decode_lines(block + rest_of_line)


def some_drops(path: Path, reason: str, count: int) -> list[DroppedRecord]:
    """Up to `count` records of a ledger that were dropped for `reason`, from all through it.

    It searches the bytes and decodes only the hits, since a rare reason may stand behind millions of other lines.
    """
    wanted = b',"reason":%s,' % msgspec.json.encode(reason)
    with _mapped(path) as data:
        first, last = data.find(wanted), data.rfind(wanted)
        if first < 0:
            return []
        hits = {data.find(wanted, int(start)) for start in np.linspace(first, last, count)}
        following = first
        while len(hits) < count and following != last:  # they stand in clusters
            following = data.find(wanted, following + 1)
            hits.add(following)
        return [_line_at(data, hit) for hit in sorted(hits)]


def drop_at(path: Path, file: str, line: int, sample: int) -> DroppedRecord | None:
    """A ledger's line for the record at an address."""
    wanted = b'{"file":%s,"line":%d,' % (msgspec.json.encode(file), line)
    with _mapped(path) as data:
        hit = data.find(wanted)
        while hit >= 0 and _line_at(data, hit).sample != sample:
            hit = data.find(wanted, hit + 1)
        return _line_at(data, hit) if hit >= 0 else None


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap | bytes]:
    with path.open("rb") as file:
        if not path.stat().st_size:  # which cannot be mapped
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def _line_at(data: mmap.mmap | bytes, offset: int) -> DroppedRecord:
    return msgspec.json.decode(data[data.rfind(b"\n", 0, offset) + 1 : data.find(b"\n", offset)], type=DroppedRecord)
