"""CSV and TSV, as spreadsheets save them: any common separator, and perhaps a title above the header.

Of 200 files of maths questions, `csv.Sniffer` told the separator of 181 and the header of 4, so we find those two.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile
from molecule_assets.reading.files.streams import bounded_lines
from molecule_assets.reading.formats.tables import (
    HEADER_WITHIN_LINES,
    TableRow,
    column_names,
    find_header,
    is_known_header,
    row_of,
)
from molecule_assets.reading.shapes.values import clean_key
from molecule_assets.recipe.sources import SourceSettings

Line = tuple[int, str | None]  # its number and its text, which is None if it is over the size limit


def read_csv(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    return _read(stream, settings, ",;\t|")


def read_tsv(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    return _read(stream, settings, "\t,;|")


def _read(stream: IO[bytes], settings: SourceSettings, separators: str) -> Iterator[tuple[int, object]]:
    """The numbered rows under a file's header. `separators` are those to try, the likeliest first."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = _numbered_lines(stream)
    head: list[Line] = []
    for line in lines:
        head.append(line)
        if len(head) == HEADER_WITHIN_LINES or len(line[1] or "") > 1 << 20:
            break
    if not any(text is None or text.strip() for _, text in head):
        return
    if settings.header:
        names = list(settings.header)
        separator = _separator_for(head, separators, len(names))
        header_line = 0
    else:
        header_line, cells, separator = _find_header(head, separators, settings)
        names = column_names(cells, header_line)
        if not is_known_header(names, settings) and head[-1][0] == header_line:
            raise UnreadableFile(
                f"line {header_line} names no known columns, and no rows follow it. Add a header row, such as: "
                "prompt,response"
            )
    header = list(map(clean_key, names))
    width = max(column for column, name in enumerate(names, 1) if name)
    above = head[: max(0, header_line - 1)]
    body = head[len(above) :]
    for number, found in _rows(above, separator):
        if isinstance(found, list) and sum(map(bool, found)) >= width:  # too wide to pass over as a title
            yield number, Drop("above_header", f"stands above the header, which is on line {header_line}")

    is_spaced = _is_spaced(body, separator, width)
    unquoted_width = len(header) if "\t" in (separators[0], separator) else None
    never_quotes = unquoted_width is not None and _never_quotes(body, separator, unquoted_width)
    for number, found in _rows(chain(body, lines), separator, is_spaced, unquoted_width, never_quotes):
        if isinstance(found, Drop):
            yield number, found
        elif not any(map(str.strip, found)) or (len(found[0]) < 100 and list(map(clean_key, found)) == header):
            continue  # an empty row, or the header: concatenated files repeat it
        elif len(found) < width or any(map(str.strip, found[width:])):
            detail = (
                f"has {len(found)} cells where the header has {width}. "
                f"Quote cells that hold {separator!r} or a line break"
            )
            yield number, Drop("bad_row", detail)
        else:
            yield number, row_of(names, found)


def _numbered_lines(stream: IO[bytes]) -> Iterator[Line]:
    """Undecodable bytes become lone surrogates, for which their record alone is dropped later."""
    for number, line in enumerate(bounded_lines(stream), 1):
        yield number, None if line is None else line.decode(errors="surrogateescape")


