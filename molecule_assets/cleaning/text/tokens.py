"""Cut many texts at once into tokens: words, Chinese characters and marks. These are no tokenizer's tokens."""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np

SPACE, MARK, DIGIT, LETTER, CHINESE = range(5)
# Kana count as Chinese too.
CHINESE_RANGES = ((0x3007, 0x3007), (0x3041, 0x30FA), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
LAST_KNOWN = 0x323B0  # this and all later characters count as marks
SPLITTING_MARKS = "-/:<>=,~"  # before a letter. Any other ASCII mark within a word is part of it, as in os.path
JOINING_MARKS = ".-`"  # a run of one of these is one token
MULTIPLIER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts.

    `characters` has all the texts' code points, with a line end after each text. `starts` and `ends` index it, and
    they, `kinds` and `texts` have one item for each token.
    """

    characters: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    kinds: np.ndarray  # a word that has any letter is LETTER
    texts: np.ndarray  # the number of the text that it is in
    _sums: np.ndarray  # the prefix sums of a polynomial hash of `characters`

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """A hash of each span of `characters`. Equal spans have equal hashes, wherever they stand."""
        inverse = _powers(pow(MULTIPLIER, -1, 1 << 64), len(self.characters).bit_length())
        plain = (self._sums.take(ends) - self._sums.take(starts)) * inverse.take(starts)
        return plain ^ plain >> np.uint64(32)


def tokens_of(texts: list[str]) -> Tokens:
    characters = np.frombuffer("\n".join([*texts, ""]).encode("utf-32-le"), "<u4")
    kinds = _kinds().take(characters, mode="clip")
    in_word = (kinds == LETTER) | (kinds == DIGIT)
    marks = np.flatnonzero(kinds == MARK)
    mark_codes = characters[marks]
    splits = is_any_of(mark_codes, SPLITTING_MARKS) & (kinds[marks + 1] == LETTER)
    may_join = ((mark_codes < 128) | (mark_codes == ord("’"))) & ~splits
    in_word[marks[may_join & in_word[marks - 1] & in_word[marks + 1]]] = True

    continues = np.zeros(len(kinds) + 1, bool)  # whether a character is in the token of the one before it
    continues[1:-1] = in_word[1:] & in_word[:-1]
    continues[marks[(mark_codes == characters[marks - 1]) & is_any_of(mark_codes, JOINING_MARKS + "…—")]] = True
    is_filled = kinds != SPACE
    starts = np.flatnonzero(is_filled & ~continues[:-1])
    ends = np.flatnonzero(is_filled & ~continues[1:]) + 1

    sums = np.zeros(len(characters) + 1, np.uint64)
    np.cumsum(characters * _powers(MULTIPLIER, len(characters).bit_length())[1 : len(characters) + 1], out=sums[1:])
    firsts = np.searchsorted(starts, np.cumsum([0, *(len(text) + 1 for text in texts)]))
    numbers = np.repeat(np.arange(len(texts)), np.diff(firsts))
    return Tokens(characters, starts, ends, np.maximum(kinds.take(starts), kinds.take(ends - 1)), numbers, sums)


def is_any_of(characters: np.ndarray, wanted: str) -> np.ndarray:
    return _membership(wanted).take(characters, mode="clip")


@cache
def _membership(wanted: str) -> np.ndarray:
    table = np.zeros(max(map(ord, wanted)) + 2, bool)
    table[list(map(ord, wanted))] = True
    return table


@cache
def _kinds() -> np.ndarray:
    """The kind of each character, by its code point."""
    by_category = {"L": LETTER, "M": LETTER, "N": DIGIT, "Z": SPACE}
    table = np.full(LAST_KNOWN + 1, MARK, np.uint8)
    table[:0x10000] = [by_category.get(unicodedata.category(chr(code))[0], MARK) for code in range(0x10000)]
    table[[*range(32), 0x85, 0x200B, 0xFEFF]] = SPACE
    for first, last in CHINESE_RANGES:
        table[first : last + 1] = CHINESE
    return table


@cache
def _powers(base: int, bits: int) -> np.ndarray:
    """The powers of `base` from 0 on, modulo 2**64: enough for any text whose length has this many bits."""
    factors = np.full((1 << bits) + 1, base, np.uint64)
    factors[0] = 1
    return np.cumprod(factors)
