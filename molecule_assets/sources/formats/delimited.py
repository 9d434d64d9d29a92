"""CSV and TSV, as spreadsheets save them: any common separator, and perhaps a title above the header."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from molecule_assets.records import Drop
from molecule_assets.settings import SourceSettings
from molecule_assets.sources.limits import MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile
from molecule_assets.sources.shapes import names_a_shape
from molecule_assets.sources.shapes.values import clean_key
from molecule_assets.sources.streams import bounded_lines

HEADER_WITHIN_LINES = 30
Line = tuple[int, str | None]  # None: over the size limit


def read_csv(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    return _read(stream, settings, ",;\t|")


def read_tsv(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    return _read(stream, settings, "\t,;|")


def _read(stream: IO[bytes], settings: SourceSettings, separators: str) -> Iterator[tuple[int, object]]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    # Undecodable bytes become lone surrogates, for which their record alone is dropped later.
    lines = enumerate(((line and line.decode(errors="surrogateescape")) or None for line in bounded_lines(stream)), 1)
    head: list[Line] = []
    for line in lines:
        head.append(line)
        if len(head) == HEADER_WITHIN_LINES or len(line[1] or "") > 1 << 20:
            break
    if not any(text is None or text.strip() for _, text in head):
        return
    separator, header_line, header = _find_header(head, separators, settings)
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UnreadableFile(f"line {header_line}: the header has {repeated[0]} twice. Rename one of those columns.")
    width = max(column for column, name in enumerate(header, 1) if name)
    if not names_a_shape(header, settings.fields) and head[-1][0] == header_line:
        raise UnreadableFile(
            f"line {header_line} names no known columns, and no rows follow it. Add a header row, such as: "
            "prompt,response"
        )
    for number, cells in _rows(head[: header_line - 1], separator):
        if isinstance(cells, list) and sum(map(bool, cells)) >= width:  # too wide to pass over as a title
            yield number, Drop("above_header", f"stands above the header, which is on line {header_line}")

    # Typed by hand, every separator has a space after it. If any has not, a leading space is the text's own.
    sample = [cells for _, cells in _rows(head[header_line - 1 :], separator) if isinstance(cells, list)]
    seconds = [cells[1] for cells in sample if len(cells) == width > 1 and cells[1]]
    is_spaced = len(seconds) > 1 and all(cell.startswith(" ") for cell in seconds)
    unquoted_width = len(header) if separators[0] == "\t" else None
    for number, cells in _rows(chain(head[header_line - 1 :], lines), separator, is_spaced, unquoted_width):
        if isinstance(cells, Drop):
            yield number, cells
        elif not any(map(str.strip, cells)) or (len(cells[0]) < 100 and list(map(clean_key, cells)) == header):
            continue  # an empty row, or the header: concatenated files repeat it
        elif len(cells) < width or any(map(str.strip, cells[width:])):
            detail = (
                f"has {len(cells)} cells where the header has {width}. "
                f"Quote cells that hold {separator!r} or a line break"
            )
            yield number, Drop("bad_row", detail)
        else:
            yield number, {name: cell or None for name, cell in zip(header, cells, strict=False) if name}


def _find_header(head: list[Line], separators: str, settings: SourceSettings) -> tuple[str, int, list[str]]:
    """The first row that names a known shape. Failing that the likeliest, whose keys the error will show."""
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0][1] or ""):
        separators, head = declared[1], head[1:]
    tables = {
        separator: [
            (n, cells) for n, cells in _rows(head, separator) if isinstance(cells, list) and any(map(str.strip, cells))
        ]
        for separator in separators
    }
    rows = [
        (separator, n, [clean_key(cell) for cell in cells]) for separator in tables for n, cells in tables[separator]
    ]
    rows = [row for row in rows if any(row[2])]
    if not rows:
        raise UnreadableFile(f"it has no header row, or its lines are {TOO_LARGE.detail}.")
    if known := [row for row in rows if names_a_shape(row[2], settings.fields)]:
        # A title such as "Text" can name a shape too, so a wider header wins over an earlier one.
        return min(known, key=lambda row: (sum(map(bool, row[2])) == 1, row[1]))
    widths = Counter((separator, sum(map(bool, cells))) for separator, _, cells in rows)
    likeliest = max(widths, key=lambda kind: (kind[1] > 1, widths[kind]))
    return next(row for row in rows if (row[0], sum(map(bool, row[2]))) == likeliest)


def _rows(
    lines: Iterable[Line], separator: str, is_spaced: bool = False, unquoted_width: int | None = None
) -> Iterator[tuple[int, list[str] | Drop]]:
    """Rows with their first line's number. After an unmatched quote, the lines it swallowed are read again."""
    source = iter(lines)
    again: deque[Line] = deque()
    taken: list[Line] = []

    def feed() -> Iterator[str]:
        size = 0
        while line := again.popleft() if again else next(source, None):
            size = (size if taken else 0) + len(line[1] or "")
            taken.append(line)
            if line[1] is None or size > MAX_RECORD_BYTES:
                raise OverflowError
            yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=is_spaced):
                yield taken[0][0], cells
                taken.clear()
            return
        except (csv.Error, OverflowError) as error:
            number, text = taken[0]
            again.extendleft(reversed(list(islice(taken, 1, None))))
            taken.clear()
            plain = (text or "").removesuffix("\n").split(separator)
            if text is None or isinstance(error, OverflowError):
                yield number, TOO_LARGE
            elif len(plain) == unquoted_width:  # many TSV writers never quote
                yield number, plain
            else:
                yield number, Drop("bad_row", f"a quote is unmatched ({error}). Double each quote inside a quoted cell")
