"""The recipe's filters. All are off unless it sets them."""

from collections.abc import Callable

import numpy as np

from molecule_assets.records import Conversation, Drop, Record, text_of
from molecule_assets.screening.characters import window_hashes
from molecule_assets.settings import FilterSettings

LEAST_WINDOWS = 100
TAIL_WINDOWS = 1500  # a teacher may write well for pages and only then get stuck


def judge(record: Record, settings: FilterSettings, keep: Callable[[str], object] | None) -> Drop | None:
    text = text_of(record)
    if len(text) < settings.min_chars:
        return Drop("too_short", f"{len(text):,} characters, under filter.min_chars of {settings.min_chars:,}")
    if settings.max_chars and len(text) > settings.max_chars:
        return Drop("too_long", f"{len(text):,} characters, over filter.max_chars of {settings.max_chars:,}")
    if settings.max_repetition is not None:
        written = (
            [turn.text for turn in record.turns if turn.role == "assistant"]
            if isinstance(record, Conversation)
            else [text]
        )
        if (share := max(map(repetition, written), default=0)) > settings.max_repetition:
            return Drop("repetitive", f"{share:.0%} of it, or of its end, repeats what it already said")
    if keep and not keep(text):
        return Drop("user_filter", f"{settings.function} returned false")
    return None


def repetition(text: str) -> float:
    """The share of its windows that a text has had before: over all of it or over its end, whichever is more."""
    hashes = window_hashes(text.encode())
    if len(hashes) < LEAST_WINDOWS:
        return 0.0
    ordered = (np.sort(part) for part in (hashes, hashes[-TAIL_WINDOWS:]))
    return max(np.count_nonzero(part[1:] == part[:-1]) / len(part) for part in ordered)
