"""Keyed shuffles that need no table. Saved loader states depend on every bit of them, so they must never change."""

import numpy as np

from molecule_assets.store.digests import key_of

ROUNDS = 6


def seed_for(*parts: int | str) -> np.uint64:
    return np.uint64(int(key_of(*parts)[:16], 16))


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one hash of 64-bit integers."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def shuffled(draws: np.ndarray, size: int, seed: np.uint64) -> np.ndarray:
    """The item that each draw takes from `size` items: all of them once in each epoch, in that epoch's own order."""
    epochs, values = np.divmod(draws.astype(np.uint64), np.uint64(size))
    keys = scramble(scramble(epochs + np.uint64(1)) ^ seed)
    half_bits = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    pending = np.arange(len(values))
    while len(pending):  # the network permutes a power of four; walk on from whatever lands outside `size`
        values[pending] = _feistel(values[pending], keys[pending], half_bits)
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def _feistel(values: np.ndarray, keys: np.ndarray, half_bits: np.uint64) -> np.ndarray:
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    left, right = values >> half_bits, values & mask
    for number in range(ROUNDS):
        left, right = right, left ^ (scramble(keys ^ (right + np.uint64(number << 56))) & mask)
    return (left << half_bits) | right
