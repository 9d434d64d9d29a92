"""The quality signals of Gopher (Rae et al., 2021, appendix A) and C4 (Raffel et al., 2020), for many texts at once.

Each Chinese character counts as a word. Two more signals tell Chinese prose from menus and lists of keywords.
"""

import re
from functools import cache

import numpy as np

from molecule_assets.cleaning.text.repeats import repeated_grams, repeated_spans
from molecule_assets.cleaning.text.tokens import CHINESE, LETTER, MARK, Tokens, is_any_of, tokens_of

MOST_CHARACTERS = 1_000_000  # that are measured of one text, which bounds the memory
MOSTLY_CHINESE = 0.5  # of a text's words
LONGEST_SENTENCE = 100  # in tokens. What stands further from a sentence's end is not prose
# The signals that are counts. The rest are small.
COUNT_SIGNALS = ("words", "stop_words", "line_length", "sentences", "curly_brackets", "lorem_ipsum")
BULLETS = "-*•·‣▪●○■□◆◇►▶★☆・"
LOREM_IPSUM = re.compile("orem [Ii]psum")
SENTENCE_ENDS = ".!?。！？｡．"
CLOSERS = "\"'”’」』）)》】"
STOP_WORD_LANGUAGES = frozenset("en zh ja de fr es it pt nl ru".split())
STOP_WORDS = (
    "the be to of and that have with "  # Gopher's
    "的 了 是 在 和 有 不 也 就 都 这 這 那 与 與 及 或 把 被 为 為 对 對 从 從 而 其 之 以 于 於 者 则 則 所 曰 矣 兮 "
    "の に は を が と der und ist nicht das le les et est des de que el los di che il não uma het een и в не на что"
).split()


def signals_of(texts: list[str]) -> dict[str, np.ndarray]:
    """Each signal by its name, with one value for each text.

    A text's values do not depend on the others. Together the texts must have under four million characters.
    """
    texts = [text[:MOST_CHARACTERS] for text in texts]
    count = len(texts)
    characters = np.array(list(map(len, texts)))
    tokens = tokens_of(texts)
    hashes = tokens.hashes(tokens.starts, tokens.ends)
    first_characters = tokens.characters.take(tokens.starts)
    lengths = tokens.ends - tokens.starts
    is_word = tokens.kinds != MARK
    has_no_space_before = tokens.starts == np.roll(tokens.ends, 1)
    bounds = np.searchsorted(tokens.texts, np.arange(count + 1))  # each text's first token

    def total(values: np.ndarray) -> np.ndarray:
        """For each text, the sum of its tokens' values."""
        return np.add.reduceat(np.append(values, False), bounds[:-1], dtype=np.int32) * (bounds[:-1] < bounds[1:])

    def follows(chosen: np.ndarray) -> np.ndarray:
        """Which tokens come right after a chosen one, with no space between."""
        return np.roll(chosen, 1) & has_no_space_before

    words = total(is_word)
    chinese_words = total(tokens.kinds == CHINESE)
    is_chinese = _share(chinese_words, words) >= MOSTLY_CHINESE
    counted = np.diff(bounds)
    if is_chinese.any():  # its punctuation is no sign of junk, and classical Chinese has a mark for every four words
        is_punctuation = ~is_word & ((first_characters > 127) | follows(tokens.kinds == CHINESE))
        counted = counted - is_chinese * total(is_punctuation)
    is_ellipsis = (first_characters == ord("…")) | ((first_characters == ord(".")) & (lengths >= 3))
    ends_sentence = is_any_of(first_characters, SENTENCE_ENDS) & ~is_ellipsis
    stop_words, stop_word_count = _stop_words(hashes, tokens.texts, count)

    line_cuts = np.searchsorted(tokens.starts, np.flatnonzero(tokens.characters == ord("\n")))  # the token after each
    firsts, lasts = _spans_between(line_cuts)  # each line's first and last token
    line_texts = tokens.texts[firsts]
    line_count = np.bincount(line_texts, minlength=count)
    blank_line_cuts = line_cuts[1:][line_cuts[1:] == line_cuts[:-1]]
    paragraph_firsts, paragraph_lasts = _spans_between(np.sort(np.append(blank_line_cuts, bounds)))
    paragraph_count = np.bincount(tokens.texts[paragraph_firsts], minlength=count)
    repeated_lines, repeated_line_chars = repeated_spans(tokens, firsts, lasts, count)
    repeated_paragraphs, repeated_paragraph_chars = repeated_spans(tokens, paragraph_firsts, paragraph_lasts, count)
    is_closed = (lasts > firsts) & is_any_of(first_characters[lasts], CLOSERS) & ends_sentence[lasts - 1]

    def share_of_lines(chosen: np.ndarray) -> np.ndarray:
        return _share(np.bincount(line_texts[chosen], minlength=count), line_count)

    return {
        "chinese_share": _share(chinese_words, words),
        "words": words,
        "word_length": _share(total(lengths * is_word), words),
        "hash_signs": _share(np.array([text.count("#") for text in texts]), counted),
        "ellipses": _share(total(is_ellipsis), counted),
        "bullet_lines": share_of_lines(is_any_of(first_characters[firsts], BULLETS)),
        "ellipsis_lines": share_of_lines(is_ellipsis[lasts]),
        "letter_share": _share(total(tokens.kinds >= LETTER), counted),
        "stop_words": stop_words,
        "stop_word_share": _share(stop_word_count, words),
        "prose_share": _share(_in_sentences(tokens, ends_sentence, firsts, count), np.diff(bounds)),
        "repeated_lines": _share(repeated_lines, line_count),
        "repeated_line_chars": _share(repeated_line_chars, characters),
        "repeated_paragraphs": _share(repeated_paragraphs, paragraph_count),
        "repeated_paragraph_chars": _share(repeated_paragraph_chars, characters),
        **{name: _share(covered, characters) for name, covered in repeated_grams(tokens, hashes, is_chinese).items()},
        "line_length": _share(words, line_count),
        "unfinished_lines": share_of_lines(~(ends_sentence[lasts] | is_closed)),
        "sentences": total(ends_sentence & ~follows(ends_sentence)),
        "curly_brackets": np.array([text.count("{") for text in texts]),
        "lorem_ipsum": np.array([len(LOREM_IPSUM.findall(text)) for text in texts]),
    }


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.round(part / np.maximum(whole, 1), 4)


