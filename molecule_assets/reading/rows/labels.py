"""Tell what an unread key holds, from its name and value: a mere label, text, or something against its record."""

import re
from functools import lru_cache
from typing import Literal

from molecule_assets.reading.shapes.outcome import BAD_WORDS, STOP_KEYS, UNKNOWN_STOPS, names_a_fault, truth_of
from molecule_assets.reading.shapes.values import clean_key
from molecule_assets.reading.shapes.vocabulary import words_of

# A key that ends in one of these is never part of a record, whatever it holds.
IGNORED_WORDS = frozenset("license licence copyright signature logprobs headers stop sequences".split())
# A key that ends in one of these is a label while it holds a short phrase. Any other is one while it holds two words.
LABEL_WORDS = frozenset(
    "id ids uuid uid url uri link path file filename date time timestamp created updated at version role from type "
    "kind category categories class subject topic domain field source origin lang language split subset dataset repo "
    "model teacher generator provider method status level difficulty grade format label labels tag tags keywords name "
    "concept author major minor meta metadata".split()
)
GOOD_VERDICTS = frozenset("correct correctness right accepted pass passed valid success verified acc verdict".split())
BAD_VERDICTS = frozenset("flagged toxic bad wrong incorrect refusal refused unsafe truncated".split())
SCORE_WORDS = frozenset("score scores rating ratings reward rewards".split())
STOP_WORDS = frozenset({"finish", "stop", "done", "completion"})
TIME_WORDS = frozenset("start begin onset offset from end stop to until duration dur timestamp timestamps span".split())

UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, kana and Chinese characters
# One or two plain words, a URL, or a value with no letters, such as a date.
LABEL_VALUE = re.compile(
    r"\w+ \w+|[\w.:/#@+-]*|\S+://\S*|<urn:\S*|[^A-Za-z\x80-\U0010ffff]*|[\d :.+-]+[TZUCGM\d :.+-]*"
)
MEDIA_FILE = re.compile(r"(?i)\.(png|jpe?g|gif|webp|bmp|svg|wav|mp3|flac|mp4)\Z")
WORD_CHARACTERS, PHRASE_WORDS, PHRASE_CHARACTERS = 4, 5, 16  # the characters are of an unspaced script
LOOKED_AT = 400  # characters
SENTENCE_ENDS = ("?", "!", "。", "？", "！")

KeyKind = Literal["ignored", "label", "aside", "stop", "error", "good verdict", "bad verdict", "score", "other"]


@lru_cache(maxsize=4096)
def kind_of_key(key: str) -> KeyKind:
    """What a key's name says of it. An aside is text about a record, such as the tests of its code."""
    words = words_of(key) or ("",)
    if clean_key(key) in (*STOP_KEYS, "finish") or (words[-1] in ("reason", "reasons") and STOP_WORDS & {*words}):
        return "stop"
    if words[-1] in IGNORED_WORDS:
        return "ignored"
    if words[-1] in LABEL_WORDS:
        return "label"
    if words == ("error",):
        return "error"
    if words[-1] not in ("count", "rate"):
        if BAD_VERDICTS.intersection(words):
            return "bad verdict"
        if GOOD_VERDICTS.intersection(words):
            return "good verdict"
    if SCORE_WORDS.intersection(words):
        return "score"
    is_a_test = not {"test", "tests"}.isdisjoint(words) and words[-1] not in ("input", "output")
    return "aside" if is_a_test or words == ("original", "question") else "other"


def is_text(key: str, value: str) -> bool:
    """Whether a value is more than a label: more than two words or, under a label's name, than a short phrase.

    A picture's name is no label, since the record may be about it.
    """
    start = value[:LOOKED_AT].strip()
    characters = 0 if start.isascii() else len(UNSPACED.findall(start))
    if kind_of_key(key) == "label":
        is_a_phrase = len(start.split()) <= PHRASE_WORDS and characters <= PHRASE_CHARACTERS and "\n" not in start
        return not is_a_phrase or start.endswith(SENTENCE_ENDS)
    return characters > WORD_CHARACTERS or not LABEL_VALUE.fullmatch(start) or bool(MEDIA_FILE.search(start))


def speaks_against(key: str, value: object) -> Literal["stop", "verdict"] | None:
    """What a value says against its record, if anything: that it is unfinished, or that it is bad."""
    kind = kind_of_key(key)
    word = value.strip().lower() if isinstance(value, str) and len(value) < 40 else ""
    if kind == "stop":
        return "stop" if word and names_a_fault(word) else None
    if kind == "error":
        means_no_error = not value or isinstance(value, float) or (word and word in (*UNKNOWN_STOPS, "false"))
        return None if means_no_error else "stop"
    if kind in ("good verdict", "bad verdict") and not isinstance(value, float | dict | list):
        truth = truth_of(value)
        if truth is None:
            truth = {"0": False, "no": False, "fail": False, "1": True, "yes": True}.get(word or str(value)[:2])
        if truth is (kind == "bad verdict"):
            return "verdict"
    return "verdict" if word in BAD_WORDS else None


def is_seconds(value: object) -> bool:
    """Whether a value is a time in a recording, and not a date in seconds since 1970."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"\d{1,8}(?:\.\d+)?|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?", value))
    return isinstance(value, int | float) and not isinstance(value, bool) and value < 1e9


def may_be_a_time(key: str, value: object) -> bool:
    """Whether a key of a speech row may cut its audio."""
    first = value[0] if isinstance(value, list) and len(value) == 2 else value
    is_a_number = is_seconds(first.replace(",", ".") if isinstance(first, str) else first)
    return is_a_number and not TIME_WORDS.isdisjoint(words_of(key))
