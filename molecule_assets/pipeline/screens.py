"""What the merge needs to know of records' text, worked out chunk by chunk and cached, so an append stays cheap."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import msgspec
import numpy as np

from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.chunks import Chunk, load_records, load_rows
from molecule_assets.pipeline.parse import ParsedFile, parse_files
from molecule_assets.pipeline.read import require_readable
from molecule_assets.plugins import load_plugin, plugin_failure, plugin_file
from molecule_assets.records import Conversation, Drop, text_of
from molecule_assets.screening.filters import judge
from molecule_assets.screening.leaks import LeakIndex, items_of
from molecule_assets.screening.minhash import BINS, compared_text, signatures
from molecule_assets.settings import FilterSettings, Recipe
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

BATCH_CHARACTERS = 1 << 17  # the arrays for this much text stay in the processor's cache
SIGNATURES_FILE, INDEX_FILE = "signatures.bin", "index.npz"
Drops = dict[int, Drop]  # by row


class Screens(msgspec.Struct, frozen=True):
    """What every domain's merge is judged by."""

    settings: str
    inputs: dict[str, str]
    filters: str | None  # a digest of their settings and code
    benchmarks: str | None  # the key of their index


@dataclass(frozen=True)
class Screened:
    """The keys of one chunk's results."""

    drops: list[str]
    signatures: str | None


def screens_settings(recipe: Recipe) -> str:
    return key_of(recipe.dedup, recipe.filter, recipe.benchmarks)


def prepare_screens(build: Build) -> Screens:
    project, recipe, sources = build.project, build.project.recipe, build.sources.benchmarks
    parsed = parse_files(build, sources)
    files = [parsed.files[source] for source in sources]
    require_readable(files, recipe.read)
    inputs, index, code = {file.name: file.digest for file in files}, None, None
    for file in files:
        if unread := sum(sum(chunk.dropped.values()) for chunk in file.chunks):
            build.notice(
                f"{file.name}: {unread:,} of its {file.rows:,} records could not be read, "
                "so are not looked for in the data."
            )
    if files:
        index = key_of("leak index 1", [(file.name, file.key) for file in files])
        build.make("Indexing benchmarks", list[str], {index: partial(_index_benchmarks, build.store, index, files)})
    if recipe.filter.function:
        path = plugin_file(project.root, recipe.filter.function)
        code = inputs[project.name_of(path)] = build.snapshots.take(path).digest.xxh128
    filters = None if recipe.filter == FilterSettings() else key_of(recipe.filter, code)
    screens = Screens(screens_settings(recipe), inputs, filters, index)
    if build.store.find(key := key_of("screens 1", screens), Screens) is None:
        build.store.put(
            key, screens, needs=[*filter(None, [index]), *(needed for file in files for needed in file.keys)]
        )
    build.store.set_ref("screens", key)
    return screens


def screen_chunks(build: Build, screens: Screens, chunks: Sequence[Chunk]) -> dict[str, Screened]:
    """By the digest of each chunk's records."""
    store, recipe = build.store, build.project.recipe

    def run(activity: str, identity: str | None, work: Callable[[Store, str, str], Drops]) -> dict[str, str]:
        keys = {chunk.digest: key_of(activity, 1, identity, chunk.digest) for chunk in chunks} if identity else {}
        build.make(
            activity, Drops, {keys[c.digest]: partial(work, store, keys[c.digest], c.key) for c in chunks if identity}
        )
        return keys

    filtered = run("Filtering", screens.filters, partial(_filter, build.project.root, recipe.filter))
    leaks = run("Looking for benchmarks", screens.benchmarks, partial(_find_leaks, screens.benchmarks or ""))
    signed = run("Signing", "minhash" if recipe.dedup.near else None, _sign)
    if not (filtered or leaks or signed):
        return {}
    return {
        c.digest: Screened([keys[c.digest] for keys in (filtered, leaks) if keys], signed.get(c.digest)) for c in chunks
    }


def load_drops(store: Store, screened: Screened) -> Drops:
    return {row: drop for key in screened.drops for row, drop in store.summary(key, Drops).items()}


def load_signatures(store: Store, keys: Sequence[str], rows: int) -> np.ndarray:
    signed, at = np.empty(rows * BINS, "<u2"), 0
    for key in keys:
        part = np.frombuffer(store.read(key, SIGNATURES_FILE), "<u2")
        signed[at : (at := at + len(part))] = part
    return signed.reshape(rows, BINS)


def _batches(texts: list[str]) -> Iterator[tuple[int, list[str]]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        if (size := size + len(text) + BINS) >= BATCH_CHARACTERS or end == len(texts):
            yield start, texts[start:end]
            start, size = end, 0


def _sign(store: Store, key: str, chunk: str) -> Drops:
    with store.draft() as draft:
        with draft.open(SIGNATURES_FILE) as file:
            for _, texts in _batches(list(map(compared_text, load_records(store, chunk)))):
                file.write(signatures(texts))
        return store.commit(draft, key, {})


def _filter(root: Path, settings: FilterSettings, store: Store, key: str, chunk: str) -> Drops:
    keep = load_plugin(root, settings.function) if settings.function else None

    def guarded(text: str) -> object:
        try:
            if (verdict := keep(text)) is None:  # type: ignore[misc]
                raise TypeError("it returned None, not True or False")
        except Exception as error:  # noqa: BLE001 - the user's code may raise anything
            raise plugin_failure(str(settings.function), f"failed on the text {text[:60]!r}", error) from None
        return verdict

    records = (
        (row, record) for row, record in enumerate(load_records(store, chunk)) if isinstance(record, str | Conversation)
    )
    return store.put(key, {row: drop for row, record in records if (drop := judge(record, settings, keep and guarded))})


def _index_benchmarks(store: Store, key: str, files: list[ParsedFile]) -> list[str]:
    """The summary is each item's file and line."""
    places: dict[str, str] = {}
    for file in files:
        for chunk in file.chunks:
            for line, record in zip(
                load_rows(store, chunk)["line"].tolist(), load_records(store, chunk.key), strict=True
            ):
                for item in items_of(record):
                    places.setdefault(item, f"{file.name}:{line}")
    index = LeakIndex.of(list(places))
    np.savez(buffer := io.BytesIO(), hashes=index.hashes, items=index.items, needed=index.needed)
    with store.draft() as draft:
        draft.write(INDEX_FILE, buffer.getvalue())
        return store.commit(draft, key, list(places.values()))


@lru_cache(maxsize=1)
def _load_index(store: Store, key: str) -> tuple[LeakIndex, list[str]]:
    return LeakIndex(**np.load(io.BytesIO(store.read(key, INDEX_FILE)))), store.summary(key, list[str])


def _find_leaks(benchmarks: str, store: Store, key: str, chunk: str) -> Drops:
    index, places = _load_index(store, benchmarks)
    drops = {
        start + row: Drop("benchmark", f"overlaps {places[item]}")
        for start, texts in _batches(list(map(text_of, load_records(store, chunk))))
        for row, item in index.find(texts).items()
    }
    return store.put(key, drops)
