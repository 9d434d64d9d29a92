"""Write a page's tree as plain text, in the lines and paragraphs that a browser would show."""

import re

from molecule_assets.reading.html.tree import HtmlElement

HEADINGS = frozenset("h1 h2 h3 h4 h5 h6".split())
PARAGRAPHS = HEADINGS | {"p", "pre", "blockquote", "table", "hr", "figure", "ul", "ol", "dl"}
BLOCKS = PARAGRAPHS | frozenset(
    "div section article main aside header footer nav form center address details summary figcaption caption li dt dd "
    "tbody tr td th".split()
)
WRAPPED_CHINESE = re.compile(r"(?<=[\u3001-\u9fff\uff01-\uff60])[ \t]*\n[ \t\n]*(?=[\u3001-\u9fff\uff01-\uff60])")
SPACES = re.compile(r"[ \t\r\n\f]+")
ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "TM")


class _Writer:
    """It puts off space and line ends until more text comes, so that none are doubled."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._gap = self._marker = ""

    def text(self, text: str, *, is_preformatted: bool = False) -> None:
        text = text if is_preformatted else SPACES.sub(" ", WRAPPED_CHINESE.sub("", text))
        if not is_preformatted and text.startswith(" "):
            self.gap(" ")
        if filled := text if is_preformatted else text.strip(" "):
            self.pieces += [self._gap, self._marker, filled]
            self._gap, self._marker = " " * (not is_preformatted and text.endswith(" ")), ""

    def gap(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=["", " ", " | ", "\n", "\n\n"].index)

    def line_break(self) -> None:
        self._gap = "\n\n" if "\n" in self._gap else "\n"

    def start_item(self, marker: str) -> None:
        self._marker = marker


def laid_out(root: HtmlElement) -> str:
    _write(writer := _Writer(), root, is_preformatted=False, is_in_cell=False)
    text = "\n".join(line.rstrip() for line in "".join(writer.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n").lstrip(" ")


def _write(writer: _Writer, element: HtmlElement, *, is_preformatted: bool, is_in_cell: bool) -> None:
    tag = element.tag
    if tag == "br":
        return writer.line_break()
    if tag in ("sup", "sub") and not element.links and element.children:
        return writer.text(_raised(element))
    is_cell = tag in ("td", "th") and element.tags.isdisjoint(("table", "pre", "br")) and element.letters < 300
    gap = " | " if is_cell else "\n\n" if tag in PARAGRAPHS else "\n" * (tag in BLOCKS)
    gap = " " if is_in_cell and gap else gap
    is_preformatted |= tag == "pre" or bool(re.search(r"white-space:\s*pre", element.attributes.get("style", "")))
    start = element.attributes.get("start", "")
    number = int(start) if start.isdecimal() and len(start) < 9 else 1
    writer.gap(gap)
    for child in element.children:
        if isinstance(child, str):
            writer.text(child, is_preformatted=is_preformatted)
            continue
        if child.tag == "li":
            writer.start_item(f"{number}. " if tag == "ol" else "")
            number += 1
        _write(writer, child, is_preformatted=is_preformatted, is_in_cell=is_in_cell or is_cell)
    if tag == "li":
        writer.start_item("")
    writer.gap(gap)


def _raised(element: HtmlElement) -> str:
    """`10^6` and `x_(i+1)`. A footnote's mark, and the end of `2nd`, stay as they are."""
    text = laid_out(HtmlElement("span", {}, element.children)).strip()
    if not element.letters or text.startswith("[") or text in ORDINAL_ENDINGS:
        return text
    return ("^" if element.tag == "sup" else "_") + (text if re.fullmatch(r"[-−]?\w+", text) else f"({text})")
