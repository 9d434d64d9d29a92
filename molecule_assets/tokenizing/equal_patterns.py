"""A pre-tokenizer rewritten as an equal one that fastokens runs faster. `Encoder` still compares the two on samples."""

import json
from typing import Any

# `Digits` follows Unicode 17, in which these are digits too. Both libraries' \p{N} follows Unicode 16.
NEW_DIGITS = "\U00011de0-\U00011de9\U00016ff4-\U00016ff6"


def for_the_fast_encoder(definition: str) -> str:
    """A tokenizer's JSON. `Digits` and then `ByteLevel`, as SmolLM2 and StarCoder have, become one `Split`."""
    if '"Digits"' not in definition:
        return definition
    parsed = json.loads(definition)
    steps: list[dict[str, Any]] = (parsed["pre_tokenizer"] or {}).get("pretokenizers", [])
    if [step["type"] for step in steps] != ["Digits", "ByteLevel"]:
        return definition
    digits, byte_level = steps
    if byte_level["add_prefix_space"] or not byte_level.get("use_regex", True):
        return definition
    pattern = _with_digits_apart(singly=digits["individual_digits"])
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps[:] = [split, byte_level | {"use_regex": False}]
    return json.dumps(parsed)


def _with_digits_apart(*, singly: bool) -> str:
    """GPT-2's pattern, for a text that is first cut round its digits: no space joins a digit, and one ends spaces."""
    repeat = "" if singly else "+"
    number = rf"\p{{N}}{repeat}|[{NEW_DIGITS}]{repeat}"
    digit = rf"\p{{N}}{NEW_DIGITS}"
    return rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+|{number}| ?[^\s\p{{L}}{digit}]+|\s+(?![^\s{digit}])|\s+"
