"""What a file is: its compression, encoding and format, told from its name and first bytes."""

import io
import json
import re
from os.path import splitext
from pathlib import Path

import msgspec

from molecule_assets.reading.files.encodings import detect_encoding
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.files.streams import COMPRESSED_SUFFIXES, as_utf8, read_head
from molecule_assets.recipe.sources import Format, SourceSettings

HEAD_BYTES = 1 << 20
DOCUMENT_SUFFIXES = (
    "md markdown mdx rst adoc org tex bib html htm xhtml shtml xml svg css scss less py pyi pyx js mjs cjs jsx ts "
    "tsx vue svelte "
    "c h cc cpp cxx hpp hh cu cuh cs java kt kts scala go rs swift m mm rb php pl pm lua r jl dart zig nim hs ml mli "
    "ex exs erl clj lisp el scm f f90 v sv vhd asm s sql sh bash zsh fish ps1 bat cmake mk gradle proto graphql "
    "toml yaml yml ini cfg conf tf lean sol diff patch mod in sum lock rmd qmd"
)
SUFFIXES: dict[Format, str] = {
    "json": "json jsonl ndjson jsonlines",  # the content decides between JSON and JSON lines
    "csv": "csv",
    "tsv": "tsv tab",
    "parquet": "parquet pq",
    "arrow": "arrow feather ipc",
    "spreadsheet": "xlsx xlsm xls ods",
    "notebook": "ipynb",
    "text": "txt text log",
    "document": DOCUMENT_SUFFIXES,
    "warc": "warc wet",
    "pdf": "pdf",
    "docx": "docx",
    "epub": "epub",
}
PAGE_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml")
FORMAT_OF_SUFFIX = {f".{suffix}": name for name, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
TABLE_FORMATS = ("csv", "tsv", "spreadsheet")
RECORD_FORMATS = ("json", "parquet", "arrow", *TABLE_FORMATS)
BINARY_FORMATS = ("parquet", "arrow", "spreadsheet", "pdf", "docx", "epub")
MAGIC: dict[bytes, Format] = {b"PAR1\x15": "parquet", b"ARROW1\0": "arrow"}
ADVICE = {
    "numbers": "Save the sheet as CSV (UTF-8)",
    "doc odt rtf": "Save it as .docx",
    "pptx": "Save it as PDF",
    "zip tar tgz 7z rar": "Unpack it",
}
ADVICE_FOR_SUFFIX = {f".{suffix}": advice for suffixes, advice in ADVICE.items() for suffix in suffixes.split()}
OR_EXCLUDE = "remove it, or list it under exclude in the recipe."


class Layout(msgspec.Struct, frozen=True):
    format: str  # a Format, or the layout of a speech corpus
    compression: str | None = None
    encoding: str | None = None  # None for a binary format, and for pages
    line_end: str = "\n"

    @property
    def is_plain_json_lines(self) -> bool:
        """Whether it is uncompressed JSON lines in UTF-8, which can be cut at any newline and read in parallel."""
        return self == Layout("jsonl", None, "utf-8")

    @property
    def is_quick_to_unpack(self) -> bool:
        return self.compression in (None, "gzip", "zstd")

    def describe(self) -> str:
        return describe_format(self.format, self.compression, self.encoding)


def describe_format(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def suffix_of(path: Path | str) -> str:
    """A file's suffix in lower case, not counting that of its compression: `.jsonl` for `a.JSONL.gz`."""
    stem, suffix = splitext(str(path).lower())
    return (splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix).removesuffix(".")


def holds_records(path: Path) -> bool:
    """Whether a file's suffix names a format of rows, and not one of prose."""
    return FORMAT_OF_SUFFIX.get(suffix_of(path)) in RECORD_FORMATS


def detect_layout(path: Path, size: int, settings: SourceSettings) -> Layout:
    return layout_of_head(path, *read_head(path, size, HEAD_BYTES), settings)


def layout_of_head(path: Path, compression: str | None, head: bytes, settings: SourceSettings) -> Layout:
    """The layout of a file whose first bytes, once decompressed, are `head`.

    Raises UnreadableFile if it is in no format that we read, or if `settings` do not suit its format.
    """
    suffix = suffix_of(path)
    if suffix in ADVICE_FOR_SUFFIX and not settings.format:
        raise UnreadableFile(f"{suffix} files are not read. {ADVICE_FOR_SUFFIX[suffix]}; then {OR_EXCLUDE}")
    if not head:
        return Layout("document", compression, "utf-8")
    if head.startswith(b"version https://git-lfs"):
        raise UnreadableFile("it is a Git LFS pointer, not the data. Run: git lfs pull")

    name = settings.format or next((name for magic, name in MAGIC.items() if head.startswith(magic)), None)
    name = name or FORMAT_OF_SUFFIX.get(suffix)
    if name == "html" and head.startswith(b"WARC/"):
        name = "warc"
    if name in (*BINARY_FORMATS, "html", "warc"):  # each page says what its encoding is
        return Layout(name, compression)

    encoding = detect_encoding(head, settings.encoding)
    text = as_utf8(io.BytesIO(head), encoding, "\n").read()
    # CR alone ends lines in files from old Macs, whose quoted CSV cells may still hold an LF.
    first_end = re.search(rb"[\r\n]", text)
    starts_with_cr = first_end and first_end[0] == b"\r"
    line_end = "\r" if starts_with_cr and (name in ("csv", "tsv") or b"\n" not in text) else "\n"
    if not settings.format:
        lines = [line for line in text.split(line_end.encode(), 200)[:200] if line.strip()]
        name = _format_from_content(name, suffix, lines, settings)
    assert name is not None
    if settings.records and name != "json":
        raise UnreadableFile(f"records is set, but it is read as {name}, not JSON. Remove records for this file.")
    if settings.header and name not in TABLE_FORMATS:
        raise UnreadableFile(f"header is set, but it is read as {name}, not a table. Remove header for this file.")
    if settings.fields and name in ("text", "document", "notebook") and not settings.prepare:
        raise UnreadableFile(
            f'fields is set, but it is read as plain {name}. Remove fields, or set format, such as "csv".'
        )
    return Layout(name, compression, encoding, line_end)


def _format_from_content(named: Format | None, suffix: str, lines: list[bytes], settings: SourceSettings) -> Format:
    """A file's format, from the one that its name suggests and from its first lines."""
    starts_with_objects = bool(lines) and all(line.startswith(b'{"') for line in lines[:5]) and _is_json(lines[0])
    if named == "json" or (starts_with_objects and (named is None or suffix == ".jl")):
        return "json" if settings.records or _is_one_tree(lines) else "jsonl"
    if named in ("text", "csv", "tsv") and starts_with_objects:
        raise UnreadableFile(
            f'it is named {suffix} but holds JSON lines. Rename it .jsonl, or set format = "{named}" for it.'
        )
    if named is None and suffix:
        raise UnreadableFile(
            f'{suffix} is not a known format. Set format for it ("document", "text", "csv" or "jsonl"), {OR_EXCLUDE}'
        )
    return named or "document"


def _is_one_tree(lines: list[bytes]) -> bool:
    """Whether values run across lines, as in an array or a pretty-printed object."""
    if not lines:
        return False
    first = lines[0].strip()
    if first.startswith(b"["):
        opens_an_array = first == b"[" or first.endswith(b",") or len(lines) == 1
        return opens_an_array or not (_is_json(first) or any(map(_is_object_line, lines[1:3])))
    if first == b"{":
        return not any(map(_is_object_line, lines[1:3]))
    return first.startswith(b"{") and len(lines) > 1 and not any(map(_is_object_line, lines))


def _is_object_line(line: bytes) -> bool:
    return line.lstrip().startswith(b"{") and _is_json(line)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return False
    return True
