"""Tell from a key's name and value whether it is a mere label, or text, a verdict or a time that needs reading."""

import re
from functools import lru_cache
from typing import Literal

from molecule_assets.reading.shapes.messages import TRAIN_FLAGS, TRAIN_SPANS
from molecule_assets.reading.shapes.outcome import STOP_KEYS, truth_of
from molecule_assets.reading.shapes.values import REASONING_SETTINGS, clean_key

# Whatever these hold is about the call to a model, and none of its text.
ABOUT_THE_CALL = frozenset(
    "usagemetadata usage_metadata logprobs logprobsresult prompt_logprobs top_logprobs signature "
    "thoughtsignature thought_signature encrypted_content redactedcontent safetyratings safety_ratings "
    "safetysettings safety_settings response_format generationconfig generation_config inferenceconfig "
    "sampling_params stop stop_sequence stop_sequences tool_choice cache_control content_filter_results "
    "prompt_filter_results citationmetadata token_ids prompt_token_ids output_ids input_ids attention_mask "
    "system_fingerprint warc_headers emojis".split()
).union(TRAIN_FLAGS)
# These are labels when they hold a few words at most.
LABEL_WORDS = frozenset(
    "role from type kind category categories class subject topic domain task source src origin lang language "
    "split subset dataset dump repo license model teacher generator provider object method status state level "
    "difficulty grade year version format label labels tag tags name author tier entry set effort mode phase "
    "channel locale gender sex age accent accents variant dialect emotion".split()
)
ID_WORDS = frozenset(
    "id ids uuid uid guid idx index key hash sha md5 digest url uri link path file filename date".split()
)
ID_OR_DATE = re.compile(
    r"(?i)(?:[a-z][a-z0-9+.-]*://|www\.|/v1/|<?urn:)\S*|[0-9a-f-]{16,128}"
    r"|[-+]?\d[-+\d.,:/ TZ年月日%e]{0,36}(?:UTC|GMT)?"
    r"|(?:\w{3},? )?(?:\d\d? \w{3,9}|\w{3,9} \d\d?),? \d{4}[\d:+ -]{0,20}(?:UTC|GMT)?"
)
VERDICT_WORDS = frozenset(
    "score scores rating ratings reward rewards correct correctness verdict quality helpfulness accepted "
    "passed valid success verified flagged toxic toxicity bad wrong judgement judgment acc accuracy pass "
    "refusal".split()
)
VERDICT_VALUES = frozenset(
    "yes no good bad correct incorrect wrong right pass fail passed failed accepted rejected".split()
)
STOP_WORDS = frozenset({"finish", "stop", "done", "completion"})
NO_VERDICT_WORDS = frozenset({"chosen", "rejected", "language", "lang", "count", "num", "tokens"})
TIME_WORDS = frozenset("start begin onset offset from end stop to until duration dur timestamp timestamps span".split())
TIME_KEYS = frozenset(
    ["offset", "duration", "start", "end", "begin", "start_time", "begin_time", "end_time", "start_ms", "end_ms"]
)


@lru_cache(maxsize=4096)
def words_of(key: str) -> tuple[str, ...]:
    """`modelName`, `model_name` and `Model Name` are all model, name."""
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


@lru_cache(maxsize=4096)
def kind_of_key(key: str) -> Literal["call", "stop", "spans", "verdict", "time", "other"]:
    name, words = clean_key(key), words_of(key)
    if name in ABOUT_THE_CALL:
        return "call"
    if name in STOP_KEYS or (words[-1:] in (("reason",), ("reasons",)) and STOP_WORDS.intersection(words)):
        return "stop"
    if name == TRAIN_SPANS:
        return "spans"
    if VERDICT_WORDS.intersection(words) and NO_VERDICT_WORDS.isdisjoint(words):
        return "verdict"
    return "time" if name in TIME_KEYS else "other"


def is_label(key: str, text: str) -> bool:
    """An id, a date, a URL, or a few words under a name that labels have."""
    if len(text) > 2000:
        return text.startswith("data:") or not text.strip()
    last = words_of(key)[-1:]
    if not text.strip() or ID_OR_DATE.fullmatch(text) or (len(text) < 10 and text.lower() in REASONING_SETTINGS):
        return True
    if (
        last
        and (last[0] in ID_WORDS or last[0].endswith(("id", "url", "version")))
        and " " not in text
        and text.isascii()
    ):
        return True
    is_brief = len(text) <= 64 and len(text.split()) <= 4 if text.isascii() else len(text) <= 16
    return bool(last) and is_brief and (last[0] in LABEL_WORDS or last[0] in ID_WORDS)


def is_verdict(value: object) -> bool:
    if isinstance(value, list | dict):
        items = list(value.values()) if isinstance(value, dict) else value
        return any(is_verdict(item) for item in items[:8] if not isinstance(item, list | dict))
    if isinstance(value, str):
        return (
            truth_of(value) is not None
            or value.lower() in VERDICT_VALUES
            or bool(re.fullmatch(r"-?[\d.]{1,20}", value))
        )
    return isinstance(value, int | float)


def is_seconds(value: object) -> bool:
    """And not a date in seconds since 1970."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"\d{1,8}(?:\.\d+)?|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?", value))
    return isinstance(value, int | float) and not isinstance(value, bool) and value < 1e9


def may_be_a_time(key: str, value: object) -> bool:
    """In a speech row, where any number under such a name may cut the audio."""
    first = value[0] if isinstance(value, list) and len(value) == 2 else value
    is_a_number = is_seconds(first.replace(",", ".") if isinstance(first, str) else first)
    return is_a_number and not TIME_WORDS.isdisjoint(words_of(key))
