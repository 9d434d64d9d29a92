"""Write a domain's segments in a layout: each as a file of its own, or flat, which is their concatenation.

No other part of a build knows which layout it has.
"""

from collections import Counter
from contextlib import ExitStack

import msgspec

from molecule_assets.engine.inputs import Input, Stored
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.tasks import Task
from molecule_assets.release.ledger import DROPPED_IDS_FILE, LEDGER_FILE
from molecule_assets.release.manifest import SPLITS, SegmentEntry, ShardEntry, Split, segment_name
from molecule_assets.release.segments import Segment, SegmentedShard
from molecule_assets.release.shard import DTYPES, Shard
from molecule_assets.shards.chunk_to_write import ChunkToWrite, write_drops
from molecule_assets.shards.encode_chunk import SegmentSource
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class StoredSegment(Stored, frozen=True):
    entry: SegmentEntry


class Shards(msgspec.Struct, frozen=True):
    """A domain's shards of one kind. The ledger covers this step alone: it reads what the merge kept."""

    key: str
    entry: ShardEntry
    dtype: str
    columns: dict[str, str]
    is_slow: bool  # whether `tokenizers` had to stand in for fastokens
    segments: dict[str, list[StoredSegment]] | None  # by split, unless the layout is flat

    @property
    def rewritten_bytes(self) -> int:
        """How much of the training tokens any change to the domain writes again."""
        return self.entry.tokens * DTYPES[self.dtype].itemsize if self.segments is None else 0

    def open(self, store: Store, split: Split) -> Shard:
        stem = store.path(self.key) / split
        counts = self.entry.counts(split)
        if self.segments is None:
            return Shard(stem, self.dtype, *counts, columns=self.columns)
        entries = tuple(segment.entry for segment in self.segments[split])
        paths = tuple(store.path(segment.key) / split for segment in self.segments[split])
        return SegmentedShard(stem, self.dtype, *counts, entries, paths, columns=self.columns)

    def pieces(self, store: Store) -> list["StoredPiece"]:
        """The parts that can be checked alone: each segment, or each flat shard."""
        pieces = []
        for split in SPLITS:
            if self.segments is None:
                files = store.files(self.key)
                digests = [files[f"{split}.{suffix}"].xxh128 for suffix in _suffixes(self.columns)]
                pieces.append(StoredPiece(self.key, split, digests, self.entry.counts(split), is_segment=False))
                continue
            for segment in self.segments[split]:
                counts = segment.entry.tokens, segment.entry.documents
                pieces.append(StoredPiece(segment.key, split, [segment.entry.digest], counts, is_segment=True))
        return pieces

    def add_to(self, contents: Contents, split: Split, stem: str) -> None:
        """Link one split's files into a release, where its shard is called `stem`."""
        if self.segments is None:
            for suffix in _suffixes(self.columns):
                contents.link(f"{stem}.{suffix}", self.key, f"{split}.{suffix}")
            return
        contents.segments[stem] = [segment.entry for segment in self.segments[split]]
        for segment in self.segments[split]:
            contents.link(segment_name(segment.entry.digest), segment.key, split)


class StoredPiece(Input, frozen=True):
    """A segment or a flat shard, known by its content."""

    holder: str
    split: str
    digests: list[str]
    counts: tuple[int, int]  # of tokens and of documents
    is_segment: bool

    def identity(self) -> object:
        return self.digests, self.counts

    def open(self, store: Store, dtype: str, columns: dict[str, str]) -> Shard:
        path = store.path(self.holder) / self.split
        if self.is_segment:
            return Segment(path, dtype, *self.counts, path, columns=columns)
        return Shard(path, dtype, *self.counts, columns=columns)


class WriteShards(Task[Shards], frozen=True):
    """Write a domain's chunks, in order. A subclass is a layout."""

    activity = "Writing shards"
    chunks: list[ChunkToWrite]
    dtype: str
    columns: dict[str, str]

    def write(self, store: Store, draft: Draft) -> tuple[ShardEntry, dict[str, list[StoredSegment]] | None]:
        """Write the tokens. Returns their counts, and any segments that are objects of their own."""
        raise NotImplementedError

    def run(self, store: Store, draft: Draft) -> Shards:
        dropped = Counter[str]()
        with draft.open(LEDGER_FILE) as ledger, draft.open(DROPPED_IDS_FILE) as ids:
            for chunk in self.chunks:
                dropped += write_drops(store, ledger, ids, chunk)
        entry, segments = self.write(store, draft)
        is_slow = any(not chunk.source.encoded.fast for chunk in self.chunks)
        return Shards(self.key, entry.with_drops(dropped), self.dtype, self.columns, is_slow, segments)


class ConcatenateSegments(WriteShards, frozen=True):
    """The flat layout. Its segments are not stored first, since that would write every token once more."""

    step, version = "shards", 8

    def write(self, store: Store, draft: Draft) -> tuple[ShardEntry, None]:
        total = ShardEntry()
        names = [f"{split}.{suffix}" for split in SPLITS for suffix in _suffixes(self.columns)]
        with ExitStack() as stack:
            files = {name: stack.enter_context(draft.open(name)) for name in names}
            for chunk in self.chunks:
                segments = chunk.source.segments(store)
                for split, arrays in segments.arrays.items():
                    tokens_before, _ = total.counts(split)
                    arrays["index"]["end"] += tokens_before
                    arrays["index"]["line"] += chunk.chunk.first_line
                    arrays["index"]["chunk"] += chunk.number
                    for suffix, values in arrays.items():
                        files[f"{split}.{suffix}"].write(values)
                total += segments.entry
        return total, None


class StoreSegments(Task[ShardEntry], frozen=True):
    """One chunk's segments, as a file for each split that has some example."""

    step, version, activity, is_a_part = "segments", 3, "Writing shards", False
    source: SegmentSource

    def run(self, store: Store, draft: Draft) -> ShardEntry:
        encoded, placing = self.source.encoded, self.source.placing
        summary = encoded.summary(store)
        if (summary.placed_for, summary.dtype) != (placing.key, placing.dtype):
            segments = self.source.segments(store)
            segments.write(draft)
            return segments.entry
        for name, digest in store.files(encoded.key).items():
            if name in SPLITS:
                draft.link(name, store.checked_path(encoded.key, name))
                draft.files[name] = digest
        return summary.entry


class ListSegments(WriteShards, frozen=True):
    """The layout in which each chunk's segments are stored apart, so that a change writes only its own."""

    step, version = "list segments", 5
    stored: list[StoreSegments]  # one for each chunk

    def write(self, store: Store, draft: Draft) -> tuple[ShardEntry, dict[str, list[StoredSegment]]]:
        total = ShardEntry()
        listed: dict[str, list[StoredSegment]] = {split: [] for split in SPLITS}
        for chunk, task in zip(self.chunks, self.stored, strict=True):
            entry = task.summary(store)
            files = store.files(task.key)
            total += entry
            for split in SPLITS:
                if split in files:
                    place = chunk.number, chunk.chunk.first_line
                    segment = SegmentEntry(files[split].xxh128, *entry.counts(split), *place)
                    listed[split].append(StoredSegment(task.key, segment))
        return total, listed


def plan_layout(layout: str, chunks: list[ChunkToWrite], dtype: str, columns: dict[str, str]) -> WriteShards:
    if layout == "flat":
        return ConcatenateSegments(chunks, dtype, columns)
    return ListSegments(chunks, dtype, columns, [StoreSegments(chunk.source) for chunk in chunks])


def _suffixes(columns: dict[str, str]) -> list[str]:
    """The suffixes of a flat shard's files."""
    return ["bin", "index", *columns]
