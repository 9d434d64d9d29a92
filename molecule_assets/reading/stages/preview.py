"""How a file would be read, worked out from its first rows and with no store."""

import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import (
    PREPARE_FAILED,
    UNREADABLE,
    BatchId,
    BatchRequest,
    BatchResult,
    Drop,
    Record,
    batch_id,
    drop_of,
    is_prompt_alone,
)
from molecule_assets.core.urls import problem_with, public_name
from molecule_assets.engine.plugins.plugin import read_plugin
from molecule_assets.reading.chunk_writer import NOT_UNICODE, is_unicode
from molecule_assets.reading.chunks import HELD_OUT_AS, Entry
from molecule_assets.reading.discovery.discover import Source, SourceList, discover
from molecule_assets.reading.discovery.entries import entry_for, mirror_of
from molecule_assets.reading.discovery.neighbours import batch_files_in
from molecule_assets.reading.discovery.recipe_lines import toml_pairs
from molecule_assets.reading.files.layout import detect_layout
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats import read_values
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.rows.unread import path_of
from molecule_assets.reading.shapes import to_records
from molecule_assets.reading.shapes.batch import joined_record
from molecule_assets.reading.shapes.fields import UNRELATED
from molecule_assets.reading.shapes.outcome import ABOUT_STOPPING, DETAIL_KEYS, VERDICT_KEYS
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.values import clean_key
from molecule_assets.reading.stages.doubts import explain_doubt, has_doubts
from molecule_assets.reading.stages.parse import InCorpus, layout_of, values_of
from molecule_assets.reading.stages.rows import ReadRow, RowReader
from molecule_assets.reading.stages.unreadable import explain
from molecule_assets.reading.stages.warnings import warnings_of
from molecule_assets.recipe.project import Project
from molecule_assets.recipe.sources import Fields, SourceSettings
from molecule_assets.release.manifest import ReadWarning
from molecule_assets.remote import Services
from molecule_assets.remote.download import download
from molecule_assets.remote.mirror import PINNED
from molecule_assets.remote.retries import with_retries
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

ROWS_READ = 1000
CHECKED_KEYS = frozenset({*ABOUT_STOPPING, *VERDICT_KEYS})

RequestsById = dict[BatchId, list[BatchRequest]]


@dataclass(frozen=True)
class PreviewedRecord:
    line: int
    record: Record
    columns: dict[str, Value]


@dataclass(frozen=True)
class PreviewedReading:
    shape: str
    rows: int
    keys: dict[str, str]  # the part that each gives
    fields: str | None  # the setting that would state it, where one gives the same records


@dataclass(frozen=True)
class Preview:
    file: str
    format: str
    use: str | None
    rows: int
    is_whole: bool  # whether those are all of the file's rows
    shapes: dict[str, int]
    dropped: dict[str, int]
    readings: list[PreviewedReading]
    keys: dict[str, str]  # where each key went
    warnings: list[ReadWarning]
    problem: str | None  # why it would stop a build
    records: list[PreviewedRecord]


def preview_file(project: Project, path: Path) -> Preview:
    """With the recipe's settings for the file, if the recipe lists it."""
    return _preview(project, _source_of(project, path))


def preview_url(project: Project, url: str) -> Preview:
    """From the project's copy if that is current, or else from a download that is not kept."""
    name = public_name(url)
    if problem := problem_with(url):
        raise MoleculeError(f"{name}: {problem}.")
    service = Services({name: url} if name != url else project.signed).of(name)
    copy = mirror_of(project).index.copies.get(name)
    file = copy.file if copy and PINNED.match(name) else with_retries(partial(service.look_up, name))
    if copy and file.tag and file.tag == copy.file.tag and project.locate(name).is_file():
        return preview_file(project, project.locate(name))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name.rpartition("/")[2])
        download(service, file, path, lambda size: None)
        settings = entry_for(project.recipe, name) or SourceSettings(name)
        return _preview(project, Source(name, path, settings, listing=SourceList("domains.<name>.teacher")))


def _preview(project: Project, source: Source) -> Preview:
    plugin = read_plugin(project.root, source.settings.prepare) if source.settings.prepare else None
    try:
        path, corpus = source.path, InCorpus.of(source, Snapshots(Store.of(project.root)))
        size = path.stat().st_size
        layout = layout_of(path, size, source.settings, corpus)
        first = list(islice(values_of(path, size, layout, source.settings, corpus), ROWS_READ + 1))
    except UnreadableFile as error:
        raise MoleculeError(f"{source.name}: {error}") from None
    reader, audit = RowReader.of(source, plugin), KeyAudit()
    rows = list(reader.rows(first[:ROWS_READ]))
    for row in rows:
        reader.audit_row(audit, row)
        if row.reading and row.reading.keys:
            audit.add_reading(row.reading)
    requests = _requests_for(project, source, rows)
    entries = [entry for row in rows for entry in reader.entries_of(row)]
    records = [_previewed_record(entry, requests) for entry in entries]
    lines_with_shapes = dict.fromkeys((entry.line, entry.shape) for entry in entries if entry.shape)
    problem = explain_doubt(source, audit) if has_doubts(source, audit) else _why_unreadable(source, records)
    return Preview(
        file=source.name,
        format=layout.describe(),
        use=source.use,
        rows=len({row.line for row in rows if row.records}),
        is_whole=len(first) <= ROWS_READ,
        shapes=dict(Counter(shape for _, shape in lines_with_shapes)),
        dropped=dict(Counter(shown.record.reason for shown in records if isinstance(shown.record, Drop))),
        readings=[_previewed_reading(reader, reading, rows) for reading in audit.readings],
        keys=_where_keys_went(reader, rows, audit),
        warnings=list(warnings_of(source, audit)),
        problem=problem,
        records=records,
    )


