"""Web pages, alone or in a crawl's WARC or WET file."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from molecule_assets.core.errors import needs_extra
from molecule_assets.core.records import Drop
from molecule_assets.core.redaction import without_credentials
from molecule_assets.reading.files.encodings import detect_encoding, encoding_of_mark
from molecule_assets.reading.files.limits import MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile
from molecule_assets.reading.html import main_text
from molecule_assets.recipe.sources import SourceSettings

DECLARED = re.compile(rb"""(?i)<(?:meta\s[^>]{0,200}?charset|\?xml\s[^>]{0,200}?encoding)\s*=\s*["']?\s*([\w.:-]+)""")
# As browsers read these names. A page whose declaration is legible as ASCII is not in UTF-16.
SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "utf-16": "utf-8",
}
NO_MAIN_TEXT = Drop("no_main_text", "the page has only navigation, scripts or pictures")
NOT_A_PAGE = "not_a_page"
NOT_TEXT = Drop(NOT_A_PAGE, "it is not text, or its encoding cannot be told. If you know that, set encoding")
NOT_FETCHED = Drop(NOT_A_PAGE, "it is the crawler's own record, and not from an http, https or ftp address")
FETCHED_SCHEMES = ("http://", "https://", "ftp://", "ftps://")
TRUNCATED = Drop("truncated", "the crawler kept only the start of it")
PAGES = ("text/html", "application/xhtml+xml")
PLAIN_TEXT = ("text/plain", "text/markdown")
MOST_BAD = 0.05  # of the characters beyond ASCII
RECORD_ENDS = (b"\r\n\r\n", b"\n\n")
CUT_SHORT = "this WARC file is cut short or damaged {}. Copy or download it again."


