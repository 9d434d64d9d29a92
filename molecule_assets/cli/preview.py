"""`preview`: how a file would be read, without building."""

import os
from argparse import Namespace
from pathlib import Path

from molecule_assets.cli.columns import say_columns
from molecule_assets.core.errors import MoleculeError, counted, printable_name
from molecule_assets.core.records import Conversation, Drop, Record
from molecule_assets.core.terminal import counts, one_line, say, say_json, table
from molecule_assets.core.urls import is_url
from molecule_assets.inspection.trace import describe
from molecule_assets.reading.stages.preview import Preview, PreviewedRecord, preview_file, preview_url
from molecule_assets.recipe.project import RECIPE_FILE, load_project

SHOWN_CHARACTERS = 400
MOST_KEYS_SHOWN = 60
USES = {"train": "It is training data.", "val": "It is validation data.", "test": "It is a test split."}


def preview(arguments: Namespace) -> None:
    result = _preview_of(arguments.file, arguments.project)
    shown = _first_of_each_kind(result.records, arguments.limit)
    if arguments.json:
        records = [{"line": entry.line, "parts": _parts(entry.record), "columns": entry.columns} for entry in shown]
        say_json(vars(result) | {"records": records})
    else:
        _say_preview(result, shown)
    if result.problem:
        raise MoleculeError(f"{printable_name(result.file)}: cannot be read as it is.\n  {result.problem}")


def _preview_of(file: str, project: str | None) -> Preview:
    if is_url(file):
        return preview_url(load_project(project or _project_of(Path.cwd() / RECIPE_FILE)), file)
    path = Path(os.path.abspath(os.path.expanduser(file)))
    if not path.is_file():
        raise MoleculeError(f"{file}: {'is a folder' if path.is_dir() else 'no such file'}. Give one file.")
    return preview_file(load_project(project or _project_of(path)), path.parent.resolve() / path.name)


def _project_of(path: Path) -> str | Path:
    """MOLECULE_PROJECT, or the nearest folder above the file that has a recipe, or else the working directory."""
    named = os.environ.get("MOLECULE_PROJECT")
    if named:
        return named
    return next((folder for folder in path.parents if (folder / RECIPE_FILE).is_file()), Path())


def _first_of_each_kind(records: list[PreviewedRecord], limit: int) -> list[PreviewedRecord]:
    """The first records that would be kept, and the first drop for each reason."""
    drops = {entry.record.reason: entry for entry in reversed(records) if isinstance(entry.record, Drop)}
    kept = [entry for entry in records if not isinstance(entry.record, Drop)][:limit]
    return sorted([*kept, *drops.values()], key=lambda entry: entry.line)


def _parts(record: Record) -> list[dict[str, str | bool]]:
    parts: list[tuple[str, str, bool]]
    if isinstance(record, Drop):
        parts = [("dropped", f"{record.reason}: {record.detail}", False)]
    elif isinstance(record, Conversation):
        parts = [("tools", record.tools, False)] if record.tools else []
        parts += [(turn.role, turn.text, turn.is_trained_on) for turn in record.turns]
        parts += [("rejected", turn.text, False) for turn in record.rejected]
        parts += [("answer", "none, so it is listed as unanswered", False)] if record.fault else []
        parts += [("gold", record.gold, False)] if record.gold else []
    else:
        parts = [("document" if isinstance(record, str) else "speech", describe(record), False)]
    return [{"part": part, "text": text, "labelled": labelled} for part, text, labelled in parts]


def _say_preview(result: Preview, shown: list[PreviewedRecord]) -> None:
    rows = f"{'Its' if result.is_whole else 'Its first'} {counted(result.rows, 'row')}"
    dropped = sum(result.dropped.values())
    say(f"{printable_name(result.file)}: {result.format}. {USES.get(result.use or '', '')}".rstrip())
    kept = counted(len(result.records) - dropped, "record")
    say(f"{rows} gave {kept} and {counted(dropped, 'drop')}, before rewriting, filters and dedup.")
    for name, by_name in (("Shapes", result.shapes), ("Drops", result.dropped)):
        if by_name:
            say(f"{name}: {counts(by_name)}")
    for reading in result.readings:
        if reading.fields:
            say(f"The reading of {counted(reading.rows, 'row')} can be stated as: {reading.fields}")
    if result.keys:
        say(f"\n{table(['key', 'goes to'], list(result.keys.items())[:MOST_KEYS_SHOWN])}")
    for warning in result.warnings:
        say(f"\nwarning: {warning.in_words()}")
    if any(isinstance(entry.record, Conversation) for entry in shown):
        say("\nText between ⟦ and ⟧ carries labels.")
    for entry in shown:
        if not (result.problem and isinstance(entry.record, Drop)):
            _say_record(entry)


def _say_record(entry: PreviewedRecord) -> None:
    say(f"\nLine {entry.line}")
    for part in _parts(entry.record):
        text = one_line(str(part["text"]), SHOWN_CHARACTERS)
        if part["labelled"]:
            text = f"⟦{text}⟧"
        say(f"  {part['part']:<10}{text}")
    say_columns(entry.columns)
