"""Write a page's tree as plain text, in the lines and paragraphs that a browser would show."""

import re
import unicodedata
from collections.abc import Iterator

from molecule_assets.reading.html.tables import CELLS, LONG_CELL, MOST_PLACES, grid_of, holds_data
from molecule_assets.reading.html.tree import HtmlElement
from molecule_assets.reading.list_labels import list_label

HEADINGS = frozenset("h1 h2 h3 h4 h5 h6".split())
PARAGRAPHS = HEADINGS | {"p", "pre", "blockquote", "table", "hr", "figure", "ul", "ol", "dl"}
BLOCKS = PARAGRAPHS | frozenset(
    "div section article main aside header footer nav form center address details summary figcaption caption li dt dd "
    "tbody tr td th".split()
)
WRAPPED_CHINESE = re.compile(r"(?<=[\u3001-\u9fff\uff01-\uff60])[ \t]*\n[ \t\n]*(?=[\u3001-\u9fff\uff01-\uff60])")
SPACES = re.compile(r"[ \t\r\n\f]+")
LIST_TYPES = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman", "1": "decimal"}
LIST_STYLE = re.compile(r"list-style(?:-type)?:[^;]*?((?:lower|upper)-[a-z]+|decimal)")
ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "TM")
GAPS = ("", " ", " | ", "\n", "\n\n")  # from the weakest to the strongest
FORMULA_OR_BAR = re.compile(r"(\$[^$]+\$)|(?<!\S)\|(?!\S)")


class _Writer:
    """A text being written. Spaces and line ends are put off until more text comes, so that none are doubled."""

    def __init__(self, *, is_in_grid: bool) -> None:
        self.is_in_grid = is_in_grid  # whether it is one cell of a table of data
        self.pieces: list[str] = []
        self._gap = self._marker = ""

    def text(self, text: str, *, is_preformatted: bool = False) -> None:
        if is_preformatted:
            self._append(text)
            return
        text = SPACES.sub(" ", WRAPPED_CHINESE.sub("", text))
        if text.startswith(" "):
            self.gap(" ")
        self._append(text.strip(" "))
        if text.endswith(" "):
            self.gap(" ")

    def _append(self, text: str) -> None:
        if text:
            self.pieces += [self._gap, self._marker, text]
            self._gap = self._marker = ""

    def gap(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=GAPS.index)

    def line_break(self) -> None:
        self._gap = "\n\n" if "\n" in self._gap else "\n"

    def start_item(self, marker: str) -> None:
        self._marker = marker


