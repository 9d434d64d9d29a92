"""A file's text encoding: the one that its mark or the recipe states, else UTF-8, else what chardet is sure of."""

import codecs

from molecule_assets.reading.files.limits import UnreadableFile

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
# None of one byte for each character: chardet is as sure that damaged UTF-8 is cp1252 as it is of real cp1252.
CANDIDATES = ("utf-8", "utf-16-le", "utf-16-be", "gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949")
LEAST_CONFIDENCE = 0.1  # its wrong guesses among those came with up to 0.08, and `no_match_encoding` comes with 0.1
NOT_SURE = (
    "it is not all UTF-8, and its encoding cannot be told for sure. Save it as UTF-8, or set encoding for it in the "
    'recipe, such as "gb18030", "big5" or "cp1252". With "utf-8", only its damaged lines are dropped.'
)
BINARY = (
    "it holds binary data, not text. Remove it, or list it under exclude in the recipe. "
    'If it is text after all, set encoding (such as "utf-16-le") for it.'
)


def detect_encoding(head: bytes, declared: str | None) -> str:
    """The encoding of a file that starts with `head`. Raises UnreadableFile if that is in doubt.

    A file that fits no candidate is read as UTF-8, where each line that does not decode is dropped by name.
    """
    marked = encoding_of_mark(head)
    if marked:
        return marked
    if declared:
        name = codecs.lookup(declared).name
        if name != "utf-16":  # which leaves the byte order open
            return {"utf-8-sig": "utf-8", "utf-32": "utf-32-le"}.get(name, name)
    if _is_utf8(head):  # chardet would take 0.2 ms to agree, which is more than reading a small file does
        return "utf-8"

    import chardet

    sample = head.replace(bytes(4), b"")  # the run of NULs that a crash leaves would pass for UTF-16
    found = chardet.detect(
        sample, max_bytes=len(head), include_encodings=CANDIDATES, no_match_encoding="utf-8", compat_names=False
    )
    if found["encoding"] is None:
        raise UnreadableFile(BINARY)
    if found["confidence"] < LEAST_CONFIDENCE:
        raise UnreadableFile(NOT_SURE)
    return found["encoding"]


def encoding_of_mark(head: bytes) -> str | None:
    """The encoding that a byte order mark at the start names, if there is one."""
    return next((encoding for mark, encoding in BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.utf_8_decode(head, "strict", False)  # its last character may be cut short
    except UnicodeDecodeError:
        return False
    return b"\0" not in head[:16]  # English in UTF-16 decodes too
