"""Tell a file's text encoding from its first bytes, or say that it cannot be told."""

import codecs
import re

from molecule_assets.reading.files.limits import UnreadableFile

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
# About a third of running Chinese text, old or new, and a few percent of what other encodings decode to.
COMMON_CHINESE = frozenset(
    "的一是不了在人有我他这這个個们們中来來上大为為爲和国國地到以说說时時要就出会會可也你对對生能而子那得于於着下自之"
    "年过過发發后後作里用道行所然家种種事成方多经經么去法学學如都同现現当當没沒动動面起看定天分还還进進好小部其些主"
    "样樣理心她本前开開但因只从從想实實日者意无無力它与與长長把十第此已工使情明性知全三又点點正将將两兩高间間问問很"
    "最文什二等曰何山水月风風，。、？！：；“”"
)
COMMON_THAI = frozenset("านรอกเงมย่้ลวดทสตะปบคหแพขจไชใัิีืุู็์ำโึผซถ")
# A vowel or a tone mark with no consonant to sit on.
MISPLACED_THAI = re.compile("(?<![ก-ฮัิ-ฺ็-๎])[ัิ-ฺ็-๎]|[เ-ไ](?![ก-ฮเ])")
CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1e]")
NOT_SURE = (
    "it is not UTF-8, and its encoding cannot be told for sure. "
    'Save it as UTF-8, or set encoding (such as "gb18030", "big5" or "cp1252") for it in the recipe.'
)
BINARY = (
    "it holds binary data, not text. Remove it, or list it under exclude in the recipe. "
    'If it is text after all, set encoding (such as "utf-16-le") for it.'
)


def detect_encoding(head: bytes, declared: str | None) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if declared:
        name = codecs.lookup(declared).name
        return {"utf-8-sig": "utf-8", "utf-16": _utf16_order(head) or "utf-16-le", "utf-32": "utf-32-le"}.get(
            name, name
        )
    start = head[:4096]
    if len(CONTROL_BYTES.findall(start)) > max(1, len(start) // 100):
        if order := _utf16_order(start):
            return order
        if not start.startswith(b"{"):  # a crash can leave a run of NULs among good JSON lines
            raise UnreadableFile(BINARY)
    if _decode(head, "utf-8") is not None:
        return "utf-8"

    lines = head.splitlines()
    foreign = [line for line in lines if not line.isascii()]
    bad = [line for line in foreign if _decode(line + b"\n", "utf-8") is None]
    if len(bad) * 2 <= len(foreign) or (len(bad) == 1 and len(lines) >= 20):
        return "utf-8"  # with some bad lines, which will be dropped by name
    decoded = [text for line in bad if (text := _decode(line, "gb18030")) is not None]
    if _reads_as_thai(b"".join(bad)[:20_000]):
        pass  # whose letters lie where GBK's do
    elif len(decoded) >= 0.95 * len(bad) and _reads_as_chinese("".join(decoded)[:20_000]):
        good = b"".join(line for line in foreign if _decode(line + b"\n", "utf-8"))
        if not _reads_as_chinese(good.decode()):  # else the file mixes both, and no choice reads all of it
            return "gb18030"
    elif len(bad) == 1 < len(lines) - 1 or len(bad) * 20 <= len(lines):
        return "utf-8"
    raise UnreadableFile(NOT_SURE)


def _decode(data: bytes, encoding: str) -> str | None:
    """The text, allowing for a character cut short at the end."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeDecodeError:
        return None


def _utf16_order(head: bytes) -> str | None:
    """UTF-16 without its mark: only one byte order gives plenty of ASCII and no control characters."""
    for order in ("utf-16-le", "utf-16-be"):
        text = _decode(head[:4096], order)
        if text and not CONTROL_BYTES.search(text.encode()):
            plain = sum(char.isascii() or char in COMMON_CHINESE for char in text)
            if plain > 0.3 * len(text):
                return order
    return None


def _reads_as_chinese(text: str) -> bool:
    """Nearly any double-byte text decodes as GB18030, so ask whether the result is likely Chinese."""
    wide = [char for char in text if not char.isascii()]
    leads = [pair[0] for char in wide if len(pair := char.encode("gb2312", "ignore")) == 2]
    if not any(0xC9 <= lead <= 0xD7 for lead in leads):
        return False  # Korean's syllables all lie below these rows
    if sum(0xA4 <= lead <= 0xA9 for lead in leads) > 0.15 * len(wide):
        return False  # Japanese kana, or Big5's commonest characters
    common = sum(char in COMMON_CHINESE for char in wide)
    everyday = sum(lead <= 0xD7 for lead in leads)
    return (common >= 3 and common >= 0.2 * len(wide)) or (
        common >= 1 and len(wide) >= 4 and everyday >= 0.95 * len(wide)
    )


def _reads_as_thai(data: bytes) -> bool:
    text = _decode(data, "cp874") or ""
    letters = [char for char in text if not char.isascii()]
    is_common = sum(char in COMMON_THAI for char in letters) >= 0.8 * len(letters)
    return bool(letters) and is_common and len(MISPLACED_THAI.findall(text)) <= len(letters) // 100
