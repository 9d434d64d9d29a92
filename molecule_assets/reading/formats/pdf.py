"""A PDF's text layer, read by PDFium. The file is one document, and each page that is left out is a drop."""

import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from molecule_assets.core.errors import needs_extra
from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile
from molecule_assets.reading.formats.pdf_formulae import StackedFormula, page_phrases
from molecule_assets.reading.formats.pdf_page import UNKNOWN, display_width, pictured_share, ruled_lines, text_runs
from molecule_assets.reading.formats.pdf_tables import GUTTER, with_tables
from molecule_assets.recipe.sources import SourceSettings

BLANK = Drop("empty", "the page is blank")
SCANNED = Drop(
    "scanned", "the page is a picture with little or no text layer. If it shows text, run OCR, as with ocrmypdf"
)
BAD_TEXT_LAYER = Drop(
    "bad_text_layer", "the page's fonts do not say which characters they draw. Run OCR, as with ocrmypdf --force-ocr"
)
STACKED = (
    "the page has a formula with {}, which would be read wrongly. "
    "Use the TeX, Word or HTML source, or convert the PDF with an OCR tool that writes TeX"
)
DAMAGED = "this PDF is cut short or damaged. Copy or download it again."
ENCRYPTED = "this PDF is encrypted. Save a copy without its password, as with qpdf --decrypt."
LEAST_ON_A_PICTURE = 100  # characters. Fewer are a scanner's stamp or a page number
MOST_UNKNOWN = 0.1  # of a page's characters
# Where a font draws a character and its radical alike, a PDF often names the radical.
RADICALS = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0x2F00, 0x2FD6)} | str.maketrans(
    "⺟⺠⻁⻄⻅⻆⻉⻋⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻬⻮⻰⻳",
    "母民虎西见角贝车长门青韦页风飞食马骨鬼鱼鸟卤麦黄齐齿龙龟",
)
CHINESE_RUNS_ON = re.compile(r"[\u4e00-\u9fff，、][\u4e00-\u9fff]")
FULL_LINE, LEAST_FULL_WIDTH = 0.8, 36  # of the page's widest line, and in widths of a Latin letter
PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe


def read_pdf(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    """The document, numbered by its first page that has text, and a drop for each page that has none."""
    with PDFIUM_LOCK:
        pages = _pages(stream.read())
    text = "\n\n".join(page for page in pages if isinstance(page, str))
    is_yielded = False
    for number, page in enumerate(pages, 1):
        if isinstance(page, Drop):
            yield number, page
        elif not is_yielded:
            yield number, TOO_LARGE if len(text.encode()) > MAX_RECORD_BYTES else text
            is_yielded = True


def _pages(data: bytes) -> list[str | Drop]:
    with needs_extra("documents", "Reading PDF files"):
        import pypdfium2 as pdfium

    if b"%%EOF" not in data.rstrip(b"\0")[-2048:]:  # PDFium would read what is left of a cut file
        raise UnreadableFile(DAMAGED)
    pages = []
    try:
        with closing(pdfium.PdfDocument(data)) as document:
            for page in document:
                with closing(page):
                    pages.append(_page_text(page))
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise UnreadableFile(ENCRYPTED if is_locked else DAMAGED) from None
    return pages


def _page_text(page: Any) -> str | Drop:
    runs = text_runs(page)
    text = "".join(run.text for run in runs)
    characters = len("".join(text.split()))
    if not characters:
        return SCANNED if any(page.get_objects()) else BLANK
    if characters < LEAST_ON_A_PICTURE and pictured_share(page) > 0.5:
        return SCANNED
    if text.count(UNKNOWN) > MOST_UNKNOWN * characters:
        return BAD_TEXT_LAYER
    rules = ruled_lines(page)
    try:
        text = with_tables(page_phrases(runs, rules), rules)
    except StackedFormula as found:
        return Drop("stacked_formula", STACKED.format(found))
    return _unwrapped([line.rstrip() for line in text.translate(RADICALS).splitlines()])


def _unwrapped(lines: list[str]) -> str:
    """The lines as one text, in which a full line that breaks within a Chinese sentence is joined to the next."""
    widths = [0 if GUTTER in line else display_width(line) for line in lines]  # a table's row is never full
    full = max(LEAST_FULL_WIDTH, FULL_LINE * max(widths))
    pieces = []
    for line, width, following in zip(lines, widths, [*lines[1:], ""], strict=True):
        runs_on = width >= full and GUTTER not in following and CHINESE_RUNS_ON.fullmatch(line[-1:] + following[:1])
        pieces.append(line if runs_on else line + "\n")
    return "".join(pieces).strip("\n")
