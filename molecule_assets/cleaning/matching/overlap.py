"""Benchmark leaks: records that hold much of one benchmark question or answer.

Texts are cut down to their letters and digits, then compared by every window of 32 bytes. One shared phrase is
not enough, and a window that many benchmark items share, such as an instruction, does not count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import pairwise

import numpy as np

from molecule_assets.cleaning.matching.characters import LETTER, WINDOW_BYTES, fold, window_hashes
from molecule_assets.core.ordering import all_matches, is_among, is_first
from molecule_assets.core.records import Conversation, Record

LEAKED_SHARE = 0.6  # a record with this share of an item's windows leaks it
LEAKED_WINDOWS = 300  # and so does one with this many, which is about 70 words
STOCK_ITEMS = 4  # a window in more items than this is stock wording
LEAST_OWN_WINDOWS = 8  # an item with fewer windows of its own is matched only whole
LEAST_ANSWER_CHARACTERS = 120  # shorter answers are things that anyone might say
FILTER_BITS = (24, 26)  # the least and the most
BATCH_CHARACTERS = 1 << 18
PART_BITS = 6  # hashes are sorted in parts, by this many of their highest bits


def items_of(record: Record) -> Iterator[str]:
    """The texts of a benchmark's record to look for: a document, or a conversation's questions and long answers."""
    if isinstance(record, str):
        yield record
    elif isinstance(record, Conversation):
        for turn in record.turns:
            if turn.role == "user" or (turn.role == "assistant" and len(turn.text) >= LEAST_ANSWER_CHARACTERS):
                yield turn.text


@dataclass(frozen=True)
class OverlapIndex:
    """The windows of a benchmark's items, by which to find the texts that leak one.

    A stock item is one that is nearly all stock wording. It is looked for by its rarest window, and then compared
    whole. With all its windows in `hashes`, each record that has the wording would meet every such item.
    """

    hashes: np.ndarray  # sorted
    items: np.ndarray  # the item that each hash is from
    needed: np.ndarray  # for each item, how many of its windows in `hashes` make a leak
    stock_hashes: np.ndarray  # all the windows of the stock items, item by item
    stock_bounds: np.ndarray  # where each item's windows start among those

    @classmethod
    def of(cls, items: Sequence[str]) -> "OverlapIndex":
        # Sort the windows into an item's own and stock wording. `owners` has the item that each hash is from.
        count = len(items)
        own_parts = [(np.empty(0, np.uint64), np.empty(0, np.uint32))]
        shared_parts = []
        for hashes, owners in _in_hash_order(items):
            starts = np.flatnonzero(is_first(hashes))
            sizes = np.diff(starts, append=len(hashes))
            sharers = np.repeat(sizes.astype(np.uint32), sizes)
            is_own = sharers <= STOCK_ITEMS
            own_parts.append((hashes[is_own], owners[is_own]))
            shared_parts.append((hashes[~is_own], owners[~is_own], sharers[~is_own]))
        own_counts = reduce(np.add, (np.bincount(owners, minlength=count) for _, owners in own_parts))
        is_stock = own_counts < LEAST_OWN_WINDOWS

        # Gather all the windows of each stock item, the rarest first.
        stock_parts = []
        for hashes, owners, sharers in shared_parts:
            of_stock = is_stock[owners]
            stock_parts.append((hashes[of_stock], owners[of_stock], sharers[of_stock]))
        for hashes, owners in own_parts:
            of_stock = is_stock[owners]
            stock_parts.append((hashes[of_stock], owners[of_stock], np.ones(of_stock.sum(), np.uint32)))
        stock_hashes, stock_owners, sharers = map(np.concatenate, zip(*stock_parts, strict=True))
        order = np.lexsort((sharers, stock_owners))
        stock_hashes = stock_hashes[order]
        bounds = np.searchsorted(stock_owners[order], np.arange(count + 1))
        findable = np.flatnonzero(np.diff(bounds))  # the stock items that have any window
        findable = findable[np.argsort(stock_hashes[bounds[findable]])]
        rarest = stock_hashes[bounds[findable]]

        needed = np.where(is_stock, 0, np.clip(np.ceil(own_counts * LEAKED_SHARE), LEAST_OWN_WINDOWS, LEAKED_WINDOWS))
        needed[findable] = 1

        # The index has each other item's own windows, and each stock item's rarest.
        own_parts = [(hashes[~is_stock[owners]], owners[~is_stock[owners]]) for hashes, owners in own_parts]
        hashes, owners = map(np.concatenate, zip(*own_parts, strict=True))
        del own_parts
        places = np.searchsorted(hashes, rarest)
        hashes = np.insert(hashes, places, rarest)
        return cls(hashes, np.insert(owners, places, findable), needed.astype(np.int64), stock_hashes, bounds)

    @cached_property
    def _filter(self) -> tuple[np.ndarray, np.uint64]:
        """A quick way to rule out most windows: a table by their highest bits, and the shift that gives those."""
        bits = int(np.clip(len(self.hashes).bit_length() + 2, *FILTER_BITS))
        table = np.zeros(1 << bits, bool)
        shift = np.uint64(64 - bits)
        for start in range(0, len(self.hashes), BATCH_CHARACTERS):
            table[self.hashes[start : start + BATCH_CHARACTERS] >> shift] = True
        return table, shift

    def find(self, texts: Sequence[str]) -> dict[int, int]:
        """For each text that leaks, the item that it holds most of."""
        windows, holders = _windows(texts)
        may_hold, shift = self._filter
        likely = may_hold.take((windows >> shift).view(np.int64))
        hashes, owners = _distinct(windows[likely], holders[likely])
        matched, hits = all_matches(hashes, self.hashes)
        pairs, counts = np.unique(owners[matched] * len(self.needed) + self.items[hits], return_counts=True)
        leaking, items = np.divmod(pairs, max(1, len(self.needed)))
        stock_sizes = self.stock_bounds[items + 1] - self.stock_bounds[items]
        order = np.argsort(np.maximum(counts, stock_sizes), kind="stable")[::-1]
        order = order[counts[order] >= self.needed[items[order]]]
        bounds = np.searchsorted(holders, np.arange(len(texts) + 1))
        sorted_windows = cache(lambda text: np.sort(windows[bounds[text] : bounds[text + 1]]))
        found: dict[int, int] = {}
        for text, item in zip(leaking[order].tolist(), items[order].tolist(), strict=True):
            wanted = self.stock_hashes[self.stock_bounds[item] : self.stock_bounds[item + 1]]
            if text not in found and (not len(wanted) or is_among(wanted, sorted_windows(text)).all()):
                found[text] = item
        return found


def _in_hash_order(items: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hashes of each item's distinct windows, sorted, with their items. In parts, so that each sort is small."""
    parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(1 << PART_BITS)]
    batches = np.cumsum([len(item) for item in items]) // BATCH_CHARACTERS
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(items)]):
        hashes, owners = _windows(items[start:end])
        numbers = (hashes >> np.uint64(64 - PART_BITS)).astype(np.uint8)
        order = np.argsort(numbers, kind="stable")
        for part, rows in zip(parts, np.split(order, np.cumsum(np.bincount(numbers))[:-1]), strict=False):
            part.append((hashes[rows], (owners[rows] + start).astype(np.uint32)))
    while parts:
        part = parts.pop(0)
        if any(len(hashes) for hashes, _ in part):
            yield _distinct(*map(np.concatenate, zip(*part, strict=True)))


def _windows(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Every window's hash, and the text that it lies in."""
    codes, classes, starts = fold(texts)
    kept = classes >= LETTER
    letters = codes[kept].tobytes().decode("utf-32-le")
    bounds = np.concatenate([[0], np.cumsum(kept)])[starts].tolist()
    parts = [letters[start:end].encode() for start, end in pairwise(bounds)]
    hashes = window_hashes(b"".join(parts))
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    in_one_text = owners[: len(hashes)] == owners[WINDOW_BYTES - 1 :]
    return hashes[in_one_text], owners[: len(hashes)][in_one_text]


def _distinct(hashes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of a hash and its owner, sorted by hash. `owners` must be in order already."""
    order = np.argsort(hashes, kind="stable")
    hashes, owners = hashes[order], owners[order]
    is_new = is_first(hashes, owners)
    return hashes[is_new], owners[is_new]