def plain_text(root: HtmlElement) -> str:
    writer = _Writer(is_in_grid=False)
    _write(writer, root, is_preformatted=False, is_in_cell=False)
    text = "\n".join(line.rstrip() for line in "".join(writer.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n").lstrip(" ")


def _write(writer: _Writer, element: HtmlElement, *, is_preformatted: bool, is_in_cell: bool) -> None:
    tag = element.tag
    if tag == "br":
        writer.line_break()
        return
    if tag in ("sup", "sub") and not element.links and element.children:
        writer.text(_script_text(element))
        return
    is_short_cell = tag in CELLS and element.tags.isdisjoint(("table", "pre", "br")) and element.letters < LONG_CELL
    gap = " | " if is_short_cell else _gap_around(tag)
    if is_in_cell and gap:
        gap = " "
    is_preformatted |= tag == "pre" or bool(re.search(r"white-space:\s*pre", element.attributes.get("style", "")))
    rows = _rows_of(element) if tag == "table" and holds_data(element) else []
    writer.gap(gap)
    if rows:
        _write_table(writer, element, rows)
    else:
        _write_children(writer, element, is_preformatted=is_preformatted, is_in_cell=is_in_cell or is_short_cell)
    if tag == "li":
        writer.start_item("")
    writer.gap(gap)


def _gap_around(tag: str) -> str:
    if tag in PARAGRAPHS:
        return "\n\n"
    return "\n" if tag in BLOCKS else ""


def _write_children(writer: _Writer, element: HtmlElement, *, is_preformatted: bool, is_in_cell: bool) -> None:
    labels = _item_labels(element) if element.tag == "ol" else iter(())
    for child in element.children:
        if isinstance(child, str):
            writer.text(child, is_preformatted=is_preformatted)
            continue
        if child.tag == "li":
            writer.start_item(next(labels, ""))
        _write(writer, child, is_preformatted=is_preformatted, is_in_cell=is_in_cell)


def _item_labels(ordered_list: HtmlElement) -> Iterator[str]:
    """What a browser shows before each item."""
    items = ordered_list.child_elements("li")
    is_reversed = "reversed" in ordered_list.attributes
    number = _number_in(ordered_list, "start", len(items) if is_reversed else 1)
    for item in items:
        number = _number_in(item, "value", number)
        yield list_label(_list_style(item) or _list_style(ordered_list), number) + " "
        number += -1 if is_reversed else 1


def _number_in(element: HtmlElement, attribute: str, default: int) -> int:
    """As in a browser, whatever follows the digits is ignored."""
    number = re.match(r"\s*([-+]?[0-9]{1,8})(?![0-9])", element.attributes.get(attribute, ""))
    return int(number[1]) if number else default


def _list_style(element: HtmlElement) -> str:
    styled = LIST_STYLE.search(element.attributes.get("style", ""))
    return styled[1] if styled else LIST_TYPES.get(element.attributes.get("type", ""), "")


def _rows_of(table: HtmlElement) -> list[list[str]]:
    """The texts of a table's cells, without empty rows and columns. There are none if it has but one row or column.

    A short cell is repeated in each place that it spans. A row that is all one cell, such as a title, has it once.
    """
    grid = grid_of(table)
    texts: dict[int, str] = {}  # by the cell's id
    first_places: dict[int, tuple[int, int]] = {}
    for number, row in enumerate(grid):
        for column, cell in sorted(row.items()):
            if id(cell) not in texts:
                texts[id(cell)] = _cell_text(cell)
                first_places[id(cell)] = number, column
    filled = [place for key, place in first_places.items() if texts[key]]
    numbers = sorted({number for number, _ in filled})
    columns = sorted({column for _, column in filled})
    if len(numbers) < 2 or len(columns) < 2 or len(numbers) * len(columns) > MOST_PLACES + 10 * len(filled):
        return []

    def text_at(number: int, column: int) -> str:
        cell = grid[number].get(column)
        if cell is None or (cell.letters >= LONG_CELL and first_places[id(cell)] != (number, column)):
            return ""
        return texts[id(cell)]

    rows = []
    for number in numbers:
        is_one_cell = all(grid[number].get(column) is grid[number].get(columns[0]) for column in columns)
        rows.append([text_at(number, column) for column in (columns[:1] if is_one_cell else columns)])
    return rows


def _cell_text(cell: HtmlElement) -> str:
    """A cell on one line. A bar that could be taken for the cell's end is escaped."""
    writer = _Writer(is_in_grid=True)
    _write_children(writer, cell, is_preformatted=False, is_in_cell=True)
    text = SPACES.sub(" ", "".join(writer.pieces)).strip(" ")
    return FORMULA_OR_BAR.sub(lambda found: found[1] or r"\|", text) if "|" in text else text


def _write_table(writer: _Writer, table: HtmlElement, rows: list[list[str]]) -> None:
    for caption in table.child_elements("caption"):
        _write(writer, caption, is_preformatted=False, is_in_cell=False)
    if writer.is_in_grid:
        text = "(" + "; ".join(", ".join(row) for row in rows) + ")"
    else:
        text = "\n".join(" | ".join(row) for row in rows)
    writer.text(text, is_preformatted=True)


def _script_text(element: HtmlElement) -> str:
    """A superscript or a subscript, as in `10^6` and `x_(i+1)`. A footnote's mark and the end of `2nd` get no sign."""
    text = plain_text(HtmlElement("span", {}, element.children)).strip()
    has_a_sign = any(unicodedata.category(character) == "Sm" for character in text)
    if not (element.letters or has_a_sign) or text.startswith("[") or text in ORDINAL_ENDINGS:
        return text
    sign = "^" if element.tag == "sup" else "_"
    return sign + text if re.fullmatch(r"[-−]?[^\W_]+|[+−∞]", text) else f"{sign}({text})"
