"""Near duplicates, by MinHash over shingles of five units. A unit is a word, an ideograph or a symbol.

A signature hashes each shingle once and keeps the least in each of 128 bins, so it costs one pass and not 128.
"""

from collections.abc import Sequence

import numpy as np

from molecule_assets.matching.characters import LETTER, SPACE, fold
from molecule_assets.mixing.permute import scramble
from molecule_assets.records import Conversation, Record, text_of

SHINGLE_UNITS, LEAST_SHINGLES = 5, 8  # shorter texts are left to exact dedup: one word is much of their meaning
BINS, EMPTY = 128, 0
WANTED_RECALL = 0.98  # of pairs right at the threshold, by the bands
MOST_ROUNDS, BLOCK_ROWS = 4, 1 << 14
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compared_text(record: Record) -> str:
    """Without the system prompt, which thousands of different conversations may share."""
    if isinstance(record, Conversation):
        return "\n".join([turn.text for turn in record.turns if turn.role != "system"])
    return text_of(record)


def signatures(texts: Sequence[str]) -> np.ndarray:
    """`[texts, BINS]` of uint16. A text too short to judge has every bin EMPTY."""
    units, bounds = _units(texts)
    count = max(0, len(units) - SHINGLE_UNITS + 1)
    shingles = units[:count].copy()
    for place in range(1, SHINGLE_UNITS):
        shingles = shingles * _MULTIPLIER + units[place : place + count]
    owners = np.repeat(np.arange(len(texts)), np.diff(bounds))
    whole = owners[:count] == owners[SHINGLE_UNITS - 1 :]
    shingles, owners = scramble(shingles[whole]), owners[:count][whole]

    nothing = np.iinfo(np.uint64).max
    least = np.full(len(texts) * BINS, nothing)
    np.minimum.at(least, owners * BINS + (shingles % np.uint64(BINS)).astype(np.int64), shingles)
    values = (
        np.where(least == nothing, EMPTY, (least >> np.uint64(8)) % np.uint64(0xFFFF) + np.uint64(1))
        .astype("<u2")
        .reshape(-1, BINS)
    )
    values[np.count_nonzero(values, axis=1) < LEAST_SHINGLES] = EMPTY
    return values


def similarity(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """An estimate of Jaccard similarity, row by row."""
    used = np.count_nonzero(ours | theirs, axis=1)
    return (used - np.count_nonzero(ours != theirs, axis=1)) / np.maximum(used, 1)


def find_near_copies(signed: np.ndarray, alive: np.ndarray, threshold: float) -> dict[int, int]:
    """For each near copy among the `alive` rows, the earlier row that it resembles.

    A row is compared only with the first of each bucket it falls in, so a million copies of one text cost a
    million comparisons. A row that resembled only a copy gets another round, so chains do not drift.
    """
    rows, copies = np.flatnonzero(alive & signed.any(axis=1)), dict[int, int]()
    keys = _band_keys(signed, rows, threshold)
    for _ in range(MOST_ROUNDS):
        originals = _earliest_similar(signed, rows, keys, threshold)
        matched = np.flatnonzero(originals < rows)
        if not len(matched):
            break
        gone = np.zeros(len(rows), bool)
        for place, row, original in zip(
            matched.tolist(), rows[matched].tolist(), originals[matched].tolist(), strict=True
        ):
            if original not in copies:
                copies[row], gone[place] = original, True
        rows, keys = rows[~gone], keys[:, ~gone]
    return copies


def _units(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A hash of every unit, and where each text's units start."""
    codes, classes, text_starts = fold(texts)
    is_letter = classes == LETTER
    begins = classes != SPACE
    begins[1:] &= ~(is_letter[1:] & is_letter[:-1])
    starts = np.flatnonzero(begins)
    # Each character is hashed with the two before it in its word, so a sum of them still tells anagrams apart.
    values = np.where(classes == SPACE, 0, codes).astype(np.uint64)
    letters = values * is_letter
    values[1:] += (letters[:-1] * is_letter[1:]) << np.uint64(21)
    values[2:] += (letters[:-2] * (is_letter[1:-1] & is_letter[2:])) << np.uint64(42)
    return np.add.reduceat(scramble(values), starts) if len(starts) else values[:0], np.searchsorted(
        starts, text_starts
    )


def _band_keys(signed: np.ndarray, rows: np.ndarray, threshold: float) -> np.ndarray:
    """`[bands, rows]`. Bands are as wide as they can be while a pair at the threshold still shares one."""
    width = max((w for w in range(1, 17) if 1 - (1 - threshold**w) ** (BINS // w) >= WANTED_RECALL), default=1)
    bands, weights = BINS // width, scramble(np.arange(1, width + 1, dtype=np.uint64))
    keys = np.empty((bands, len(rows)), np.uint32)
    for at in range(0, len(rows), BLOCK_ROWS):
        block = signed[rows[at : at + BLOCK_ROWS]]
        # A short text's empty bin borrows from the next filled one, and a band takes bins that lie far apart.
        places = np.where(np.tile(block, 2) != EMPTY, np.arange(2 * BINS, dtype=np.int16), np.int16(2 * BINS - 1))
        following = np.minimum.accumulate(places[:, ::-1], axis=1)[:, : BINS - 1 : -1] % BINS
        filled = np.take_along_axis(block, following, axis=1)[:, : bands * width].reshape(-1, width, bands)
        keys[:, at : at + BLOCK_ROWS] = np.einsum("rwb,w->br", filled.astype(np.uint64), weights) >> np.uint64(32)
    return keys


def _earliest_similar(signed: np.ndarray, rows: np.ndarray, keys: np.ndarray, threshold: float) -> np.ndarray:
    originals = rows.copy()
    for band in keys:
        _, firsts, buckets = np.unique(band, return_index=True, return_inverse=True)
        candidates = rows[firsts[buckets]]
        worth_a_look = np.flatnonzero(candidates < originals)
        for at in range(0, len(worth_a_look), BLOCK_ROWS):
            places = worth_a_look[at : at + BLOCK_ROWS]
            places = places[similarity(signed[rows[places]], signed[candidates[places]]) >= threshold]
            originals[places] = candidates[places]
    return originals
