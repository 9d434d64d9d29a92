"""EPUB books. Each chapter is a document, numbered by its place in the reading order.

The order is read here, since EbookLib is under the AGPL and anydoc writes 10⁶ as 106.
"""

import html
import posixpath
import re
from collections.abc import Iterator
from typing import IO
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile

from molecule_assets.core.errors import needs_extra
from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats.pages import decode_page
from molecule_assets.reading.formats.zipped import open_archive, read_member
from molecule_assets.reading.html import whole_text
from molecule_assets.recipe.sources import SourceSettings

DAMAGED = "this EPUB is cut short or damaged ({}). Copy or download it again."
ENCRYPTED = "this EPUB's text is encrypted (DRM). Use a copy without that."
CONTENTS = Drop("no_main_text", "it is the book's table of contents")
NO_TEXT = Drop("no_main_text", "the chapter has only pictures")
BAD_CHAPTER = Drop("bad_encoding", "the chapter is not text, or its encoding cannot be told")
# To an HTML parser, XHTML's <title/> opens an element that takes the rest of the chapter.
SELF_CLOSED = re.compile(r"<(?!br\b)([\w:-]+)(\s[^<>]*)?/>")
# It also takes a CDATA section for a comment that ends at the first >.
COMMENT_OR_CDATA = re.compile(
    r"<!--.*?(?:-->|\Z)|(?P<formula><script[^<>]*math/[^<>]*>[^<]*)?<!\[CDATA\[(?P<text>.*?)(?:\]\]>|\Z)", re.DOTALL
)


def read_epub(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    with needs_extra("documents", "Reading EPUB files"):
        import resiliparse  # noqa: F401

    with open_archive(stream, DAMAGED) as archive:
        chapters = _reading_order(archive)
        if not _encrypted_members(archive).isdisjoint(name for name, _ in chapters):
            raise UnreadableFile(ENCRYPTED)
        for number, (name, item) in enumerate(chapters, 1):
            if "nav" in item.get("properties", "").split():
                yield number, CONTENTS
            elif item.get("media-type", "").startswith("image/"):
                yield number, NO_TEXT
            else:
                yield number, _chapter_text(read_member(archive, name), settings)


def _reading_order(archive: ZipFile) -> list[tuple[str, dict[str, str]]]:
    """Each chapter's name in the archive, with its attributes in the book's manifest."""
    rootfile = ElementTree.fromstring(read_member(archive, "META-INF/container.xml")).find(".//{*}rootfile")
    if rootfile is None:
        raise UnreadableFile(DAMAGED.format("it names no package file"))
    path = rootfile.attrib["full-path"]
    package = ElementTree.fromstring(read_member(archive, path))
    manifest = {item.get("id"): item.attrib for item in package.iterfind("{*}manifest/{*}item")}
    items = [manifest[entry.get("idref")] for entry in package.iterfind("{*}spine/{*}itemref")]
    if not items:
        raise UnreadableFile(DAMAGED.format("it lists no chapters"))
    folder = posixpath.dirname(path)
    return [(posixpath.normpath(posixpath.join(folder, unquote(item["href"]))), item) for item in items]


def _encrypted_members(archive: ZipFile) -> set[str]:
    """The names of the encrypted files. In a book without DRM they are only fonts."""
    if "META-INF/encryption.xml" not in archive.namelist():
        return set()
    listing = ElementTree.fromstring(read_member(archive, "META-INF/encryption.xml"))
    return {unquote(entry.get("URI", "")) for entry in listing.iterfind(".//{*}CipherReference")}


def _chapter_text(data: bytes, settings: SourceSettings) -> str | Drop:
    xhtml = decode_page(data, settings.encoding, None)
    if xhtml is None:
        return BAD_CHAPTER
    xhtml = COMMENT_OR_CDATA.sub(_as_html, xhtml)
    return whole_text(SELF_CLOSED.sub(r"<\1\2></\1>", xhtml)) or NO_TEXT


def _as_html(found: re.Match[str]) -> str:
    if found["text"] is None:
        return found[0]
    if found["formula"]:  # HTML has no escapes within a script
        return found["formula"] + found["text"]
    return html.escape(found["text"], quote=False)
