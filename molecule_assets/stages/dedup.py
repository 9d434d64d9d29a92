"""Dedup: among the records that the filters kept, find those that repeat an earlier one."""

from dataclasses import dataclass

import numpy as np

from molecule_assets.matching.minhash import find_near_copies

MINHASH = "minhash"  # the column of signatures
EXACT, NEAR, SAME_PROMPT = range(3)
LIKENESSES = (  # each one's reason in the ledger, and the start of its detail
    ("duplicate", "same as"),
    ("near_duplicate", "resembles"),
    ("duplicate", "has the prompt of the validation record"),
)


@dataclass(frozen=True)
class Copies:
    """For each record, the one that it repeats or -1, and in what way."""

    original: np.ndarray
    likeness: np.ndarray


def find_copies(
    table: np.ndarray, alive: np.ndarray, is_val: np.ndarray, signatures: np.ndarray | None, threshold: float
) -> Copies:
    """Exact copies, and then near copies among the rest. Only `alive` records take part, and the first wins.

    Records of a declared validation file come first, and no other may answer their prompts, so none is trained on.
    """
    if not is_val.any():
        return _in_order(table["hash"], alive, signatures, threshold)
    order = np.argsort(~is_val, kind="stable")
    found = _in_order(table["hash"][order], alive[order], None if signatures is None else signatures[order], threshold)
    copies = Copies(np.empty_like(found.original), np.empty_like(found.likeness))
    copies.original[order] = np.where(found.original < 0, -1, order[found.original])
    copies.likeness[order] = found.likeness
    held_out = np.flatnonzero(alive & is_val)
    prompts, firsts = np.unique(table["prompt"][held_out], return_index=True)
    rivals = np.flatnonzero(alive & ~is_val & (copies.original < 0) & np.isin(table["prompt"], prompts))
    copies.original[rivals] = held_out[firsts[np.searchsorted(prompts, table["prompt"][rivals])]]
    copies.likeness[rivals] = SAME_PROMPT
    return copies


def _in_order(hashes: np.ndarray, alive: np.ndarray, signatures: np.ndarray | None, threshold: float) -> Copies:
    original, likeness = _exact_originals(hashes, alive), np.full(len(hashes), EXACT, np.uint8)
    if signatures is not None:
        near = find_near_copies(signatures, alive & (original < 0), threshold)
        original[list(near)], likeness[list(near)] = list(near.values()), NEAR
    return Copies(original, likeness)


def _exact_originals(hashes: np.ndarray, alive: np.ndarray) -> np.ndarray:
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))  # stable, so each run of equal hashes starts with its earliest
    order = order[alive[order]]
    ordered = hashes[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    original = np.full(len(hashes), -1)
    original[order[~is_first]] = order[is_first][np.cumsum(is_first)[~is_first] - 1]
    return original
