"""Gopher's signals of repetition: the shares of a text's lines, paragraphs and n-grams that it has had before."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.cleaning.text.tokens import MULTIPLIER, Tokens

TOP_GRAMS = range(2, 5)
REPEATED_GRAMS = range(5, 11)
CHARACTERS_IN_A_WORD = 2  # of Chinese, with its share of the punctuation
POSITION = np.uint64((1 << 22) - 1)  # the low bits of a sort key, which hold a token's position
MIXER = np.uint64(MULTIPLIER)


def repeated_spans(tokens: Tokens, firsts: np.ndarray, lasts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` texts, how many of its spans repeat an earlier one, and how many characters those have.

    The spans are lines or paragraphs, given by their first and last tokens.
    """
    starts = tokens.starts[firsts]
    ends = tokens.ends[lasts]
    texts = tokens.texts[firsts]
    order, is_repeat = _sort_by_hash(_within_text(tokens.hashes(starts, ends), texts), np.arange(len(firsts)))
    repeats = order[is_repeat]
    return np.bincount(texts[repeats], minlength=count), np.bincount(texts[repeats], (ends - starts)[repeats], count)


def repeated_grams(tokens: Tokens, hashes: np.ndarray, is_chinese: np.ndarray) -> dict[str, np.ndarray]:
    """For each text, the characters in its commonest short n-grams, and in the repeats of its longer ones."""
    count = len(is_chinese)
    found = {}
    lengths = np.append(0, np.cumsum(tokens.ends - tokens.starts))  # the characters in the tokens before each
    salted_hashes = _within_text(hashes, tokens.texts)
    in_chinese = is_chinese[tokens.texts]
    for n in (*TOP_GRAMS, *REPEATED_GRAMS):
        found[f"top_{n}_gram" if n in TOP_GRAMS else f"repeated_{n}_grams"] = np.zeros(count)
    for chosen, step in ((~in_chinese, 1), (in_chinese, CHARACTERS_IN_A_WORD)):
        for n, order, is_repeat in _grams_that_recur(salted_hashes, np.flatnonzero(chosen), step):
            if n in TOP_GRAMS:
                spaces = n - 1 if step == 1 else 0
                found[f"top_{n}_gram"] += _commonest(order, is_repeat, n * step, spaces, lengths, tokens.texts, count)
            else:
                firsts, ends = _covered_spans(np.sort(order.compress(is_repeat)), n * step, len(hashes))
                found[f"repeated_{n}_grams"] += np.bincount(
                    tokens.texts[firsts], lengths[ends] - lengths[firsts], count
                )
    return found


def _grams_that_recur(
    hashes: np.ndarray, starts: np.ndarray, step: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each n from 2: n, and what `_sort_by_hash` gives for the n-grams that may recur. A word is `step` tokens.

    An n-gram can recur only if both shorter ones in it do, so the candidates dwindle as n grows.
    """
    grams = hashes[starts]
    size = 1
    padded = np.append(hashes, np.arange(REPEATED_GRAMS[-1] * step, dtype=np.uint64))
    for n in range(TOP_GRAMS[0], REPEATED_GRAMS.stop):
        while size < n * step:
            grams = grams * MIXER + padded[size:].take(starts)
            size += 1
        order, is_repeat = _sort_by_hash(grams, starts)
        if not is_repeat.any():
            return
        yield n, order, is_repeat
        recurs = np.zeros(len(padded), bool)
        recurs[order] = is_repeat | np.append(is_repeat[1:], False)
        kept = np.flatnonzero(recurs.take(starts) & recurs[step:].take(starts))
        starts = starts.take(kept)
        grams = grams.take(kept)


def _commonest(
    order: np.ndarray, is_repeat: np.ndarray, size: int, spaces: int, lengths: np.ndarray, texts: np.ndarray, count: int
) -> np.ndarray:
    """For each text, the characters in all the copies of its commonest n-gram. Of equally common ones, the longest."""
    edges = np.flatnonzero(is_repeat != np.append(is_repeat[1:], False))
    firsts = order[edges[::2]]
    times = edges[1::2] - edges[::2] + 1
    best = np.zeros(count, np.int64)  # the count in the high 32 bits, and the length in the low ones
    np.maximum.at(best, texts[firsts], times << 32 | (lengths[firsts + size] - lengths[firsts] + spaces))
    return (best >> 32) * (best & 0xFFFFFFFF)


def _covered_spans(starts: np.ndarray, size: int, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The start and end of each span that overlapping n-grams cover, cut to whole n-grams so that none counts twice."""
    heads = np.flatnonzero(np.diff(starts, prepend=-size) >= size)
    firsts = starts[heads]
    lasts = starts[np.append(heads[1:], len(starts)) - 1]
    return firsts, np.minimum(firsts + ((lasts - firsts) // size + 1) * size, total)


def _within_text(hashes: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """Hashes that are equal only within one text."""
    salted = (hashes + texts.view(np.uint64)) * np.uint64(0xD6E8FEB86659FD93)
    return salted ^ salted >> np.uint64(29)


def _sort_by_hash(hashes: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions, with those of equal hashes together and in order, and which of them follow an equal one.

    Each position is kept in its hash's low bits, since sorting values is several times as fast as `argsort`.
    """
    keys = hashes & ~POSITION
    is_repeat = np.zeros(len(hashes), bool)
    keys |= positions.view(np.uint64)
    keys.sort()
    is_repeat[1:] = keys[1:] ^ keys[:-1] <= POSITION
    keys &= POSITION
    return keys.view(np.int64), is_repeat
