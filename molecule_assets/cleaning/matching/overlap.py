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
from molecule_assets.core.ordering import all_matches, is_among
from molecule_assets.core.records import Conversation, Record

LEAKED_SHARE, LEAKED_WINDOWS = 0.6, 300  # of an item's windows; or this many, about 70 words, of a long one
STOCK_ITEMS = 4  # a window in more items than this is stock wording
LEAST_OWN_WINDOWS = 8  # an item with fewer windows of its own is matched only whole
LEAST_ANSWER_CHARACTERS = 120  # shorter answers are things that anyone might say
FILTER_BITS = (24, 26)  # the least and the most
BATCH_CHARACTERS, PART_BITS = 1 << 18, 6


def items_of(record: Record) -> Iterator[str]:
    if isinstance(record, str):
        yield record
    elif isinstance(record, Conversation):
        for turn in record.turns:
            if turn.role == "user" or (turn.role == "assistant" and len(turn.text) >= LEAST_ANSWER_CHARACTERS):
                yield turn.text


@dataclass(frozen=True)
class OverlapIndex:
    """An item that is nearly all stock wording is looked for by its rarest window, and then compared whole.

    With all its windows in `hashes`, each record that has the wording would meet every such item.
    """

    hashes: np.ndarray  # sorted
    items: np.ndarray  # the item that each hash is from
    needed: np.ndarray  # for each item, how many of its windows in `hashes` make a leak
    stock_hashes: np.ndarray  # all the windows of the stock items, item by item
    stock_bounds: np.ndarray  # where each item's start among those

    @classmethod
    def of(cls, items: Sequence[str]) -> "OverlapIndex":
        count, nothing = len(items), (np.empty(0, np.uint64), np.empty(0, np.uint32))
        own_parts, shared_parts = [nothing], []
        for hashes, owners in _in_hash_order(items):
            starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
            sizes = np.diff(starts, append=len(hashes))
            sharers = np.repeat(sizes.astype(np.uint32), sizes)
            is_own = sharers <= STOCK_ITEMS
            own_parts.append((hashes[is_own], owners[is_own]))
            shared_parts.append((hashes[~is_own], owners[~is_own], sharers[~is_own]))
        own = reduce(np.add, (np.bincount(owners, minlength=count) for _, owners in own_parts))
        is_stock = own < LEAST_OWN_WINDOWS
        of_stock = [(h[is_stock[o]], o[is_stock[o]], n[is_stock[o]]) for h, o, n in shared_parts]
        of_stock += [(h[is_stock[o]], o[is_stock[o]], np.ones(is_stock[o].sum(), np.uint32)) for h, o in own_parts]
        stock_hashes, stock_owners, sharers = map(np.concatenate, zip(*of_stock, strict=True))
        order = np.lexsort((sharers, stock_owners))
        stock_hashes, bounds = stock_hashes[order], np.searchsorted(stock_owners[order], np.arange(count + 1))
        findable = np.flatnonzero(np.diff(bounds))
        findable = findable[np.argsort(stock_hashes[bounds[findable]])]
        needed = np.where(is_stock, 0, np.clip(np.ceil(own * LEAKED_SHARE), LEAST_OWN_WINDOWS, LEAKED_WINDOWS))
        needed[findable] = 1
        own_parts = [(hashes[~is_stock[owners]], owners[~is_stock[owners]]) for hashes, owners in own_parts]
        hashes, owners = map(np.concatenate, zip(*own_parts, strict=True))
        del own_parts
        places = np.searchsorted(hashes, rarest := stock_hashes[bounds[findable]])
        hashes = np.insert(hashes, places, rarest)
        return cls(hashes, np.insert(owners, places, findable), needed.astype(np.int64), stock_hashes, bounds)

    @cached_property
    def _filter(self) -> tuple[np.ndarray, np.uint64]:
        """A quick way to rule out most windows: a table by their highest bits, and the shift that gives those."""
        bits = int(np.clip(len(self.hashes).bit_length() + 2, *FILTER_BITS))
        table, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
        for start in range(0, len(self.hashes), BATCH_CHARACTERS):
            table[self.hashes[start : start + BATCH_CHARACTERS] >> shift] = True
        return table, shift

    def find(self, texts: Sequence[str]) -> dict[int, int]:
        """For each text that leaks, the item that it holds most of."""
        (windows, holders), (may_hold, shift) = _windows(texts), self._filter
        likely = may_hold.take((windows >> shift).view(np.int64))
        hashes, owners = _distinct(windows[likely], holders[likely])
        own, hits = all_matches(hashes, self.hashes)
        pairs, counts = np.unique(owners[own] * len(self.needed) + self.items[hits], return_counts=True)
        leaking, items = np.divmod(pairs, max(1, len(self.needed)))
        stock_sizes = self.stock_bounds[items + 1] - self.stock_bounds[items]
        order = np.argsort(np.maximum(counts, stock_sizes), kind="stable")[::-1]
        order = order[counts[order] >= self.needed[items[order]]]
        bounds, found = np.searchsorted(holders, np.arange(len(texts) + 1)), dict[int, int]()
        in_order = cache(lambda text: np.sort(windows[bounds[text] : bounds[text + 1]]))
        for text, item in zip(leaking[order].tolist(), items[order].tolist(), strict=True):
            wanted = self.stock_hashes[self.stock_bounds[item] : self.stock_bounds[item + 1]]
            if text not in found and (not len(wanted) or is_among(wanted, in_order(text)).all()):
                found[text] = item
        return found


def _in_hash_order(items: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each item's different windows and that item, in parts, so that only a part is ever being sorted."""
    parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(1 << PART_BITS)]
    batches = np.cumsum([len(item) for item in items]) // BATCH_CHARACTERS
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(items)]):
        hashes, owners = _windows(items[start:end])
        numbers = (hashes >> np.uint64(64 - PART_BITS)).astype(np.uint8)
        order = np.argsort(numbers, kind="stable")
        for part, own in zip(parts, np.split(order, np.cumsum(np.bincount(numbers))[:-1]), strict=False):
            part.append((hashes[own], (owners[own] + start).astype(np.uint32)))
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
    hashes, owners = window_hashes(b"".join(parts)), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    whole = owners[: len(hashes)] == owners[WINDOW_BYTES - 1 :]
    return hashes[whole], owners[: len(hashes)][whole]


def _distinct(hashes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the order of the hashes. `owners` must be in order already."""
    order = np.argsort(hashes, kind="stable")
    hashes, owners = hashes[order], owners[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (hashes[1:] != hashes[:-1]) | (owners[1:] != owners[:-1])
    return hashes[is_new], owners[is_new]
