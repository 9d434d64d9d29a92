"""What PDFium finds on a page: its text, in runs that know their place, and its ruled lines and pictures."""

import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from ctypes import c_double
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

UNKNOWN = "\ufffd"
BRACKETS = "()[]{}"
NO_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ue000-\uf8ff]")  # controls, and private use
WORD = re.compile(r"[^ \r\n]+")
THICKEST_RULE = 2.0  # points
LINE_END_HYPHEN = "\x02"  # PDFium's code for one, after which it starts no new line


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def distance_to(self, other: "Box") -> float:
        """It is negative if they overlap."""
        return max(other.left - self.right, self.left - other.right, other.bottom - self.top, self.bottom - other.top)

    def upright(self, angle: int) -> "Box":
        """The box as seen with the page turned so that text at this angle, in degrees, is level."""
        if not angle:
            return self
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        corners = [(x, y) for x in (self.left, self.right) for y in (self.bottom, self.top)]
        xs, ys = [x * cos + y * sin for x, y in corners], [y * cos - x * sin for x, y in corners]
        return Box(min(xs), min(ys), max(xs), max(ys))


class Word(NamedTuple):
    text: str
    left: float
    right: float


@dataclass(frozen=True, slots=True)
class TextRun:
    """Characters that are drawn together, in one size on one baseline. Lengths are in points, with the text level."""

    before: str  # the spaces or line end that PDFium puts before it
    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int
    sign_height: float  # of what is drawn, if the run starts with a sign or a bracket. Otherwise 0
    words: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Phrase:
    """A line, or the part of it that is in one cell of a table, with its scripts written out."""

    before: str
    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int
    is_hyphenated: bool  # whether its last word goes on in the next line. The text lacks the hyphen

    @property
    def width(self) -> float:
        return self.right - self.left


def text_runs(page: Any) -> list[TextRun]:
    """A page's text in reading order, with U+FFFD for each character that its font does not name."""
    from pypdfium2 import raw

    runs = []
    with closing(page.get_textpage()) as layer:
        handle = layer.raw
        characters = []
        spans: list[list[int]] = []  # the first and last index of each text object, without its outer spaces
        current_object = None
        for index in range(layer.count_chars()):
            code = raw.FPDFText_GetUnicode(handle, index)
            is_unnamed = code > 0x10FFFF or raw.FPDFText_HasUnicodeMapError(handle, index)  # PDFium gives a wrong one
            character = UNKNOWN if is_unnamed else chr(code)
            characters.append(character)
            if character in " \r\n":
                continue
            text_object = bytes(raw.FPDFText_GetTextObject(handle, index))  # its address
            if text_object == current_object:
                spans[-1][1] = index
            else:
                spans.append([index, index])
                current_object = text_object
        text, end = "".join(characters), 0
        for first, last in spans:
            runs.append(_text_run(handle, first, text[end:first], text[first : last + 1]))
            end = last + 1
    return runs


def _cleaned(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs
    return NO_CHARACTER.sub(UNKNOWN, text.replace(LINE_END_HYPHEN, ""))


def _text_run(handle: Any, first: int, before: str, characters: str) -> TextRun:
    from pypdfium2 import raw

    matrix, bounds, x, y = raw.FS_MATRIX(), raw.FS_RECTF(), c_double(), c_double()
    raw.FPDFText_GetMatrix(handle, first, matrix)
    raw.FPDFText_GetCharOrigin(handle, first, x, y)
    angle = round(math.degrees(math.atan2(matrix.b, matrix.a)))

    def box_at(offset: int) -> Box:
        raw.FPDFText_GetLooseCharBox(handle, first + offset, bounds)
        return Box(bounds.left, bounds.bottom, bounds.right, bounds.top).upright(angle)

    size = abs(raw.FPDFText_GetFontSize(handle, first)) * math.hypot(matrix.c, matrix.d)
    words = []
    for word in WORD.finditer(characters):
        head, tail = box_at(word.start()), box_at(word.end() - 1)
        if tail.left - head.right > size * (2 * len(word[0]) - 3):  # spaced so widely that each letter is in a cell
            boxes = map(box_at, range(*word.span()))
            words += [Word(letter, box.left, box.right) for letter, box in zip(word[0], boxes, strict=True)]
        else:
            words.append(Word(word[0], min(head.left, tail.left), max(head.right, tail.right)))
    text = _cleaned(characters)
    baseline = Box(x.value, y.value, x.value, y.value).upright(angle).bottom
    sign_height = 0.0
    if text and (is_sign(text[0]) or text[0] in BRACKETS):
        left, right, bottom, top = c_double(), c_double(), c_double(), c_double()
        raw.FPDFText_GetCharBox(handle, first, left, right, bottom, top)
        drawn = Box(left.value, bottom.value, right.value, top.value).upright(angle)
        sign_height = drawn.height
    start, end = min(words[0].left, words[-1].left), max(words[0].right, words[-1].right)
    return TextRun(before, text, start, end, baseline, size, angle, sign_height, tuple(words))


def part_of(run: TextRun, words: list[Word]) -> TextRun:
    """Some of a run's words, as a run."""
    text = _cleaned(" ".join(word.text for word in words))
    before = run.before if words[0] is run.words[0] else " "
    return replace(run, before=before, text=text, left=words[0].left, right=words[-1].right, words=tuple(words))


def display_width(text: str) -> int:
    """In widths of a Latin letter."""
    return len(text.encode("gbk", "replace"))


def is_sign(character: str) -> bool:
    """Whether it may be a mathematical sign. Fonts often leave their large signs and brackets unnamed."""
    return character in (UNKNOWN, "¯") or unicodedata.category(character) == "Sm"


def ruled_lines(page: Any) -> list[Box]:
    """The bounds of each thin drawing. dvips draws a line as a picture."""
    from pypdfium2 import raw

    boxes = _bounds(page, [raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_IMAGE])
    return [box for box in boxes if min(box.width, box.height) < THICKEST_RULE]


def pictured_share(page: Any) -> float:
    """The share of a page's area that pictures cover."""
    from pypdfium2 import raw

    area = sum(box.width * box.height for box in _bounds(page, [raw.FPDF_PAGEOBJ_IMAGE]))
    return area / max(1, page.get_width() * page.get_height())


def _bounds(page: Any, kinds: list[int]) -> Iterator[Box]:
    for drawing in page.get_objects(kinds):
        bounds, container = drawing.get_bounds(), drawing.container
        while container is not None:
            bounds, container = container.get_matrix().on_rect(*bounds), container.container
        yield Box(*bounds)