def read_html(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    with needs_extra("web", 'format = "html"'):
        import resiliparse  # noqa: F401
    yield 1, _text_of(stream.read(MAX_RECORD_BYTES + 1), settings.encoding, None, is_html=True)


def read_warc(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    """A crawl's pages, each numbered by its record's place in the file. Requests and notes on the crawl are skipped."""
    with needs_extra("web", "Reading WARC and WET files"):
        import resiliparse  # noqa: F401
        from fastwarc.warc import ArchiveIterator

    source = _TailKeeper(stream)
    number = 0
    try:
        for number, record in enumerate(ArchiveIterator(source, parse_http=False, stream_detect=False), 1):
            size = min(record.content_length, MAX_RECORD_BYTES + 1)
            block = record.reader.read(size) if size else b""
            if len(block) + record.consume() != int(record.headers.get("Content-Length") or -1):
                raise UnreadableFile(CUT_SHORT.format(f"at record {number:,}"))
            if record.headers.get("WARC-Type") in ("response", "resource", "conversion"):
                yield number, TOO_LARGE if size > MAX_RECORD_BYTES else _row_of(record, block, settings)
    except (OSError, ValueError) as error:
        raise UnreadableFile(CUT_SHORT.format(f"after record {number:,} ({error})")) from None
    if not number or not source.tail.endswith(RECORD_ENDS):
        raise UnreadableFile(CUT_SHORT.format(f"after record {number:,}"))


class _TailKeeper:
    """A stream that remembers its last bytes. FastWARC ends in silence where a file is cut, and they show it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = 0
        self.tail = b""

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.size += len(data)
        self.tail = (self.tail + data[-4:])[-4:]
        return data

    def tell(self) -> int:
        return self.size


def _row_of(record: Any, block: bytes, settings: SourceSettings) -> dict[str, str] | Drop:
    """A WARC record's text and URL, or why it has none.

    A crawler files its own log and command line as records too, under a scheme such as `metadata:` or `urn:`.
    """
    url = record.headers.get("WARC-Target-URI", "").strip("<>")
    if not url.lower().startswith(FETCHED_SCHEMES):
        return NOT_FETCHED
    text = _record_text(record, block, settings)
    return text if isinstance(text, Drop) else {"text": text, "url": without_credentials(url)}


def _record_text(record: Any, block: bytes, settings: SourceSettings) -> str | Drop:
    record.set_bytes_payload(block)
    content_type = record.headers.get("Content-Type", "")
    body = block.partition(b"\r\n\r\n")[2]
    is_plain = body.lstrip().startswith(b"<")  # some crawlers decode a body, and keep the headers that it came with
    is_cut = record.headers.get("WARC-Truncated") is not None
    try:
        if record.is_http:
            record.parse_http(auto_decode="none" if is_plain else "all", quirks_mode=True)
            status = record.http_headers.status_code
            if status != 200:
                return Drop(NOT_A_PAGE, f"the server answered with the status {status}")
            content_type = record.http_headers.get("Content-Type", "")
            length = record.http_headers.get("Content-Length", "")
            is_cut |= length.isdecimal() and 0 < len(body) < int(length)
        media = content_type.partition(";")[0].strip().lower() or (PAGES[0] if is_plain else "of no known type")
        if media not in PAGES + PLAIN_TEXT:
            return Drop(NOT_A_PAGE, f"it is {media[:60]}")
        if record.headers.get("WARC-Target-URI", "").endswith("/robots.txt"):
            return Drop(NOT_A_PAGE, "it is a robots.txt")
        data = record.reader.read(MAX_RECORD_BYTES + 1)
    except (OSError, ValueError):
        return Drop(NOT_A_PAGE, "its HTTP response is damaged, or is compressed in an unknown way")
    charset = re.search(r"""(?i)charset\s*=\s*["']?([\w.:-]+)""", content_type)
    return TRUNCATED if is_cut else _text_of(data, settings.encoding, charset and charset[1], is_html=media in PAGES)


def _text_of(data: bytes, stated: str | None, served: str | None, *, is_html: bool) -> str | Drop:
    """A page's main text. `stated` is the encoding that the recipe gives, and `served` the one that the server did."""
    if len(data) > MAX_RECORD_BYTES:
        return TOO_LARGE
    text = decode_page(data, stated, served)
    if text is None:
        return NOT_TEXT
    return (main_text(text) if is_html else text.replace("\r\n", "\n").strip()) or NO_MAIN_TEXT


def decode_page(data: bytes, stated: str | None, served: str | None) -> str | None:
    """The text in the first likely encoding that fits, without its byte order mark. None if it is not text.

    A few bad bytes, as where a teaser is cut within a character, become U+FFFD as in a browser.
    """
    for encoding in _likely_encodings(data, stated, served):
        text = data.decode(encoding, "replace")
        bad = text.count("\ufffd") - (data.count("\ufffd".encode()) if encoding == "utf-8" else 0)
        if not bad or bad <= MOST_BAD * (len(text) - len(text.encode("ascii", "ignore"))):
            return None if "\0" in text else text.removeprefix("\ufeff")
    return None


def _likely_encodings(data: bytes, stated: str | None, served: str | None) -> Iterator[str]:
    """The encodings to try, in order.

    UTF-8 comes before what is declared, since saving a page again leaves its old declaration in it. Latin-1 comes last:
    servers say it by default, and any bytes decode as that.
    """
    marked = encoding_of_mark(data)
    if marked:
        yield marked
    elif stated:
        yield stated
    else:
        names = [served or "", *(name.decode() for name in DECLARED.findall(data[:8192]))]
        declared = [codec for codec in map(_codec_of, names) if codec]
        if b"\x1b$" not in data:  # that escape starts ISO-2022, which is all ASCII and so would pass as UTF-8
            yield "utf-8"
        yield from (codec for codec in declared if codec != "cp1252")
        with suppress(UnreadableFile):
            yield detect_encoding(data, None)
        yield from declared


def _codec_of(name: str) -> str | None:
    with suppress(LookupError, UnicodeError):
        codec = codecs.lookup(name.lower().removeprefix("x-")).name
        b"a".decode(codec, "replace")  # refuses a name such as zlib
        return SUPERSETS.get(codec, codec)
    return None
