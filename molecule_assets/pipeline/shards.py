"""Encode a domain chunk by chunk, then assemble the kept records, in order, into one shard for each split."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.chunks import Chunk, load_records, load_rows
from molecule_assets.pipeline.merge import DROPPED_FILE, TRAIN, VAL, Merge, MergedChunk, merged_chunks
from molecule_assets.records import Drop, Record
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.release.manifest import SPLITS, ShardEntry, Split, TokenizerEntry
from molecule_assets.release.shard import DTYPES, INDEX, Shard
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import FastEncoderUnfit


@dataclass(frozen=True)
class Encoded:
    """A chunk's records as ids. A record that gives no example has length 0."""

    ids: np.ndarray
    lengths: np.ndarray
    drops: dict[int, Drop]  # by row: records that should have given an example, and could not
    mask: np.ndarray | None = None


@dataclass(frozen=True)
class Encoding:
    """One way of turning records into examples."""

    asset: str
    identity: str  # a digest of all that `encode` depends on, the tokenizer included
    encode: Callable[[Path, list[Record], bool], Encoded]  # the tokenizer's folder, the records, and whether fast
    applies_to: Callable[[Chunk], bool]
    has_mask: bool = False
    merge: str = "teacher_merge"  # the asset that decides which records are kept
    dtype: str | None = None  # for ids beyond the tokenizer's; else the recipe's


class EncodedChunk(msgspec.Struct, frozen=True):
    dtype: str
    drops: dict[int, Drop]


class Shards(msgspec.Struct, frozen=True):
    """A domain's shards. The ledger covers this step alone: it reads what the merge kept."""

    entry: ShardEntry
    dtype: str
    slow_because: str | None


def shards_key(build: Build, encoding: Encoding, domain: str) -> str:
    return key_of(
        "shards 1",
        encoding.identity,
        build.upstream(encoding.merge, domain),
        encoding.dtype or build.project.recipe.dtype,
    )


def open_shard(store: Store, key: str, split: Split) -> Shard:
    shards = store.summary(key, Shards)
    return Shard(store.path(key) / split, shards.dtype, *shards.entry.counts(split))


def build_shards(
    build: Build, encoding: Encoding, tokenizer: TokenizerEntry, domains: Sequence[str]
) -> dict[str, Built[Shards]]:
    store, dtype = build.store, encoding.dtype or build.project.recipe.dtype
    if tokenizer.vocab_size - 1 > np.iinfo(dtype).max:
        raise MoleculeError(
            f'molecule.toml: dtype is "{dtype}", but the tokenizer has ids up to {tokenizer.vocab_size - 1:,}. '
            'Set dtype = "int32".'
        )
    keys = {domain: shards_key(build, encoding, domain) for domain in domains}
    merges = {key: build.upstream(encoding.merge, domain) for domain, key in keys.items()}
    chunks = {
        key: [chunk for _, chunk in store.summary(merge, Merge).chunks if encoding.applies_to(chunk)]
        for key, merge in merges.items()
        if store.find(key, Shards) is None
    }
    wanted = [chunk for own in chunks.values() for chunk in own]
    try:
        encoded, slow_because = _encode_chunks(build, encoding, tokenizer, wanted, fast=True), None
    except FastEncoderUnfit as unfit:
        encoded, slow_because = _encode_chunks(build, encoding, tokenizer, wanted, fast=False), str(unfit)

    parts = {key: {chunk.digest: encoded[chunk.digest].key for chunk in chunks.get(key, [])} for key in merges}
    largest_first = sorted(merges, key=lambda key: -len(parts[key]))
    makers = {
        key: partial(_assemble, store, key, merges[key], parts[key], dtype, encoding.has_mask, slow_because)
        for key in largest_first
    }
    built = build.make("Writing shards", Shards, makers)
    results = {}
    for domain, key in keys.items():
        made = sum(not encoded[digest].reused for digest in parts[key])
        results[domain] = Built(key, built[key].summary, built[key].reused, made)
        if reason := built[key].summary.slow_because:
            build.notice(f"Encoded with the slower tokenizers library: {reason}.")
    return build.record(encoding.asset, results)


def _encode_chunks(
    build: Build, encoding: Encoding, tokenizer: TokenizerEntry, chunks: list[Chunk], *, fast: bool
) -> dict[str, Built[EncodedChunk]]:
    """By the digest of each chunk's records."""
    store, dtype = build.store, encoding.dtype or ("uint16" if tokenizer.vocab_size <= 1 << 16 else "uint32")
    keys = {chunk.digest: key_of("encoded 1", encoding.identity, chunk.digest, fast) for chunk in chunks}
    encode = partial(encoding.encode, store.path(tokenizer.key))
    makers = {keys[c.digest]: partial(_encode_chunk, store, keys[c.digest], c.key, encode, fast, dtype) for c in chunks}
    built = build.make("Encoding", EncodedChunk, makers)
    return {digest: built[key] for digest, key in keys.items()}