def _find_header(head: list[Line], separators: str, settings: SourceSettings) -> TableRow:
    """The header among the first lines, each cut at every separator in turn."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0][1] or "")
    if declared:
        separators = declared[1]
        head = head[1:]
    inside_a_cell = _lines_inside_cells(head, separators)
    rows = []
    for separator in separators:
        for number, cells in _rows(head, separator):
            if isinstance(cells, list) and any(map(clean_key, cells)) and number not in inside_a_cell:
                rows.append(TableRow(number, cells, separator))
    if not rows:
        raise UnreadableFile(f"it has no header row, or its lines are {TOO_LARGE.detail}.")
    # A line of a Markdown table starts with its separator. No writer of CSV does that with a |.
    rows = [row for row in rows if row.separator != "|" or row.cells[0].strip() or row.line == rows[0].line]
    return find_header(rows, settings)


def _lines_inside_cells(head: list[Line], separators: str) -> set[int]:
    """The lines that continue a quoted cell, which may run on past the lines that are at hand."""
    opens_a_cell = re.compile(f'(?:^|[{re.escape(separators)}])"')
    inside = set()
    is_open = False
    for number, text in head:
        if is_open:
            inside.add(number)
        if text and text.count('"') % 2 and (is_open or opens_a_cell.search(text)):
            is_open = not is_open
    return inside


def _separator_for(head: list[Line], separators: str, width: int) -> str:
    def rows_of_that_width(separator: str) -> int:
        return sum(isinstance(cells, list) and len(cells) == width for _, cells in _rows(head, separator))

    return max(separators, key=rows_of_that_width)


def _is_spaced(lines: list[Line], separator: str, width: int) -> bool:
    """Whether each separator has a space or a quote after it, as when typed. If not, a leading space is text."""
    rows = [cells for _, cells in _rows(lines, separator) if isinstance(cells, list) and len(cells) == width > 1]
    second_cells = [row[1] for row in rows if row[1]]
    unspaced = [cell for cell in second_cells if not cell.startswith(" ")]
    all_need_quotes = all(separator in cell or '"' in cell or "\n" in cell for cell in unspaced)
    return len(second_cells) - len(unspaced) > 1 and all_need_quotes


def _never_quotes(lines: list[Line], separator: str, width: int) -> bool:
    """Whether every line is a whole row, and some line has a quote that a quoting writer would not have left."""
    texts = [text or "" for _, text in lines if text != "\n"]
    return all(_plain_cells(text, separator, width) for text in texts) and any(text.count('"') % 2 for text in texts)


def _plain_cells(text: str | None, separator: str, width: int | None) -> list[str] | None:
    """A line's cells with its quotes as text, if they make a whole row. An indented line inside a cell does not."""
    cells = _split_line(text, separator)
    return cells if len(cells) == width and len(cells) > 1 and cells[0] else None


def _split_line(text: str | None, separator: str) -> list[str]:
    return (text or "").removesuffix("\n").split(separator)


def _rows(
    lines: Iterable[Line],
    separator: str,
    is_spaced: bool = False,
    unquoted_width: int | None = None,
    never_quotes: bool = False,
) -> Iterator[tuple[int, list[str] | Drop]]:
    """Rows with their first line's number. After an unmatched quote, the lines it swallowed are read again.

    One of those that leaves a quote open too would fail in the same place, so it is not followed there again.
    With `unquoted_width`, a line of that many cells may be a row whose quotes are text, as many TSV writers leave them.
    """
    source = iter(lines)
    again: deque[Line] = deque()  # the lines to read again
    taken: list[Line] = []  # the lines of the row that is being parsed
    failed_until = 0  # the last line that an open quote has run on to, and then failed
    failure = ""

    def feed() -> Iterator[str]:
        size = 0
        while True:
            line = again.popleft() if again else next(source, None)
            if line is None:
                return
            size = (size if taken else 0) + len(line[1] or "")
            taken.append(line)
            if len(taken) > 1 and line[0] <= failed_until:
                raise csv.Error(failure)
            if line[1] is None or size > MAX_RECORD_BYTES:
                raise OverflowError
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=is_spaced):
                is_doubtful = unquoted_width and (len(taken) > 1 or never_quotes)
                plain_rows = [_plain_cells(text, separator, unquoted_width) for _, text in taken] if is_doubtful else []
                if plain_rows and all(plain_rows):  # a quoted cell that swallows whole rows is no quoted cell
                    yield from ((line[0], row) for line, row in zip(taken, plain_rows, strict=True) if row)
                else:
                    yield taken[0][0], cells
                taken.clear()
            return
        except (csv.Error, OverflowError) as error:
            number, text = taken[0]
            failed_until = max(failed_until, taken[-1][0])
            failure = str(error) or "its cell has no end"
            again.extendleft(reversed(taken[1:]))
            taken.clear()
            plain = _split_line(text, separator)
            if text is None or isinstance(error, OverflowError):
                yield number, TOO_LARGE
            elif len(plain) == unquoted_width:  # many TSV writers never quote
                yield number, plain
            else:
                yield number, Drop("bad_row", f"a quote is unmatched ({error}). Double each quote inside a quoted cell")
