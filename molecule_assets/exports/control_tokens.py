"""Text that a trainer which tokenizes for itself would read as a control token. In the shards it stays text."""

import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from molecule_assets.core.records import Turn
from molecule_assets.tokenizing.bundle import special_tokens


def control_spellings(tokenizer: Tokenizer) -> re.Pattern[str]:
    """A pattern that finds any special token's spelling, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, special_tokens(tokenizer))) or "(?!)")


def spells_control_token(spellings: re.Pattern[str], turns: Sequence[Turn]) -> bool:
    return any(spellings.search(text) for turn in turns for text in (turn.content, turn.reasoning or ""))
