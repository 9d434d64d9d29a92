"""Tables on a PDF page. Text that stands side by side is lined up with spaces, as it is on the page.

A PDF does not say where a cell begins and ends, and a wrong guess would put a value under the wrong heading. Lining up
needs no such guess. Distances are in ems: multiples of the text's size.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise

from molecule_assets.reading.formats.pdf_columns import page_columns
from molecule_assets.reading.formats.pdf_page import Box, Phrase, display_width

GUTTER = "  "  # the least between two cells
SAME_LINE = 0.45  # baselines that are nearer than this
NARROWEST_LETTER = 0.2
PROSE_WIDTH = 14  # a narrower line may be a cell
WIDEST_LABEL = 3  # of a list's item or a heading, which is no cell
MOST_PADDING = 12  # times the text. With more, it is the labels of a map or a chart
DEEPEST_INDENT = 4
WIDEST_ROW_GAP = 5

Line = list[Phrase]


def with_tables(phrases: list[Phrase], rules: list[Box]) -> str:
    """A page's text in reading order, in which each table stands where its first cell is read."""
    drop_caps = {id(cap) for cap, line in pairwise(phrases) if len(cap.text) == 1 and cap.size > 2 * line.size}
    columns = page_columns([phrase for phrase in phrases if id(phrase) not in drop_caps], rules)
    found = [(table, _lined_up(table)) for column in columns for table in _tables(_lines(column))]
    tables = [(table, text) for table, text in found if len(text) < MOST_PADDING * len("".join(text.split()))]
    numbers = {id(phrase): number for number, (table, _) in enumerate(tables) for line in table for phrase in line}
    text, written = "", set()
    for phrase in phrases:
        number = numbers.get(id(phrase))
        if number is None:
            text += phrase.text if text.endswith("\n") else phrase.before + phrase.text
        elif number not in written:
            text = text.removesuffix("\n") + "\n" + tables[number][1] + "\n"
            written.add(number)
    return text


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
    """The blocks in which two or more lines have cells, without the prose at their ends."""
    margin = min((line[0].left for line in lines), default=0)
    for block in _blocks(lines, margin):
        rows = [line for line in block if _has_cells(line)]
        is_a_list = all(len(row) == 2 and row[0].width < WIDEST_LABEL * row[0].size for row in rows)
        has_long_items = any(row[-1].width > WIDEST_LABEL * 2 * row[-1].size for row in rows)
        if len(rows) > 1 and not (is_a_list and has_long_items):
            inside = [number for number, line in enumerate(block) if not _is_prose(line, margin)]
            yield block[inside[0] : inside[-1] + 1]


def _blocks(lines: list[Line], margin: float) -> Iterator[list[Line]]:
    """The lines, parted at each wide gap, and between two lines of prose that are no cell's."""
    block = lines[:1]
    second_cell = None  # of the block's last row that has cells
    for upper, lower in pairwise(lines):
        if _has_cells(upper):
            second_cell = upper[1]
        is_far = upper[0].baseline - lower[0].baseline > WIDEST_ROW_GAP * lower[0].size
        is_in_no_cell = not second_cell or upper[0].left + upper[0].size < second_cell.left < upper[0].right
        if is_far or (_is_prose(upper, margin) and _is_prose(lower, margin) and is_in_no_cell):
            yield block
            block, second_cell = [], None
        block.append(lower)
    yield block


def _is_prose(line: Line, margin: float) -> bool:
    first, em = line[0], line[0].size
    return len(line) == 1 and first.width > PROSE_WIDTH * em and first.left - margin < DEEPEST_INDENT * em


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
