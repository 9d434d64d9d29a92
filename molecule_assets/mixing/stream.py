"""Which item of which domain stands at each position of a mixed stream.

1. A position gives its phase, and its block and slot within that phase.
2. A keyed shuffle of the block's slots gives the domain. Counting gives that domain's draw number.
3. The draw number gives the epoch, and that epoch's shuffle gives the item.

So every block holds the exact ratios, and a domain's items each come once before any comes twice.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.mixing.permute import scramble, seed_for, shuffled
from molecule_assets.mixing.spans import Rows
from molecule_assets.mixing.weights import Weights, block_of

PAGE_POSITIONS = 1 << 14  # worked out at once, since numpy's cost per call would swamp one batch
PAGES_KEPT = 8

Page = tuple[list[int], list[int]]  # domain numbers, and items
PageMap = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def whole_number(name: str, value: object, least: int = 1) -> int:
    """`value` as an int. Raises, naming the argument, unless it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise MoleculeError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


@dataclass(frozen=True)
class Phase:
    """A run of positions, from `start` on, that share one set of weights."""

    start: int
    counts: np.ndarray  # draws per block, for each domain
    drawn: np.ndarray  # draws before this phase, for each domain

    @property
    def block(self) -> int:
        """How many positions a block has."""
        return int(self.counts.sum())

    @property
    def page_blocks(self) -> int:
        """How many blocks a page has: enough for PAGE_POSITIONS."""
        return -(-PAGE_POSITIONS // self.block)


@dataclass(frozen=True)
class Order:
    """How a domain's draws give its items. The default is that of a run whose data has never changed."""

    leg: int = 0  # see history.py
    shift: int = 0  # from the stream's count of its draws to the leg's
    carried: int = 0  # how many rows come before the leg's whole epochs. Their items follow the domain's own
    rows: Rows | None = None  # None once all have been drawn

    def items(self, draws: np.ndarray, size: int, seeds: tuple[np.uint64, np.uint64]) -> np.ndarray:
        """A page may start before the stream does. What it has there is never taken."""
        if not (self.shift or self.carried):
            return shuffled(draws, size, seeds[1])
        draws = draws + self.shift
        items = shuffled(np.maximum(draws - self.carried, 0), size, seeds[1])
        if self.rows is not None:
            is_carried = (draws >= 0) & (draws < self.carried)
            items[is_carried] = size + shuffled(draws[is_carried], self.carried, seeds[0])
        return items


def order_seeds(seed: int, domain: str, leg: int) -> tuple[np.uint64, np.uint64]:
    """For a leg's carried rows, and for its epochs."""
    return seed_for("carried", seed, domain, leg), seed_for("items", seed, domain, *([leg] if leg else []))


class Stream:
    """An endless, seeded mix of the domains' items, in which any position can be looked up directly."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        weights: Weights,
        seed: int,
        phases: Mapping[int, Weights] | None = None,
        unit: str = "item",
    ) -> None:
        """`sizes` counts each domain's items. `phases` gives new weights from each of its positions on."""
        weights_from = {0: weights}
        for start, phase_weights in dict(phases or {}).items():
            weights_from[whole_number("A phase's position", start)] = phase_weights
        self._arrange(
            sizes, {start: block_of(weights_from[start], sizes) for start in sorted(weights_from)}, seed, unit
        )

    @classmethod
    def of_blocks(
        cls, blocks: dict[int, dict[str, int]], seed: int, sizes: Mapping[str, int] | None = None
    ) -> "Stream":
        """The stream that had these `blocks`. Without `sizes` it serves only to count draws."""
        stream = cls.__new__(cls)
        stream._arrange(sizes or {domain: 1 for block in blocks.values() for domain in block}, blocks, seed, "item")
        return stream

    def _arrange(self, sizes: Mapping[str, int], blocks: dict[int, dict[str, int]], seed: int, unit: str) -> None:
        self.blocks = blocks
        self.domains = sorted({domain for block in self.blocks.values() for domain in block})
        empty = [domain for domain in self.domains if not sizes[domain]]
        if empty:
            usable = {domain: count for domain, count in self.blocks[0].items() if sizes[domain]}
            raise MoleculeError(
                f"These domains have a weight above 0 but not one {unit}: {', '.join(empty)}. "
                + (f"Add data, or give weights without them: {usable}" if usable else "Add data, or ask for less.")
            )
        self.sizes = [sizes[domain] for domain in self.domains]
        self.seed = whole_number("seed", seed, 0)
        self._phases: list[Phase] = []
        for start, block in self.blocks.items():
            drawn = self.drawn_before(start) if start else np.zeros(len(self.domains), np.int64)
            self._phases.append(Phase(start, np.array([block.get(domain, 0) for domain in self.domains]), drawn))
        self._starts = list(self.blocks)
        self._page_lengths = [phase.block * phase.page_blocks for phase in self._phases]
        self._pages: dict[tuple[int, int], Page] = {}
        self._map: PageMap | None = None
        self._orders = [Order()] * len(self.domains)
        self._first_position = 0

    @property
    def natural_length(self) -> int:
        """As many positions as the domains have items, in whole blocks."""
        block = self._phases[0].block
        return -(-sum(self.sizes) // block) * block

    def take(self, start: int, count: int) -> Page:
        """The domain numbers and items at `count` positions from `start`."""
        if start < self._first_position:
            raise MoleculeError(
                f"This dataset has loaded a state with new data, and goes on from position {self._first_position:,}. "
                f"It has no position {start:,}. To start from the beginning, make another dataset."
            )
        domains: list[int] = []
        items: list[int] = []
        end = start + count
        while start < end:
            phase = bisect_right(self._starts, start) - 1
            number, offset = divmod(start - self._starts[phase], self._page_lengths[phase])
            page = self._pages.get((phase, number)) or self._make_page(phase, number)
            next_phase_start = self._starts[phase + 1 : phase + 2]  # empty in the last phase
            stop = offset + min([end, *next_phase_start]) - start
            domains += page[0][offset:stop]
            items += page[1][offset:stop]
            start = end - count + len(items)
        return domains, items

    def mapped(self, function: PageMap) -> "Stream":
        """A stream whose `take` gives what `function` makes of the domain numbers and items."""
        other = copy(self)
        other._pages = {}
        other._map = function
        return other

    def in_orders(self, orders: list[Order], first_position: int) -> "Stream":
        other = copy(self)
        other._pages, other._orders, other._first_position = {}, orders, first_position
        return other

    @property
    def carries_rows(self) -> bool:
        return any(order.rows is not None for order in self._orders)

    def carried_row(self, domain: int, item: int) -> list[tuple[int, int]]:
        """The spans of an item that is a carried row, and none for any other."""
        rows = self._orders[domain].rows
        return rows.row(item - self.sizes[domain]) if rows is not None and item >= self.sizes[domain] else []

    def drawn_before(self, position: int) -> np.ndarray:
        """How many draws each domain has had when `position` is reached."""
        phase = next(phase for phase in reversed(self._phases) if phase.start <= position)
        blocks, slot = divmod(position - phase.start, phase.block)
        begun = np.bincount(self._slots(phase, blocks, 1)[:slot], minlength=len(self.domains))
        return phase.drawn + blocks * phase.counts + begun

    def _slots(self, phase: Phase, first_block: int, blocks: int) -> np.ndarray:
        """The domain number at each position of `blocks` blocks of a phase, from `first_block` on."""
        positions = np.arange(first_block * phase.block, (first_block + blocks) * phase.block, dtype=np.uint64)
        keys = scramble(scramble(positions + np.uint64(phase.start + 1)) ^ seed_for("slots", self.seed))
        unshuffled = np.repeat(np.arange(len(self.domains)), phase.counts)
        return unshuffled[keys.reshape(blocks, -1).argsort(axis=1)].ravel()

    def _make_page(self, phase_number: int, number: int) -> Page:
        """Work out one page of a phase, and cache it. A full cache loses its oldest."""
        phase = self._phases[phase_number]
        first_block = number * phase.page_blocks
        slots = self._slots(phase, first_block, phase.page_blocks)
        items = np.empty(len(slots), np.int64)
        for domain_number, (domain, size) in enumerate(zip(self.domains, self.sizes, strict=True)):
            count = int(phase.counts[domain_number])
            draws = int(phase.drawn[domain_number]) + first_block * count + np.arange(phase.page_blocks * count)
            order = self._orders[domain_number]
            items[slots == domain_number] = order.items(draws, size, order_seeds(self.seed, domain, order.leg))
        if self._map:
            slots, items = self._map(slots, items)
        if len(self._pages) >= PAGES_KEPT:
            del self._pages[next(iter(self._pages))]
        page = self._pages[phase_number, number] = (slots.tolist(), items.tolist())
        return page
