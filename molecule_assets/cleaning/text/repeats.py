"""Gopher's signals of repetition: the shares of a text's lines, paragraphs and n-grams that it has had before."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.cleaning.text.tokens import MULTIPLIER, Tokens

TOP_GRAMS, REPEATED_GRAMS = range(2, 5), range(5, 11)
CHARACTERS_IN_A_WORD = 2  # of Chinese, with its share of the punctuation
POSITION = np.uint64((1 << 22) - 1)  # the bits that hold one
MIXER = np.uint64(MULTIPLIER)


def repeated_stretches(
    tokens: Tokens, firsts: np.ndarray, lasts: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of lines or paragraphs, given by their first and last tokens: how many repeat in each text, and their length."""
    starts, ends, texts = tokens.starts[firsts], tokens.ends[lasts], tokens.texts[firsts]
    order, is_repeat = _sorted(_within_text(tokens.hashes(starts, ends), texts), np.arange(len(firsts)))
    repeats = order[is_repeat]
    return np.bincount(texts[repeats], minlength=count), np.bincount(texts[repeats], (ends - starts)[repeats], count)


def repeated_grams(tokens: Tokens, hashes: np.ndarray, is_chinese: np.ndarray) -> dict[str, np.ndarray]:
    """For each text, the characters in its commonest short n-grams, and in the repeats of its longer ones."""
    count, found = len(is_chinese), {}
    lengths = np.append(0, np.cumsum(tokens.ends - tokens.starts))
    own_hashes, in_chinese = _within_text(hashes, tokens.texts), is_chinese[tokens.texts]
    for n in (*TOP_GRAMS, *REPEATED_GRAMS):
        found[f"top_{n}_gram" if n in TOP_GRAMS else f"repeated_{n}_grams"] = np.zeros(count)
    for chosen, step in ((~in_chinese, 1), (in_chinese, CHARACTERS_IN_A_WORD)):
        for n, order, is_repeat in _grams_that_recur(own_hashes, np.flatnonzero(chosen), step):
            if n in TOP_GRAMS:
                spaces = n - 1 if step == 1 else 0
                found[f"top_{n}_gram"] += _commonest(order, is_repeat, n * step, spaces, lengths, tokens.texts, count)
            else:
                firsts, ends = _side_by_side(np.sort(order[is_repeat]), n * step, len(hashes))
                found[f"repeated_{n}_grams"] += np.bincount(
                    tokens.texts[firsts], lengths[ends] - lengths[firsts], count
                )
    return found


def _grams_that_recur(
    hashes: np.ndarray, starts: np.ndarray, step: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each n from 2, what `_sorted` says of the n-grams. One can recur only if both shorter ones in it do."""
    grams, size = hashes[starts], 1
    padded = np.append(hashes, np.arange(REPEATED_GRAMS[-1] * step, dtype=np.uint64))
    for n in range(TOP_GRAMS[0], REPEATED_GRAMS.stop):
        while size < n * step:
            grams, size = grams * MIXER + padded[size:].take(starts), size + 1
        order, is_repeat = _sorted(grams, starts)
        if not is_repeat.any():
            return
        yield n, order, is_repeat
        recurs = np.zeros(len(padded), bool)
        recurs[order] = is_repeat | np.append(is_repeat[1:], False)
        kept = np.flatnonzero(recurs.take(starts) & recurs[step:].take(starts))
        starts, grams = starts.take(kept), grams.take(kept)


def _commonest(
    order: np.ndarray, is_repeat: np.ndarray, size: int, spaces: int, lengths: np.ndarray, texts: np.ndarray, count: int
) -> np.ndarray:
    """Of n-grams that are equally common, the longest."""
    edges = np.flatnonzero(is_repeat != np.append(is_repeat[1:], False))
    firsts, times = order[edges[::2]], edges[1::2] - edges[::2] + 1
    best = np.zeros(count, np.int64)
    np.maximum.at(best, texts[firsts], times << 32 | (lengths[firsts + size] - lengths[firsts] + spaces))
    return (best >> 32) * (best & 0xFFFFFFFF)


def _side_by_side(starts: np.ndarray, size: int, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The stretches of tokens that overlapping n-grams cover, each cut to whole n-grams so that none counts twice."""
    heads = np.flatnonzero(np.diff(starts, prepend=-size) >= size)
    firsts, lasts = starts[heads], starts[np.append(heads[1:], len(starts)) - 1]
    return firsts, np.minimum(firsts + ((lasts - firsts) // size + 1) * size, total)


def _within_text(hashes: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """Hashes that are equal only within one text."""
    salted = (hashes + texts.view(np.uint64)) * np.uint64(0xD6E8FEB86659FD93)
    return salted ^ salted >> np.uint64(29)


def _sorted(hashes: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions, with those of equal hashes together and in order, and which of them follow an equal one.

    Each position rides in its hash's low bits, since sorting values is several times as fast as `argsort`.
    """
    keys, is_repeat = hashes & ~POSITION, np.zeros(len(hashes), bool)
    keys |= positions.view(np.uint64)
    keys.sort()
    is_repeat[1:] = keys[1:] ^ keys[:-1] <= POSITION
    keys &= POSITION
    return keys.view(np.int64), is_repeat