def _spans_between(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last token of each span between two cuts that has any. The last cut is after all the tokens."""
    cuts = np.append(0, cuts)
    is_filled = cuts[1:] > cuts[:-1]
    return cuts[:-1][is_filled], cuts[1:][is_filled] - 1


def _in_sentences(tokens: Tokens, ends_sentence: np.ndarray, line_starts: np.ndarray, count: int) -> np.ndarray:
    """How many of each text's tokens come shortly before a sentence's end on their own line."""
    ends = np.flatnonzero(ends_sentence)
    starts = np.maximum(line_starts[np.searchsorted(line_starts, ends, "right") - 1], np.append(0, ends[:-1] + 1))
    return np.bincount(tokens.texts[ends], np.minimum(ends + 1 - starts, LONGEST_SENTENCE), count)


def _stop_words(hashes: np.ndarray, texts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """How many different stop words each text has, and how many in all."""
    known, may_be_known = _stop_word_hashes()
    low_bits = hashes.view(np.int64) & 0xFFFF
    found = np.flatnonzero(may_be_known.take(low_bits))
    which = np.searchsorted(known, hashes[found]) % len(known)
    is_known = known[which] == hashes[found]
    times = np.bincount(texts[found[is_known]] * len(known) + which[is_known], minlength=count * len(known))
    return np.count_nonzero(times.reshape(count, -1), axis=1), times.reshape(count, -1).sum(axis=1)


@cache
def _stop_word_hashes() -> tuple[np.ndarray, np.ndarray]:
    """The stop words' sorted hashes, and a table of their low bits that rules out most other words at once."""
    tokens = tokens_of(STOP_WORDS)
    known = np.sort(tokens.hashes(tokens.starts, tokens.ends))
    table = np.zeros(1 << 16, bool)
    table[known.astype(np.uint16)] = True
    return known, table
