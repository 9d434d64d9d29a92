"""Refuse a body that the readers would take for the file, though it is not."""

import re
from urllib.parse import unquote

from molecule_assets.remote.service import RemoteError

AUDIO = "wav|mp3|flac|ogg|oga|opus|m4a|mp4|aac|webm|aiff?|au|sph|wma"
TEXT = "txt|text|log|md|markdown|rst|tex|srt|vtt|scp|jsonl?|ndjson|jsonlines|ipynb|[ct]sv|tab"
BINARY = "parquet|pq|arrow|feather|ipc|xls[xm]?|ods|gz|gzip|zstd?|bz2|xz|zip|tar|warc|wet"
IS_AUDIO = re.compile(rf"(?i)\.({AUDIO})$")
NEVER_A_PAGE = re.compile(rf"(?i)\.({AUDIO}|{TEXT}|{BINARY})$")
PAGE_START = re.compile(rb"(?i)\W*?<(?:!doctype html|html|head|body|script|meta|!--)")
PASSWORD_FIELD = re.compile(rb"""(?i)<input[^>]*type=["']?password""")


def require_no_page(name: str, opening: bytes, final_path: str) -> None:
    """For a body that is sent as HTML, from `final_path` once redirects were followed.

    A source may be a page. It is not one that we were sent on to, under another name, and that asks for a password.
    """
    is_elsewhere = _last_part(final_path) != _last_part(name)
    is_for_signing_in = is_elsewhere and PASSWORD_FIELD.search(opening)
    if is_for_signing_in or (NEVER_A_PAGE.search(name) and PAGE_START.match(opening)):
        cause = "the server sent a web page instead, such as one for signing in. Give the URL of the file itself."
        raise RemoteError(name, cause)


def require_readable_encoding(name: str, content_encoding: str) -> None:
    """A copy is the body as it was sent. The readers know gzip and zstd by their first bytes, but not in audio."""
    encoding = content_encoding.strip().lower()
    if encoding in ("br", "deflate") or (encoding in ("gzip", "zstd") and IS_AUDIO.search(name)):
        cause = f"it comes with Content-Encoding: {encoding}, in which it cannot be read. Store it unencoded."
        raise RemoteError(name, cause)


def _last_part(path: str) -> str:
    return unquote(path).rstrip("/").rpartition("/")[2]
