"""Users' texts as the report quotes them: without credentials, and within the room that a page has."""

from dataclasses import dataclass

from molecule_assets.core.redaction import LOOKAHEAD, start_of, without_credentials

PAGE_BYTES = 1_200_000  # for the texts that open on a click
MOST_EXAMPLES = 6  # of one sort, in one domain
EXAMPLES_ON_A_PAGE = 24  # of one sort
START, END = 160, 260  # the characters shown before a click. The end has an answer's result
LONGEST = 40_000


@dataclass(frozen=True)
class Excerpt:
    short: str
    whole: str | None = None  # None if `short` is all of it, or there is no room


class Room:
    """What is left of one domain's share of the page."""

    def __init__(self, domains: int) -> None:
        self.examples = max(1, min(MOST_EXAMPLES, EXAMPLES_ON_A_PAGE // domains))
        self._bytes = PAGE_BYTES // domains

    @property
    def is_full(self) -> bool:
        return self._bytes <= 0

    def quote(self, text: str, *, must_be_whole: bool = False) -> Excerpt:
        whole = _without_the_middle(text)
        if len(whole) <= 1.3 * (START + END):
            return Excerpt(whole)
        short = f"{whole[:START]} […] {whole[-END:]}"
        if self.is_full and not must_be_whole:
            return Excerpt(short)
        self._bytes -= len(whole.encode(errors="replace"))
        return Excerpt(short, whole)


def _without_the_middle(text: str) -> str:
    """A text that is too long for any page keeps its ends. They are cut once credentials are hidden."""
    if len(text) <= LONGEST + 2 * LOOKAHEAD:
        return without_credentials(text)
    half = LONGEST // 2
    end = without_credentials(text[-half - LOOKAHEAD :])[LOOKAHEAD:]
    return f"{start_of(text, half)}\n[about {len(text) - LONGEST:,} characters are left out here]\n…{end}"


def spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` places among `count`, each in the middle of an equal stretch."""
    wanted = min(wanted, count)
    return [(2 * number + 1) * count // (2 * wanted) for number in range(wanted)]
