"""The column `benchmark`: the file and line of the benchmark item that a record holds. Such a record is dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Rule, TextRecord, text_batches
from molecule_assets.cleaning.matching.overlap import OverlapIndex, items_of
from molecule_assets.core.columns import Columns
from molecule_assets.core.errors import raise_together
from molecule_assets.core.records import Drop, text_of
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import load_entries
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.discover import BENCHMARKS
from molecule_assets.reading.stages.corpus import announce_reading, plugin_inputs, without_quotes
from molecule_assets.reading.stages.parse import parse_files
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.reading.stages.unreadable import require_readable
from molecule_assets.reading.stages.warnings import read_warnings, require_no_warnings
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

NO_ITEM = ("empty", "above_header", "user_filter")  # rows that were read, and hold nothing to look for
PLACES_FILE = "places.json"
ARRAYS = {"hashes": "<u8", "items": "<u4", "needed": "<i8", "stock_hashes": "<u8", "stock_bounds": "<i8"}


class IndexBenchmarks(Task[dict[str, int]], frozen=True):
    """The summary is how many of each file's records are too short to be found."""

    step, version, activity = "benchmark index", 3, "Indexing benchmarks"
    files: list[ParsedFile]

    def run(self, store: Store, draft: Draft) -> dict[str, int]:
        places: dict[str, str] = {}
        records: list[tuple[str, list[str]]] = []
        for file in self.files:
            for entry in load_entries(store, file.chunks):
                if not isinstance(entry.record, Drop):
                    records.append((file.name, list(items_of(entry.record))))
                for item in items_of(entry.record):
                    places.setdefault(item, f"{file.name}:{entry.line}")
        index = OverlapIndex.of(list(places))
        for name, dtype in ARRAYS.items():
            draft.write(name, getattr(index, name).astype(dtype, copy=False))
        draft.write(PLACES_FILE, msgspec.json.encode(list(places.values())))
        findable = {item for item, needed in zip(places, index.needed.tolist(), strict=True) if needed}
        return dict(Counter(name for name, items in records if findable.isdisjoint(items)))


class BenchmarkOverlap(Annotator, frozen=True):
    step, version, covers_faults = "benchmark overlap", 2, True
    index: Stored

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        index, places = _load_index(store, self.index.key)
        column: list[str | None] = []
        for texts in text_batches([text_of(record) for record in records]):
            found = index.find(texts)
            column += [places[found[number]] if number in found else None for number in range(len(texts))]
        return Annotations({"benchmark": column})


class NoOverlap(Rule, frozen=True):
    step, version, covers_faults = "no overlap", 2, True

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        return (
            (row, Drop("benchmark", f"overlaps {place}")) for row, place in enumerate(columns["benchmark"]) if place
        )


def plan(build: Build, domain: str) -> list[Annotation]:
    return build.once(_for_every_domain)


def _for_every_domain(build: Build) -> list[Annotation]:
    parsed = {source: result.summary for source, result in parse_files(build, sources_of(build).benchmarks).items()}
    files, listing = [parsed[source] for source in sources_of(build).benchmarks], sources_of(build).listings[BENCHMARKS]
    require_readable(parsed, build.recipe.read)
    if build.recipe.read.max_unreadable is None:
        raise_together([problem for file in files for problem in _unread_items(file)])
    warnings = without_quotes(build, read_warnings(parsed, listing))
    require_no_warnings(warnings, build.recipe.read)
    announce_reading(build, files, warnings, listing)
    if not files:
        return []
    index = build.runner.make_one(IndexBenchmarks(files))
    for file in files:
        if unread := sum(count for reason, count in file.dropped.items() if reason not in NO_ITEM):
            build.notice(
                f"{file.name}: {unread:,} of its {file.rows:,} records could not be read, "
                "so are not looked for in the data."
            )
        if too_short := index.summary.get(file.name):
            build.notice(
                f"{file.name}: {too_short:,} of its {file.rows:,} items are too short to be found in the data."
            )
    inputs = {file.name: file.digest for file in files} | plugin_inputs(build, parsed)
    return [Annotation(BenchmarkOverlap(Stored(index.key)), NoOverlap(), inputs, warnings)]


def _unread_items(file: ParsedFile) -> Iterator[str]:
    """An item that cannot be read cannot be kept out of the training data."""
    for line, drop in [(line, drop) for line, drop in file.first_drops if drop.reason not in NO_ITEM][:1]:
        yield (
            f"{file.name}:{line}: this item cannot be read ({drop.reason}: {drop.detail}), so it cannot be kept out "
            "of the data. Correct it, or set max_unreadable under [read] in molecule.toml to build without it."
        )


@lru_cache(maxsize=1)
def _load_index(store: Store, key: str) -> tuple[OverlapIndex, list[str]]:
    index = OverlapIndex(**{name: np.frombuffer(store.read(key, name), dtype) for name, dtype in ARRAYS.items()})
    return index, msgspec.json.decode(store.read(key, PLACES_FILE), type=list[str])
