"""Benchmark leaks: records that hold much of one benchmark question or answer.

Texts are cut down to their letters and digits, then compared by every window of 32 bytes. One shared phrase is
not enough, and a window that many benchmark items share, such as an instruction, does not count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from molecule_assets.matching.characters import LETTER, WINDOW_BYTES, fold, window_hashes
from molecule_assets.records import Conversation, Record

LEAKED_SHARE, LEAKED_WINDOWS = 0.6, 300  # of an item's windows; or this many, about 70 words, of a long one
STOCK_ITEMS = 4  # a window in more items than this is stock wording
LEAST_OWN_WINDOWS = 8  # an item with fewer windows of its own is matched only whole
LEAST_ANSWER_CHARACTERS = 120  # shorter answers are things that anyone might say
FILTER_BITS = 24


def items_of(record: Record) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, Conversation):
        for turn in record.turns:
            if turn.role == "user" or (turn.role == "assistant" and len(turn.text) >= LEAST_ANSWER_CHARACTERS):
                yield turn.text


@dataclass(frozen=True)
class OverlapIndex:
    hashes: np.ndarray  # sorted
    items: np.ndarray  # the item that each hash is from
    needed: np.ndarray  # for each item, how many of its windows make a leak

    @classmethod
    def of(cls, items: Sequence[str]) -> "OverlapIndex":
        hashes, owners = _distinct(*_windows(items))
        _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        is_own = counts[places] <= STOCK_ITEMS
        own, total = np.bincount(owners[is_own], minlength=len(items)), np.bincount(owners, minlength=len(items))
        is_stock = own < LEAST_OWN_WINDOWS
        needed = np.where(is_stock, total, np.clip(np.ceil(own * LEAKED_SHARE), LEAST_OWN_WINDOWS, LEAKED_WINDOWS))
        kept = is_own | is_stock[owners]
        return cls(hashes[kept], owners[kept], needed.astype(np.int64))

    @cached_property
    def _may_hold(self) -> np.ndarray:
        """A quick way to rule out nearly every window."""
        table = np.zeros(1 << FILTER_BITS, bool)
        table[self.hashes >> np.uint64(64 - FILTER_BITS)] = True
        return table

    def find(self, texts: Sequence[str]) -> dict[int, int]:
        """For each text that leaks, the item that it holds most of."""
        hashes, owners = _windows(texts)
        likely = self._may_hold.take((hashes >> np.uint64(64 - FILTER_BITS)).view(np.int64))
        hashes, owners = _distinct(hashes[likely], owners[likely])
        first, last = (np.searchsorted(self.hashes, hashes, side) for side in ("left", "right"))
        sizes = last - first
        hits = np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        pairs, counts = np.unique(np.repeat(owners, sizes) * len(self.needed) + self.items[hits], return_counts=True)
        leaking, items = np.divmod(pairs, max(1, len(self.needed)))
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= self.needed[items[order]]]
        return dict(zip(leaking[order].tolist(), items[order].tolist(), strict=True))


def _windows(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Every window's hash, and the text that it lies in."""
    codes, classes, starts = fold(texts)
    kept = classes >= LETTER
    letters = codes[kept].tobytes().decode("utf-32-le")
    bounds = np.concatenate([[0], np.cumsum(kept)])[starts].tolist()
    parts = [letters[start:end].encode() for start, end in pairwise(bounds)]
    hashes, owners = window_hashes(b"".join(parts)), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    whole = owners[: len(hashes)] == owners[WINDOW_BYTES - 1 :]
    return hashes[whole], owners[: len(hashes)][whole]


def _distinct(hashes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((owners, hashes))
    hashes, owners = hashes[order], owners[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (hashes[1:] != hashes[:-1]) | (owners[1:] != owners[:-1])
    return hashes[is_new], owners[is_new]