def _encode_chunk(
    store: Store, key: str, chunk: str, encode: Callable[[list[Record], bool], Encoded], fast: bool, dtype: str
) -> EncodedChunk:
    encoded = encode(load_records(store, chunk), fast)
    with store.draft() as draft:
        draft.write("ids", encoded.ids.astype(DTYPES[dtype], copy=False))
        draft.write("lengths", encoded.lengths.astype("<u4"))
        if encoded.mask is not None:
            draft.write("mask", encoded.mask.astype(np.uint8, copy=False))
        return store.commit(draft, key, EncodedChunk(dtype, encoded.drops))


def _load_encoded(store: Store, key: str, has_mask: bool) -> Encoded:
    summary = store.summary(key, EncodedChunk)
    return Encoded(
        np.frombuffer(store.read(key, "ids"), DTYPES[summary.dtype]),
        np.frombuffer(store.read(key, "lengths"), "<u4").astype(np.int64),
        summary.drops,
        np.frombuffer(store.read(key, "mask"), np.uint8) if has_mask else None,
    )


def _assemble(
    store: Store, key: str, merge: str, parts: dict[str, str], dtype: str, has_mask: bool, slow_because: str | None
) -> Shards:
    with store.draft() as draft:
        with ShardWriter(draft, dtype, has_mask) as writer:
            for part in merged_chunks(store, merge):
                if encoded := parts.get(part.chunk.digest):
                    writer.add(part, load_rows(store, part.chunk), _load_encoded(store, encoded, has_mask))
        return store.commit(
            draft, key, Shards(writer.entry(), dtype, slow_because if parts else None), needs=parts.values()
        )


class ShardWriter(ExitStack):
    """Writes tokens, masks, indexes and drops together, so that they cannot disagree."""

    def __init__(self, draft: Draft, dtype: str, has_mask: bool) -> None:
        super().__init__()
        suffixes = ("bin", "index", "mask") if has_mask else ("bin", "index")
        names = [DROPPED_FILE, *(f"{split}.{suffix}" for split in SPLITS for suffix in suffixes)]
        self._files = {name: self.enter_context(draft.open(name)) for name in names}
        self._dtype = DTYPES[dtype]
        self._tokens: Counter[str] = Counter()
        self._documents: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()

    def add(self, part: MergedChunk, rows: np.ndarray, encoded: Encoded) -> None:
        drops = [
            DroppedRecord(part.file, int(rows["line"][row]), drop.reason, drop.detail)
            for row, drop in sorted(encoded.drops.items())
            if part.verdicts[row]
        ]
        self._dropped.update(drop.reason for drop in drops)
        self._files[DROPPED_FILE].write(encode_drops(drops))
        for split, verdict in zip(SPLITS, (TRAIN, VAL), strict=True):
            chosen = (part.verdicts == verdict) & (encoded.lengths > 0)
            index = np.zeros(np.count_nonzero(chosen), INDEX)
            index["end"] = self._tokens[split] + np.cumsum(encoded.lengths[chosen])
            index["hash"], index["line"] = rows["hash"][chosen], rows["line"][chosen]
            index["chunk"], index["row"] = part.number, np.flatnonzero(chosen)
            self._files[f"{split}.index"].write(index)
            self._files[f"{split}.bin"].write(_select(encoded.ids, encoded.lengths, chosen, self._dtype))
            if encoded.mask is not None:
                self._files[f"{split}.mask"].write(_select(encoded.mask, encoded.lengths, chosen, np.dtype(np.uint8)))
            self._tokens[split] += int(encoded.lengths[chosen].sum())
            self._documents[split] += len(index)

    def entry(self) -> ShardEntry:
        return ShardEntry(
            read=self._documents.total() + self._dropped.total(),
            kept=self._documents.total(),
            dropped=dict(sorted(self._dropped.items())),
            documents=self._documents["train"],
            val_documents=self._documents["val"],
            tokens=self._tokens["train"],
            val_tokens=self._tokens["val"],
        )


def _select(values: np.ndarray, lengths: np.ndarray, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The chosen records' values. They lie in long runs, and copying runs is far quicker than a mask per token."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    bounds = np.concatenate([[0], np.cumsum(lengths)])[edges].reshape(-1, 2).tolist()
    return np.concatenate([values[:0], *(values[start:end] for start, end in bounds)], dtype=dtype, casting="unsafe")
