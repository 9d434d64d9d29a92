"""Web pages, alone or in a crawl's WARC or WET file."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from molecule_assets.errors import needs_extra
from molecule_assets.records import Drop
from molecule_assets.settings import SourceSettings
from molecule_assets.sources.encodings import BYTE_ORDER_MARKS, detect_encoding
from molecule_assets.sources.formats.main_text import main_text
from molecule_assets.sources.limits import BAD_ENCODING, MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile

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
RECORD_ENDS = (b"\r\n\r\n", b"\n\n")
CUT_SHORT = "this WARC file is cut short or damaged {}. Copy or download it again."


def read_html(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    with needs_extra("web", 'format = "html"'):
        import resiliparse  # noqa: F401
    yield 1, _text_of(stream.read(MAX_RECORD_BYTES + 1), settings.encoding, None, is_html=True)


def read_warc(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    """A record's number in the file stands for its line. Requests and notes on the crawl are not data."""
    with needs_extra("web", "Reading WARC and WET files"):
        import resiliparse  # noqa: F401
        from fastwarc.warc import ArchiveIterator

    watched, number = _Watched(stream), 0
    try:
        for number, record in enumerate(ArchiveIterator(watched, parse_http=False, stream_detect=False), 1):
            size = min(record.content_length, MAX_RECORD_BYTES + 1)
            block = record.reader.read(size) if size else b""
            if len(block) + record.consume() != int(record.headers.get("Content-Length") or -1):
                raise UnreadableFile(CUT_SHORT.format(f"at record {number:,}"))
            if record.headers.get("WARC-Type") in ("response", "resource", "conversion"):
                text = TOO_LARGE if size > MAX_RECORD_BYTES else _record_text(record, block, settings)
                url = record.headers.get("WARC-Target-URI", "").strip("<>")
                yield number, text if isinstance(text, Drop) else {"text": text, "url": url}
    except (OSError, ValueError) as error:
        raise UnreadableFile(CUT_SHORT.format(f"after record {number:,} ({error})")) from None
    if not number or not watched.tail.endswith(RECORD_ENDS):
        raise UnreadableFile(CUT_SHORT.format(f"after record {number:,}"))


class _Watched:
    """It keeps the last bytes, since FastWARC ends in silence where a file is cut."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.size, self.tail = stream, 0, b""

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.size, self.tail = self.size + len(data), (self.tail + data[-4:])[-4:]
        return data

    def tell(self) -> int:
        return self.size


def _record_text(record: Any, block: bytes, settings: SourceSettings) -> str | Drop:
    record.set_bytes_payload(block)
    content_type = record.headers.get("Content-Type", "")
    try:
        if record.is_http:
            record.parse_http(auto_decode="all", quirks_mode=True)
            if (status := record.http_headers.status_code) != 200:
                return Drop(NOT_A_PAGE, f"the server answered with the status {status}")
            content_type = record.http_headers.get("Content-Type", "")
        media = content_type.partition(";")[0].strip().lower()
        if media not in ("text/html", "application/xhtml+xml", "text/plain", "text/markdown", ""):
            return Drop(NOT_A_PAGE, f"it is {media[:60]}")
        data = record.reader.read(MAX_RECORD_BYTES + 1)
    except (OSError, ValueError):
        return Drop(NOT_A_PAGE, "its HTTP response is damaged, or is compressed in an unknown way")
    charset = re.search(r"""(?i)charset\s*=\s*["']?([\w.:-]+)""", content_type)
    is_html = "html" in media or (not media and data.lstrip().startswith(b"<"))
    return _text_of(data, settings.encoding, charset and charset[1], is_html=is_html)


def _text_of(data: bytes, stated: str | None, served: str | None, *, is_html: bool) -> str | Drop:
    if len(data) > MAX_RECORD_BYTES:
        return TOO_LARGE
    if (text := _decoded(data, stated, served)) is None or "\0" in text:
        return BAD_ENCODING
    text = text.removeprefix("\ufeff")
    return (main_text(text) if is_html else text.replace("\r\n", "\n").strip()) or NO_MAIN_TEXT


def _decoded(data: bytes, stated: str | None, served: str | None) -> str | None:
    """A page that is valid UTF-8 is that, whatever it says: saving one again leaves its old declaration in it."""
    marked = [encoding for mark, encoding in BYTE_ORDER_MARKS.items() if data.startswith(mark)][:1]
    declared = [served, *(name.decode() for name in DECLARED.findall(data[:8192]))]
    plain = [] if b"\x1b$" in data else ["utf-8"]  # ISO-2022 is all ASCII
    for name in marked or ([stated] if stated else [*plain, *filter(None, declared)]):
        with suppress(LookupError, UnicodeError):
            codec = codecs.lookup(name.lower().removeprefix("x-")).name
            codec = codec if marked or stated else SUPERSETS.get(codec, codec)
            "a".encode(codec)  # refuses a name such as zlib
            return codecs.getincrementaldecoder(codec)().decode(data)  # a crawler may cut a page within a character
    with suppress(UnreadableFile, UnicodeError):
        return None if stated else data.decode(detect_encoding(data, None))
    return None
