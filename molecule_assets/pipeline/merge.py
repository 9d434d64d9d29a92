"""`teacher_merge`: decide, from hashes and signatures alone, what a domain keeps and in which split."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.chunks import DROP, ROW, Chunk, load_records, load_rows
from molecule_assets.pipeline.read import Corpus
from molecule_assets.pipeline.screens import (
    Drops,
    Screened,
    Screens,
    load_drops,
    load_signatures,
    prepare_screens,
    screen_chunks,
)
from molecule_assets.records import Drop, Record
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.screening.minhash import find_near_copies
from molecule_assets.sources.discover import TEXT_KINDS, Kind
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

VERDICTS_FILE, DROPPED_FILE = "verdicts.bin", "dropped.jsonl"
DROPPED, TRAIN, VAL = range(3)  # one byte for each record read, in order
MERGED: dict[str, tuple[Kind, ...]] = {"teacher_merge": TEXT_KINDS, "speech_manifest": ("speech",)}


class Merge(msgspec.Struct, frozen=True):
    chunks: list[tuple[str, Chunk]]  # with their files' names: teacher data first, then raw
    read: int
    kept: int
    dropped: dict[str, int]
    val_records: int
    train_bytes: int


@dataclass(frozen=True)
class MergedChunk:
    number: int
    file: str
    chunk: Chunk
    verdicts: np.ndarray


def merge_key(build: Build, asset: str, domain: str) -> str:
    screens = build.upstream("screens") if asset == "teacher_merge" else None
    return key_of("merge 1", _corpus_keys(build, asset, domain), build.project.recipe.val_fraction, screens)


def merge_domains(build: Build, domains: Sequence[str]) -> dict[str, Built[Merge]]:
    return merge_corpora(build, "teacher_merge", domains, prepare_screens(build))


def merge_corpora(
    build: Build, asset: str, domains: Sequence[str], screens: Screens | None = None
) -> dict[str, Built[Merge]]:
    store, recipe = build.store, build.project.recipe
    keys = {domain: merge_key(build, asset, domain) for domain in domains}
    corpora = {key: _corpus_keys(build, asset, domain) for domain, key in keys.items()}
    screened: dict[str, Screened] = {}
    if screens:
        due = [own for key, own in corpora.items() if store.find(key, Merge) is None]
        screened = screen_chunks(build, screens, [chunk for own in due for _, chunk in _chunks_of(store, own)])
    makers = {
        key: partial(_merge, store, key, own, screened, recipe.val_fraction, recipe.dedup.threshold)
        for key, own in corpora.items()
    }
    built = build.make("Merging", Merge, makers)
    return build.record(asset, {domain: built[key] for domain, key in keys.items()})


def merged_chunks(store: Store, key: str) -> list[MergedChunk]:
    verdicts, start, chunks = np.frombuffer(store.read(key, VERDICTS_FILE), np.uint8), 0, []
    for number, (file, chunk) in enumerate(store.summary(key, Merge).chunks):
        chunks.append(MergedChunk(number, file, chunk, verdicts[start : start + chunk.rows]))
        start += chunk.rows
    return chunks


def kept_records(store: Store, key: str, verdicts: Sequence[int] = (TRAIN, VAL)) -> Iterator[Record]:
    for part in merged_chunks(store, key):
        if len(rows := np.flatnonzero(np.isin(part.verdicts, verdicts))):
            yield from map(load_records(store, part.chunk.key).__getitem__, rows)


def split_verdicts(hashes: np.ndarray, val_fraction: float) -> np.ndarray:
    return np.where(hashes < np.uint64(int(val_fraction * 2**64)), VAL, TRAIN).astype(np.uint8)


def first_copies(hashes: np.ndarray) -> np.ndarray:
    """For each 128-bit hash, the position of the first one equal to it."""
    order = np.lexsort((hashes[:, 1], hashes[:, 0]))  # stable, so each run starts with its earliest
    ordered = hashes[order]
    starts = np.ones(len(order), bool)
    starts[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    first = np.empty_like(order)
    first[order] = order[starts][np.cumsum(starts) - 1]
    return first


def _corpus_keys(build: Build, asset: str, domain: str) -> list[str]:
    return [build.upstream(f"{kind}_corpus", domain) for kind in MERGED[asset]]


def _chunks_of(store: Store, corpora: list[str]) -> list[tuple[str, Chunk]]:
    return [
        (file.name, chunk)
        for corpus in corpora
        for file in store.summary(corpus, Corpus).files
        for chunk in file.chunks
    ]


def _merge(
    store: Store, key: str, corpora: list[str], screened: dict[str, Screened], val_fraction: float, threshold: float
) -> Merge:
    """A record goes for the first of: being unreadable, a benchmark or a filter, an exact copy, a near copy."""
    chunks = _chunks_of(store, corpora)
    starts = np.cumsum([0, *(chunk.rows for _, chunk in chunks)]).tolist()
    results = [screened.get(chunk.digest, Screened([], None)) for _, chunk in chunks]
    rows = np.empty(starts[-1], ROW)
    drops: Drops = {}
    for (_, chunk), start, result in zip(chunks, starts, results, strict=False):
        rows[start : start + chunk.rows] = load_rows(store, chunk)
        drops |= {start + row: drop for row, drop in load_drops(store, result).items()}

    def place_of(row: int) -> str:
        return f"{chunks[bisect_right(starts, row) - 1][0]}:{rows['line'][row]}"

    first, verdicts = first_copies(rows["hash"]), split_verdicts(rows["split"], val_fraction)
    verdicts[(rows["kind"] == DROP) | (first != np.arange(len(rows)))] = DROPPED
    verdicts[list(drops)] = DROPPED
    near: dict[int, int] = {}
    if signed := [result.signatures for result in results if result.signatures]:
        near = find_near_copies(load_signatures(store, signed, len(rows)), verdicts != DROPPED, threshold)
        verdicts[list(near)] = DROPPED

    def why(row: int, record: Record | None) -> Drop:
        if isinstance(record, Drop):
            return record
        if row in near:
            return Drop("near_duplicate", f"resembles {place_of(near[row])}")
        return drops.get(row) or Drop("duplicate", f"same as {place_of(first[row])}")

    reasons: Counter[str] = Counter()
    with store.draft() as draft:
        with draft.open(DROPPED_FILE) as ledger:
            for (name, chunk), start in zip(chunks, starts, strict=False):
                records = load_records(store, chunk.key) if chunk.dropped else None
                gone = (start + np.flatnonzero(verdicts[start : start + chunk.rows] == DROPPED)).tolist()
                causes = [why(row, records[row - start] if records else None) for row in gone]
                reasons.update(cause.reason for cause in causes)
                lines = rows["line"][gone].tolist()
                ledger.write(
                    encode_drops(
                        DroppedRecord(name, line, c.reason, c.detail) for line, c in zip(lines, causes, strict=True)
                    )
                )
        draft.write(VERDICTS_FILE, verdicts)
        merge = Merge(
            chunks,
            read=len(rows),
            kept=int(np.count_nonzero(verdicts)),
            dropped=dict(sorted(reasons.items())),
            val_records=int(np.count_nonzero(verdicts == VAL)),
            train_bytes=int(rows["bytes"][verdicts == TRAIN].sum()),
        )
        needs = [needed for result in results for needed in (*result.drops, result.signatures) if needed]
        return store.commit(draft, key, merge, needs)
