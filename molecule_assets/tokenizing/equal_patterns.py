"""A pre-tokenizer rewritten as an equal one that fastokens runs faster. `Encoder` still compares the two on samples."""

import json
from typing import Any

# GPT-2's pattern, for a text that is first cut round its digits: no space joins a digit, and a digit ends spaces.
WITH_DIGITS_APART = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"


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
    pattern = WITH_DIGITS_APART.replace("DIGITS", r"\p{N}" if digits["individual_digits"] else r"\p{N}+")
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps[:] = [split, byte_level | {"use_regex": False}]
    return json.dumps(parsed)
