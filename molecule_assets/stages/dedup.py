"""Dedup: among the records that the filters kept, find those that repeat an earlier one."""

import numpy as np

from molecule_assets.matching.minhash import find_near_copies
from molecule_assets.stages.verdicts import Cause

MINHASH = "minhash"  # the column of signatures


def find_copies(
    hashes: np.ndarray,
    alive: np.ndarray,
    order: np.ndarray | None,
    signatures: np.ndarray | None,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each record, the one that it repeats or -1, and the Cause. Only `alive` records take part.

    The first in `order`, or else as they stand, wins.
    """
    if order is None:
        return _in_order(hashes, alive, signatures, threshold)
    ordered_signatures = None if signatures is None else signatures[order]
    found, found_causes = _in_order(hashes[order], alive[order], ordered_signatures, threshold)
    original, causes = np.empty_like(found), np.empty_like(found_causes)
    original[order], causes[order] = np.where(found < 0, -1, order[found]), found_causes
    return original, causes


def _in_order(
    hashes: np.ndarray, alive: np.ndarray, signatures: np.ndarray | None, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Exact copies, and then near copies among the rest."""
    original, causes = _exact_originals(hashes, alive), np.full(len(hashes), Cause.COPY, np.uint8)
    if signatures is not None:
        near = find_near_copies(signatures, alive & (original < 0), threshold)
        original[list(near)], causes[list(near)] = list(near.values()), Cause.NEAR_COPY
    return original, causes


def _exact_originals(hashes: np.ndarray, alive: np.ndarray) -> np.ndarray:
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))  # stable, so each run of equal hashes starts with its earliest
    order = order[alive[order]]
    ordered = hashes[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    original = np.full(len(hashes), -1)
    original[order[~is_first]] = order[is_first][np.cumsum(is_first)[~is_first] - 1]
    return original
