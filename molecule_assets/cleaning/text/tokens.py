"""Cut many texts at once into tokens: words, Chinese characters and marks. These are no tokenizer's tokens."""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np

SPACE, MARK, DIGIT, LETTER, CHINESE = range(5)
CHINESE_RANGES = (
    (0x3007, 0x3007),
    (0x3041, 0x30FA),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x323AF),
)  # kana too
LAST_KNOWN = 0x323B0  # this and all later characters count as marks
SPLITTING_MARKS = "-/:<>=,~"  # before a letter. Any other ASCII mark within a word is part of it, as in os.path
JOINING_MARKS = ".-`"  # a run of one of these is one token
MULTIPLIER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Tokens:
    """`characters` are all the texts', each followed by a line end. The other arrays have one item for each token."""

    characters: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    kinds: np.ndarray  # a word that has any letter is LETTER
    texts: np.ndarray  # the number of the text that it is in
    _sums: np.ndarray

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of any stretches of `characters`. Equal stretches have equal hashes, wherever they stand."""
        inverse = _powers(pow(MULTIPLIER, -1, 1 << 64), len(self.characters).bit_length())
        plain = (self._sums[ends] - self._sums[starts]) * inverse[starts]
        return plain ^ plain >> np.uint64(32)


def tokens_of(texts: list[str]) -> Tokens:
    characters = np.frombuffer("\n".join([*texts, ""]).encode("utf-32-le"), "<u4")
    kinds = _kinds().take(characters, mode="clip")
    in_word = (kinds == LETTER) | (kinds == DIGIT)
    marks = np.flatnonzero(kinds == MARK)
    own = characters[marks]
    may_join = ((own < 128) | (own == ord("’"))) & ~(is_among(own, SPLITTING_MARKS) & (kinds[marks + 1] == LETTER))
    in_word[marks[may_join & in_word[marks - 1] & in_word[marks + 1]]] = True

    goes_on = np.zeros(len(kinds) + 1, bool)  # whether a character is in the token of the one before it
    goes_on[1:-1] = in_word[1:] & in_word[:-1]
    goes_on[marks[(own == characters[marks - 1]) & is_among(own, JOINING_MARKS + "…—")]] = True
    is_filled = kinds != SPACE
    starts, ends = np.flatnonzero(is_filled & ~goes_on[:-1]), np.flatnonzero(is_filled & ~goes_on[1:]) + 1

    sums = np.zeros(len(characters) + 1, np.uint64)
    np.cumsum(characters * _powers(MULTIPLIER, len(characters).bit_length())[1 : len(characters) + 1], out=sums[1:])
    firsts = np.searchsorted(starts, np.cumsum([0, *(len(text) + 1 for text in texts)]))
    numbers = np.repeat(np.arange(len(texts)), np.diff(firsts))
    return Tokens(characters, starts, ends, np.maximum(kinds[starts], kinds[ends - 1]), numbers, sums)


def is_among(characters: np.ndarray, wanted: str) -> np.ndarray:
    return _membership(wanted).take(characters, mode="clip")


@cache
def _membership(wanted: str) -> np.ndarray:
    table = np.zeros(max(map(ord, wanted)) + 2, bool)
    table[list(map(ord, wanted))] = True
    return table


@cache
def _kinds() -> np.ndarray:
    by_category = {"L": LETTER, "M": LETTER, "N": DIGIT, "Z": SPACE}
    table = np.full(LAST_KNOWN + 1, MARK, np.uint8)
    table[:0x10000] = [by_category.get(unicodedata.category(chr(code))[0], MARK) for code in range(0x10000)]
    table[[*range(32), 0x85, 0x200B, 0xFEFF]] = SPACE
    for first, last in CHINESE_RANGES:
        table[first : last + 1] = CHINESE
    return table


@cache
def _powers(base: int, bits: int) -> np.ndarray:
    """From the power 0, modulo 2**64, for any text whose length has this many bits."""
    factors = np.full((1 << bits) + 1, base, np.uint64)
    factors[0] = 1
    return np.cumprod(factors)
