"""What a budget of tokens takes from each domain, and the weights that keep it from repeating any too often."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.mixing.stream import Stream
from molecule_assets.mixing.weights import LARGEST_BLOCK, Weights
from molecule_assets.mixing.windows import window_stream
from molecule_assets.release.manifest import Manifest
from molecule_assets.release.reader import Release

HEAVY_EPOCHS = 4  # beyond about four, repeated text teaches a model much less than fresh text would
CLOSE_ENOUGH = 0.01  # how far, in proportion, a rounded weight may be from the exact one


@dataclass(frozen=True)
class DomainPlan:
    domain: str
    available: int
    tokens: int
    share: float
    epochs: float


@dataclass(frozen=True)
class DomainShare:
    """A domain's share of the recipe's weights and of the training text, among the domains that have both."""

    weight: float
    text: float

    @property
    def epochs(self) -> float:
        """In a run as long as the text of those domains."""
        return self.weight / self.text


def shares_of(manifest: Manifest) -> dict[str, DomainShare]:
    mixed = {name: entry for name, entry in manifest.domains.items() if entry.weight and entry.tokens}
    weight, tokens = sum(entry.weight for entry in mixed.values()), sum(entry.tokens for entry in mixed.values())
    return {name: DomainShare(entry.weight / weight, entry.tokens / tokens) for name, entry in mixed.items()}


@dataclass(frozen=True)
class TokenBudget:
    """A run of a MixedTokenDataset with the default seed."""

    release: Release
    tokens: int
    seq_len: int
    phases: Mapping[int, Weights]

    @property
    def positions(self) -> int:
        return -(-self.tokens // self.seq_len)

    def plans(self, weights: Weights) -> list[DomainPlan]:
        """In the release's order of domains."""
        stream, release = self._stream(weights), self.release
        drawn = stream.drawn_before(self.positions).tolist()
        plans = [
            DomainPlan(
                domain, release.domain(domain).tokens, draws * self.seq_len, draws / self.positions, draws / size
            )
            for domain, size, draws in zip(stream.domains, stream.sizes, drawn, strict=True)
        ]
        return sorted(plans, key=lambda plan: release.domains.index(plan.domain))

    def weights_within(self, weights: Weights, max_epochs: float) -> Weights:
        """The nearest to `weights` that repeat no domain more often. Later phases stay as they are.

        A domain that would pass the limit is held at it, and the others share the rest in their own proportions.
        """
        if all(plan.epochs <= max_epochs for plan in self.plans(weights)):
            return weights
        stream = self._stream(weights)
        first_phase = min([self.positions, *self.phases])
        later = stream.drawn_before(self.positions) - stream.drawn_before(first_phase)
        room = np.floor(max_epochs * np.array(stream.sizes)) - later
        wanted = np.array([stream.blocks[0].get(domain, 0) for domain in stream.domains], float)
        if room.min() < 0:
            raise MoleculeError(
                f"The later phases alone take {stream.domains[room.argmin()]} past --max-epochs {max_epochs:g}. "
                "Lower its weight in them, or start them later."
            )
        if room[wanted > 0].sum() < first_phase:
            most = int(room[wanted > 0].sum() + later.sum()) * self.seq_len
            raise MoleculeError(
                f"{self.tokens:,} tokens cannot be met: with epochs up to {max_epochs:g}, these domains give "
                f"{most:,}. Lower --tokens, raise --max-epochs, or add data."
            )
        for counts in _roundings(wanted, room, first_phase):
            found = {domain: count for domain, count in zip(stream.domains, counts.tolist(), strict=True) if count}
            if found and all(plan.epochs <= max_epochs for plan in self.plans(found)):
                return found
        raise MoleculeError(f"{self.tokens:,} tokens need almost all that --max-epochs allows. Lower --tokens.")

    def _stream(self, weights: Weights) -> Stream:
        return window_stream(self.release, self.seq_len, weights, 42, self.phases)


def _roundings(wanted: np.ndarray, room: np.ndarray, draws: int) -> Iterator[np.ndarray]:
    """Whole weights, the plainest first. The blocks that a run begins fit in `room` whole, so the seed is no matter."""
    is_held = np.zeros(len(wanted), bool)
    while True:
        free = wanted * ~is_held
        exact = np.where(is_held, room, free * (draws - room[is_held].sum()) / (free.sum() or 1))
        if not (exact > room + 1e-6).any():
            break
        is_held |= exact > room
    for size in (100, 1000, 10_000, LARGEST_BLOCK):
        blocks = -(-draws // size)
        shares, most = exact / blocks, (room * (wanted > 0) // blocks).astype(int)
        counts = np.minimum(np.floor(shares + 1e-6).astype(int), most)
        while counts.sum() * blocks < draws and (counts < most).any():
            counts[np.where(counts < most, shares - counts, -np.inf).argmax()] += 1
        is_close = size == LARGEST_BLOCK or (abs(counts - shares) <= CLOSE_ENOUGH * shares).all()
        if counts.sum() * blocks >= draws and is_close:
            yield counts


def repetition_warnings(epochs: Mapping[str, float]) -> list[str]:
    return [
        f"{domain} is repeated {count:,.1f} times. Past about {HEAVY_EPOCHS} a model mostly memorises: add data, "
        "or lower its weight."
        for domain, count in epochs.items()
        if count > HEAVY_EPOCHS
    ]
