"""A PDF page's columns of prose, told from a table's by the order in which their text is drawn.

Distances are in ems: multiples of the text's size.
"""

from collections.abc import Iterator
from itertools import takewhile

from molecule_assets.reading.formats.pdf_page import Box, Phrase

NARROWEST_PROSE = 7
LEAST_LINES_BEFORE, LEAST_LINES_AFTER = 3, 2  # of prose, on the two sides of a gutter
LONG_COLUMN = 8  # lines of anything
LOOK_AHEAD = 100  # phrases
TOLERANCE = 1.5  # points


def page_columns(phrases: list[Phrase], rules: list[Box]) -> Iterator[list[Phrase]]:
    """The phrases at each angle, parted wherever the text goes back up to start another column."""
    for angle in {phrase.angle for phrase in phrases}:
        level = [phrase for phrase in phrases if phrase.angle == angle and phrase.text.strip()]
        turned = [rule.upright(angle) for rule in rules]
        start = 0
        for number in range(1, len(level)):
            phrase, previous = level[number], level[number - 1]
            if (
                phrase.baseline > previous.baseline + phrase.size
                and _starts_a_column(level[start:number], level[number : number + LOOK_AHEAD])
                and not _is_in_a_grid(previous, phrase, turned)
            ):
                yield level[start:number]
                start = number
        yield level[start:]


def _starts_a_column(before: list[Phrase], following: list[Phrase]) -> bool:
    """Whether the text goes up past prose, and then down again as prose or for many lines."""
    first = following[0]
    passed = [phrase for phrase in before if phrase.baseline < first.baseline + first.size and _is_wide(phrase)]
    if len(passed) < LEAST_LINES_BEFORE:
        return False
    margin = min(phrase.left for phrase in passed) + NARROWEST_PROSE * first.size
    if first.left < margin:  # it is over the text, as the body is when the footnotes are drawn first
        return True
    column = list(takewhile(lambda phrase: phrase.left > margin, following))
    prose_lines = {round(phrase.baseline) for phrase in column if _is_wide(phrase)}
    lines = {round(phrase.baseline) for phrase in column}
    return len(prose_lines) >= LEAST_LINES_AFTER or len(lines) >= LONG_COLUMN


def _is_wide(phrase: Phrase) -> bool:
    return phrase.width > NARROWEST_PROSE * phrase.size


def _is_in_a_grid(previous: Phrase, phrase: Phrase, rules: list[Box]) -> bool:
    """Whether an upright rule parts the two, and a level one meets it. One between columns of prose stands alone."""
    for upright in rules:
        is_between = previous.right <= upright.left and upright.right <= phrase.left
        if is_between and upright.bottom < previous.baseline and phrase.baseline < upright.top:
            level = (rule for rule in rules if rule.width > phrase.size)
            if any(upright.distance_to(rule) < TOLERANCE for rule in level):
                return True
    return False