def _previewed_record(entry: Entry, requests: RequestsById) -> PreviewedRecord:
    record = _joined(entry.record, requests) if is_unicode(entry.record) else NOT_UNICODE
    if entry.lookups and HELD_OUT_AS in entry.lookups:
        record = Drop("test_split", str(entry.lookups[HELD_OUT_AS]))
    elif not is_prompt_alone(record):
        record = drop_of(record) or record
    return PreviewedRecord(entry.line, record, dict(entry.columns or {}))


def _why_unreadable(source: Source, records: list[PreviewedRecord]) -> str | None:
    drops = [(shown.line, shown.record) for shown in records if isinstance(shown.record, Drop)]
    unreadable = [(line, drop) for line, drop in drops if drop.reason in (*UNREADABLE, PREPARE_FAILED)]
    if not unreadable:
        return None
    line, drop = unreadable[0]
    if 2 * len(unreadable) > len(records) or drop.reason == PREPARE_FAILED:
        return f"Line {line}: {explain(source, drop, 'Correct the file or its settings.')}"
    return None


def _source_of(project: Project, path: Path) -> Source:
    sources = discover(project)
    for source in sources.every() + sources.benchmarks:
        if source.path.resolve() == path.resolve():
            return source
    for source in sources.every():
        if source.names_digest and source.path.resolve() == path.parent.resolve():  # a file of such a folder
            return source
    name = project.name_of(path)
    return Source(name, path, SourceSettings(name), listing=SourceList("domains.<name>.teacher"))


def _requests_for(project: Project, source: Source, rows: list[ReadRow]) -> RequestsById:
    results = [record for row in rows for record in row.records if isinstance(record, BatchResult)]
    wanted = {batch_id(result) for result in results}
    found: RequestsById = defaultdict(list)
    if wanted:
        named = source.settings.requests
        for path in [project.locate(named)] if named else batch_files_in(source.path.parent):
            settings, size = SourceSettings(str(path)), path.stat().st_size
            for _, value in read_values(path, size, detect_layout(path, size, settings), settings):
                request = to_records(value, None)[1][0]
                if isinstance(request, BatchRequest) and batch_id(request) in wanted:
                    found[batch_id(request)].append(request)
    return found


def _joined(record: Record, requests: RequestsById) -> Record:
    if isinstance(record, BatchRequest):
        return record.prompt
    if not isinstance(record, BatchResult):
        return record
    candidates = requests.get(batch_id(record), [])
    if candidates and all(request == candidates[0] for request in candidates):
        return joined_record(candidates[0], record.answer)
    detail = "several requests beside it have its id" if candidates else "no request beside it has its id"
    return Drop("no_request", detail)


def _previewed_reading(reader: RowReader, reading: Reading, rows: list[ReadRow]) -> PreviewedReading:
    its_rows = [row for row in rows if row.reading == reading]
    stated = None if reader.settings.fields or reader.is_benchmark else reading.as_fields()
    line = None
    if stated:
        fields, numbered = msgspec.convert(stated, Fields), reader.settings.numbered_answers
        if all(to_records(row.row, fields, reader.selects, (), numbered)[1] == row.records for row in its_rows):
            line = toml_pairs({"fields": stated})
    return PreviewedReading(reading.shape, len(its_rows), reading.parts, line)


def _where_keys_went(reader: RowReader, rows: list[ReadRow], audit: KeyAudit) -> dict[str, str]:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        for key in row.row if isinstance(row.row, dict) and row.reading else ():
            places[key].update(dict.fromkeys(_places_of(reader, row, clean_key(key))))
    went = {key: ", ".join(found) or "not read" for key, found in places.items()}
    went |= dict.fromkeys(audit.copies, "not read: a copy")
    for key, unread in audit.unread_keys().items():
        went[key] = f"NOT READ: {audit.share(unread):.0%} of the text" if unread.concern == "text" else "NOT READ"
    return went | dict.fromkeys(reader.settings.ignore, "ignored")


def _places_of(reader: RowReader, row: ReadRow, key: str) -> list[str]:
    """What a row's key is used for, if anything."""
    parts = row.reading.parts if row.reading else {}
    places = [part for name, part in parts.items() if key in (name, path_of(name)[0])]
    if any(path[0] == key for path in reader.column_paths):
        places.append("column")
    if row.speech and key in row.speech.taken:
        places.append("speech")
    is_checked = key in CHECKED_KEYS and key not in DETAIL_KEYS and not (reader.settings.fields and key in UNRELATED)
    if not places and is_checked and row.records and not isinstance(row.records[0], str):
        return ["checked"]
    return places
