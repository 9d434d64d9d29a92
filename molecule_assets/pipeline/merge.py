"""`teacher_merge`: decide, from the hashes alone, what a domain keeps and in which split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.chunks import DROP, ROW, Chunk, load_records, load_rows
from molecule_assets.pipeline.read import Corpus
from molecule_assets.records import Drop, Record
from molecule_assets.release.ledger import DroppedRecord, encode_drops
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
    return key_of("merge 1", _corpus_keys(build, asset, domain), build.project.recipe.val_fraction)


def merge_domains(build: Build, domains: Sequence[str]) -> dict[str, Built[Merge]]:
    return merge_corpora(build, "teacher_merge", domains)


def merge_corpora(build: Build, asset: str, domains: Sequence[str]) -> dict[str, Built[Merge]]:
    keys = {domain: merge_key(build, asset, domain) for domain in domains}
    val_fraction = build.project.recipe.val_fraction
    makers = {
        key: partial(_merge, build.store, key, _corpus_keys(build, asset, domain), val_fraction)
        for domain, key in keys.items()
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


def _merge(store: Store, key: str, corpora: list[str], val_fraction: float) -> Merge:
    chunks = [
        (file.name, chunk)
        for corpus in corpora
        for file in store.summary(corpus, Corpus).files
        for chunk in file.chunks
    ]
    rows = np.concatenate([np.empty(0, ROW), *(load_rows(store, chunk) for _, chunk in chunks)])
    starts = np.cumsum([0, *(chunk.rows for _, chunk in chunks)])
    first = first_copies(rows["hash"])
    verdicts = split_verdicts(rows["split"], val_fraction)
    verdicts[(rows["kind"] == DROP) | (first != np.arange(len(rows)))] = DROPPED

    reasons: Counter[str] = Counter()
    with store.draft() as draft:
        with draft.open(DROPPED_FILE) as ledger:
            for (name, chunk), start in zip(chunks, starts.tolist(), strict=False):
                gone = start + np.flatnonzero(verdicts[start : start + chunk.rows] == DROPPED)
                records = load_records(store, chunk.key) if chunk.dropped else None
                originals = zip(
                    (np.searchsorted(starts, first[gone], side="right") - 1).tolist(),
                    rows["line"][first[gone]].tolist(),
                    strict=True,
                )
                drops = []
                for row, line, (original_chunk, original_line) in zip(
                    gone.tolist(), rows["line"][gone].tolist(), originals, strict=True
                ):
                    drop = records[row - start] if records else None
                    if not isinstance(drop, Drop):
                        drop = Drop("duplicate", f"same as {chunks[original_chunk][0]}:{original_line}")
                    drops.append(DroppedRecord(name, line, drop.reason, drop.detail))
                reasons.update(drop.reason for drop in drops)
                ledger.write(encode_drops(drops))
        draft.write(VERDICTS_FILE, verdicts)
        merge = Merge(
            chunks,
            read=len(rows),
            kept=int(np.count_nonzero(verdicts)),
            dropped=dict(sorted(reasons.items())),
            val_records=int(np.count_nonzero(verdicts == VAL)),
            train_bytes=int(rows["bytes"][verdicts == TRAIN].sum()),
        )
        return store.commit(draft, key, merge)
