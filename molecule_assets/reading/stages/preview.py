"""How a file would be read, worked out from its first rows and with no store."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import PREPARE_FAILED, UNREADABLE, BatchRequest, BatchResult, Drop, Record, drop_of
from molecule_assets.core.urls import problem_with, public_name
from molecule_assets.engine.plugins.plugin import read_plugin
from molecule_assets.reading.discovery.discover import Source, SourceList, discover
from molecule_assets.reading.discovery.entries import entry_for, mirror_of
from molecule_assets.reading.discovery.neighbours import batch_files_in
from molecule_assets.reading.files.layout import detect_layout
from molecule_assets.reading.files.limits import UnreadableFile
from molecule_assets.reading.formats import read_values
from molecule_assets.reading.rows.labels import ID_WORDS, LABEL_WORDS, kind_of_key, words_of
from molecule_assets.reading.rows.unread import KeyAudit, KeyPath, key_name, pieces_of
from molecule_assets.reading.shapes import to_records
from molecule_assets.reading.shapes.batch import joined_record
from molecule_assets.reading.shapes.messages import TRAIN_FLAGS
from molecule_assets.reading.shapes.outcome import ABOUT_STOPPING, VERDICT_KEYS
from molecule_assets.reading.shapes.templated import MARKERS
from molecule_assets.reading.shapes.values import clean_key, from_cell, to_json_text
from molecule_assets.reading.stages.parse import InCorpus, layout_of, values_of
from molecule_assets.reading.stages.rows import ReadRow, RowReader
from molecule_assets.reading.stages.unreadable import explain
from molecule_assets.reading.stages.warnings import warnings_of
from molecule_assets.recipe.project import Project
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.release.manifest import ReadWarning
from molecule_assets.remote import Services
from molecule_assets.remote.download import download
from molecule_assets.remote.mirror import PINNED
from molecule_assets.remote.retries import with_retries
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

ROWS_READ = 1000
DEEPEST_KEY = 8
CHECKED_KEYS = frozenset({*ABOUT_STOPPING, *VERDICT_KEYS, *TRAIN_FLAGS, "deleted", "review_result", "rank"})


@dataclass(frozen=True)
class PreviewedRecord:
    line: int
    record: Record
    columns: dict[str, Value]


@dataclass(frozen=True)
class Preview:
    file: str
    format: str
    use: str | None
    rows: int
    is_whole: bool  # whether those are all of the file's rows
    shapes: dict[str, int]
    dropped: dict[str, int]
    keys: dict[str, str]  # where each key went
    warnings: list[ReadWarning]
    problem: str | None  # why most of it cannot be read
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
        layout = layout_of(path, size := path.stat().st_size, source.settings, corpus)
        first = list(islice(values_of(path, size, layout, source.settings, corpus), ROWS_READ + 1))
    except UnreadableFile as error:
        raise MoleculeError(f"{source.name}: {error}") from None
    reader, audit = RowReader.of(source, plugin), KeyAudit()
    rows = list(reader.rows(first[:ROWS_READ]))
    for row in rows:
        audit.add_row(row.line, row.row, row.records, reader.accounted(row))
    requests = _requests_for(project, source, rows)
    records = []
    for entry in (entry for row in rows for entry in reader.entries_of(row)):
        record = _whole(entry.record, requests)
        records.append(PreviewedRecord(entry.line, drop_of(record) or record, dict(entry.columns or {})))
    drops = [(one.line, one.record) for one in records if isinstance(one.record, Drop)]
    unreadable = [(line, drop) for line, drop in drops if drop.reason in (*UNREADABLE, PREPARE_FAILED)]
    problem = None
    if unreadable and (2 * len(unreadable) > len(records) or unreadable[0][1].reason == PREPARE_FAILED):
        problem = f"Line {unreadable[0][0]}: {explain(source, unreadable[0][1], 'Correct the file or its settings.')}"
    return Preview(
        source.name,
        layout.describe(),
        source.use,
        len({row.line for row in rows if row.records}),
        len(first) <= ROWS_READ,
        dict(Counter(row.shape for row in rows if row.shape)),
        dict(Counter(drop.reason for _, drop in drops)),
        _where_keys_went(source, rows, audit, reader.column_paths),
        list(warnings_of(source, audit)),
        problem,
        records,
    )


def _source_of(project: Project, path: Path) -> Source:
    sources = discover(project)
    for source in sources.every() + sources.benchmarks:
        if source.path.resolve() == path.resolve():
            return source
    name = project.name_of(path)
    return Source(name, path, SourceSettings(name), listing=SourceList("domains.<name>.teacher"))


def _requests_for(project: Project, source: Source, rows: list[ReadRow]) -> dict[tuple[str, str], list[BatchRequest]]:
    wanted = {(one.api, one.custom_id) for row in rows for one in row.records if isinstance(one, BatchResult)}
    found: dict[tuple[str, str], list[BatchRequest]] = defaultdict(list)
    if wanted:
        named = source.settings.requests
        for path in [project.locate(named)] if named else batch_files_in(source.path.parent):
            settings, size = SourceSettings(str(path)), path.stat().st_size
            for _, value in read_values(path, size, detect_layout(path, size, settings), settings):
                request = to_records(value, None)[1][0]
                if isinstance(request, BatchRequest) and (request.api, request.custom_id) in wanted:
                    found[request.api, request.custom_id].append(request)
    return found


def _whole(record: Record, requests: dict[tuple[str, str], list[BatchRequest]]) -> Record:
    if isinstance(record, BatchRequest):
        return record.prompt
    if not isinstance(record, BatchResult):
        return record
    own = requests.get((record.api, record.custom_id), [])
    if own and all(request == own[0] for request in own):
        return joined_record(own[0], record.answer)
    return Drop("no_request", f"{'several requests beside it have' if own else 'no request beside it has'} its id")


def _where_keys_went(source: Source, rows: list[ReadRow], audit: KeyAudit, columns: set[KeyPath]) -> dict[str, str]:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        pieces = [piece for record in row.records for piece in pieces_of(record)]
        if pieces or not row.records:
            for path, value in _leaves(row.row, ()):
                is_column = any(tuple(map(clean_key, path[:n])) in columns for n in range(1, len(path) + 1))
                own = places[re.sub(r"(\w+\[\]\.)\1+", r"\1", key_name(path))]  # a tree's levels are one key
                found = _places_of(value, path, pieces)
                is_taken = not found and row.speech is not None and clean_key(path[0]) in row.speech.taken
                own.update(dict.fromkeys(["column"] * is_column + found + ["describes the clip"] * is_taken))
    went = {}
    for key, own in places.items():
        name = clean_key(key.rpartition(".")[2])
        if unread := audit.keys.get(key):
            own[f"NOT READ: {audit.share(unread):.0%} of the text" if unread.concern == "text" else "NOT READ"] = None
        went[key] = ", ".join(own) or ("checked" if name in CHECKED_KEYS else "a label, not trained on")
    return went | dict.fromkeys(source.settings.ignore, "ignored")


def _leaves(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(value, dict) and len(path) < DEEPEST_KEY and not (path and kind_of_key(path[-1]) != "other"):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list) and value and isinstance(value[0], dict | list | str) and len(path) < DEEPEST_KEY:
        for item in value:
            yield from _leaves(item, (*path, "[]"))
    elif path and value not in (None, ""):
        yield path, value


def _places_of(value: object, path: KeyPath, pieces: list[tuple[str, str]]) -> list[str]:
    """A very short value may stand anywhere in a record by chance, so it must be a whole piece, or a line's end."""
    if clean_key(path[-1]) in ("role", "from"):
        return ["role"]
    as_json = to_json_text({path[-1]: value})[1:-1]
    if in_json := [place for place, piece in pieces if as_json in piece][:1]:
        return in_json
    is_id = (ID_WORDS | LABEL_WORDS).intersection(words_of(path[-1])[-1:]) and not isinstance(value, str)
    if isinstance(value, dict | list | bool) or is_id or not (text := str(value).strip()):
        return []
    if exact := [place for place, piece in pieces if piece.strip() == text]:
        return exact[:1]
    if len(text) < 8:
        return [place for place, piece in pieces if re.search(rf"(?m)(^|\. ){re.escape(text)}$", piece)][:1]
    within = [place for place, piece in pieces if text in piece][:1]
    is_composite = text[0] in "[{" or MARKERS.search(text)  # a transcript, or messages in a cell
    if within or not is_composite:
        return within
    items = from_cell(text)
    if isinstance(items, list) and items and isinstance(items[0], str):
        return [place for place, piece in pieces if items[0] in piece][:1]
    return [place for place, piece in pieces if piece.strip() and piece.strip() in text]
