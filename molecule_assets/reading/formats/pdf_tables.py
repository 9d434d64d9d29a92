"""Tables on a PDF page. Text that stands side by side is lined up with spaces, as it is on the page.

A PDF does not say where a cell begins and ends, and a wrong guess would put a value under the wrong heading. Lining up
needs no such guess, and does no harm to a list or to code. Distances are in ems: multiples of the text's size.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise

from molecule_assets.reading.formats.pdf_page import Phrase, display_width

GUTTER = "  "  # the least between two cells
SAME_LINE = 0.45  # baselines that are nearer than this
NARROWEST_LETTER = 0.2
PROSE_WIDTH = 14  # a narrower line may be a cell
COLUMN_LINES = 6  # text beside this many lines of prose is the page's next column
DEEPEST_INDENT = 4
WIDEST_ROW_GAP = 5

Line = list[Phrase]


def with_tables(phrases: list[Phrase]) -> str:
    """A page's text in reading order, in which each table stands where its first cell is read."""
    tables = [table for column in _page_columns(phrases) for table in _tables(_lines(column))]
    numbers = {id(phrase): number for number, table in enumerate(tables) for line in table for phrase in line}
    text, written = "", set()
    for phrase in phrases:
        number = numbers.get(id(phrase))
        if number is None:
            text += phrase.text if text.endswith("\n") else phrase.before + phrase.text
        elif number not in written:
            text = text.removesuffix("\n") + "\n" + _lined_up(tables[number]) + "\n"
            written.add(number)
    return text


def _page_columns(phrases: list[Phrase]) -> Iterator[list[Phrase]]:
    """The phrases at each angle, parted wherever the text goes back up past a column of prose."""
    for angle in {phrase.angle for phrase in phrases}:
        column: list[Phrase] = []
        for phrase in phrases:
            if phrase.angle != angle or not phrase.text.strip():
                continue
            if column and phrase.baseline > column[-1].baseline and _passes_prose(phrase, column):
                yield column
                column = []
            column.append(phrase)
        yield column


def _passes_prose(phrase: Phrase, column: list[Phrase]) -> bool:
    passed = [earlier for earlier in column if earlier.baseline < phrase.baseline + phrase.size]
    return sum(map(_is_wide, passed)) >= COLUMN_LINES


def _is_wide(phrase: Phrase) -> bool:
    return phrase.right - phrase.left > PROSE_WIDTH * phrase.size


def _lines(column: list[Phrase]) -> list[Line]:
    """From top to bottom, and each from left to right."""
    lines: list[Line] = []
    for phrase in sorted(column, key=lambda phrase: -phrase.baseline):
        if lines and lines[-1][0].baseline - phrase.baseline < SAME_LINE * phrase.size:
            lines[-1].append(phrase)
        else:
            lines.append([phrase])
    return [sorted(line, key=lambda phrase: phrase.left) for line in lines]


def _tables(lines: list[Line]) -> Iterator[list[Line]]:
    """The blocks in which two or more lines have cells, without the titles and notes at their ends."""
    for block in _blocks(lines):
        rows = [line for line in block if _has_cells(line)]
        if len(rows) > 1:
            first_column_end = min(row[0].right for row in rows)
            inside = [n for n, line in enumerate(block) if _has_cells(line) or line[0].left > first_column_end]
            yield block[inside[0] : inside[-1] + 1]


def _blocks(lines: list[Line]) -> Iterator[list[Line]]:
    """The lines, parted at each wide gap, and between two lines of prose."""
    margin = min((line[0].left for line in lines), default=0)

    def is_prose(line: Line) -> bool:
        return len(line) == 1 and _is_wide(line[0]) and line[0].left - margin < DEEPEST_INDENT * line[0].size

    block = lines[:1]
    for upper, lower in pairwise(lines):
        is_far = upper[0].baseline - lower[0].baseline > WIDEST_ROW_GAP * lower[0].size
        if is_far or (is_prose(upper) and is_prose(lower)):
            yield block
            block = []
        block.append(lower)
    yield block


def _has_cells(line: Line) -> bool:
    return any(cell.right < following.left for cell, following in pairwise(line))


def _lined_up(table: list[Line]) -> str:
    left = min(line[0].left for line in table)
    letter_width = min(
        max((following.left - cell.left) / display_width(cell.text + GUTTER), NARROWEST_LETTER * cell.size, 0.1)
        for line in table
        for cell, following in pairwise(line)
    )
    rows = []
    for line in table:
        places: list[str] = []  # a wide character takes two, of which the second is empty
        for cell in line:
            start = max(int((cell.left - left) / letter_width), len(places) + len(GUTTER) if places else 0)
            places += " " * (start - len(places))
            for character in cell.text + ("-" if cell.is_hyphenated else ""):
                places += [character] + [""] * (display_width(character) - 1)
        rows.append(places)
    kept = _places_to_keep(rows)
    return "\n".join("".join(row[place] for place in kept if place < len(row)) for row in rows)


def _places_to_keep(rows: list[list[str]]) -> list[int]:
    """All but those that only widen a gutter which runs through every row."""
    filled = {place for row in rows for place, character in enumerate(row) if character != " "}
    kept: list[int] = []
    for is_filled, places in groupby(range(max(filled, default=0) + 1), filled.__contains__):
        kept += list(places)[: None if is_filled else len(GUTTER)]
    return kept
