"""Dedup: among the records that the filters kept, find those that repeat an earlier one."""

from dataclasses import dataclass

import numpy as np

from molecule_assets.matching.minhash import find_near_copies

MINHASH = "minhash"  # the column of signatures


@dataclass(frozen=True)
class Copies:
    """For each record, the earlier one that it repeats, or -1."""

    original: np.ndarray
    is_near: np.ndarray


def find_copies(hashes: np.ndarray, alive: np.ndarray, signatures: np.ndarray | None, threshold: float) -> Copies:
    """Exact copies, by their 128-bit hashes, and then near copies among the rest. Only `alive` records take part."""
    original, is_near = _exact_originals(hashes, alive), np.zeros(len(hashes), bool)
    if signatures is not None:
        near = find_near_copies(signatures, alive & (original < 0), threshold)
        original[list(near)], is_near[list(near)] = list(near.values()), True
    return Copies(original, is_near)


def _exact_originals(hashes: np.ndarray, alive: np.ndarray) -> np.ndarray:
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))  # stable, so each run of equal hashes starts with its earliest
    order = order[alive[order]]
    ordered = hashes[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    original = np.full(len(hashes), -1)
    original[order[~is_first]] = order[is_first][np.cumsum(is_first)[~is_first] - 1]
    return original
