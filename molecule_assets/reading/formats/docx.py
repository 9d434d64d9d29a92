"""Word documents. anydoc parses one, with its equations as TeX, and it is then laid out as a page is.

mammoth and python-docx leave out equations and the labels of lists.
"""

import io
from collections.abc import Iterator
from html import escape
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

from molecule_assets.core.errors import needs_extra
from molecule_assets.core.records import Drop
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats.docx_xml import SCRIPT_MARKS, SCRIPT_TAGS, corrected, unread_content
from molecule_assets.reading.formats.zipped import open_archive, read_member
from molecule_assets.reading.html import whole_text
from molecule_assets.reading.list_labels import list_label
from molecule_assets.recipe.sources import SourceSettings

if TYPE_CHECKING:
    from anydoc import Block, Document, Inline, List, Table

DAMAGED = "this Word document is damaged or locked ({}). Save it again as .docx, without a password."
NO_TEXT = Drop("no_main_text", "the document is empty, or has only pictures")


def read_docx(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    with needs_extra("documents", "Reading Word documents"):
        import anydoc
        import resiliparse  # noqa: F401

    prepared = io.BytesIO()
    with open_archive(stream, DAMAGED) as archive, ZipFile(prepared, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            part = read_member(archive, name) if name.endswith((".xml", ".rels")) else b""  # pictures are not needed
            drop = unread_content(part)
            if drop is not None:
                yield 1, drop
                return
            copy.writestr(name, corrected(part) if part else part)
    try:
        document = anydoc.to_document(prepared.getvalue(), "docx")
    except anydoc.ConvertError as error:
        raise UnreadableFile(DAMAGED.format(str(error)[:100])) from None
    yield 1, whole_text(_HtmlWriter(document).html()) or NO_TEXT


class _HtmlWriter:
    """anydoc's document as HTML. Footnotes are numbered, and follow the body."""

    def __init__(self, document: "Document") -> None:
        self._document = document
        self._note_numbers = {note.id: number for number, note in enumerate(document.notes, 1)}

    def html(self) -> str:
        notes = [self._labelled(f"[{self._note_numbers[note.id]}]", note.blocks) for note in self._document.notes]
        html = self._blocks(self._document.blocks) + "".join(notes)
        for start, end in SCRIPT_MARKS.values():
            html = html.replace(end + start, "")  # Word cuts a text into runs anywhere
        return html.translate(SCRIPT_TAGS)

    def _blocks(self, blocks: "list[Block]") -> str:
        return "".join(map(self._block, blocks))

    def _block(self, block: "Block") -> str:
        if block.table:
            return self._table(block.table)
        if block.list:
            items = enumerate(block.list.items, block.list.start)
            return "".join(self._labelled(item.marker_label or _label(block.list, n), item.blocks) for n, item in items)
        if block.kind == "math":
            return f"<p>${escape(block.text or '')}$</p>"
        if block.kind == "code_block":
            return f"<pre>{escape(block.text or '')}</pre>"
        if block.blocks:
            return self._blocks(block.blocks)
        return f'<p style="white-space: pre-wrap">{self._inlines(block.content or [])}</p>'

    def _labelled(self, label: str, blocks: "list[Block]") -> str:
        """A list's item or a footnote, whose first paragraph follows the label on its line."""
        if blocks and blocks[0].content:
            return f"<div>{escape(label)} {self._inlines(blocks[0].content)}{self._blocks(blocks[1:])}</div>"
        return f"<div>{escape(label)}{self._blocks(blocks)}</div>"

    def _table(self, table: "Table") -> str:
        """A table whose cells are all `th`, so that it is read as data however long they are."""
        rows = []
        for slots in table.grid:
            cells = [
                f"<th rowspan={cell.row_span} colspan={cell.col_span}>{self._blocks(cell.blocks)}</th>"
                for cell in (slot.cell for slot in slots)
                if cell
            ]
            rows.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"

    def _inlines(self, inlines: "list[Inline]") -> str:
        return "".join(map(self._inline, inlines))

    def _inline(self, inline: "Inline") -> str:
        match inline.kind:
            case "math":
                return f"${escape(inline.text or '')}$"
            case "line_break":
                return "<br>"
            case "note_ref" if inline.note_id in self._note_numbers:
                return f"[{self._note_numbers[inline.note_id]}]"
            case "checkbox":
                return "☒" if inline.checked else "☐"
        return escape(inline.text or "") + self._inlines(inline.content or [])


def _label(items: "List", number: int) -> str:
    """The label that Word shows before a list's item. A bullet has none."""
    return "" if items.marker == "bullet" else list_label(items.marker, number)
