"""Assemble a domain as segments, one for each chunk and split, so that a change writes only its own."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import Chunk, load_table
from molecule_assets.release.ledger import LEDGER_FILE
from molecule_assets.release.manifest import SPLITS, SegmentEntry, ShardEntry
from molecule_assets.shards.assemble import ChunkToWrite, Shards, ShardWriter, StoredSegment, WriteShards, write_drops
from molecule_assets.shards.encode import EncodeChunk
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class WriteSegments(Task[ShardEntry], frozen=True):
    """One chunk's kept records, as a file for each split that has some. Nothing in it says where the chunk stands."""

    step, version, activity, is_a_part = "segments", 1, "Writing shards", False
    verdicts: StoredSlice
    chunk: Chunk
    encoded: EncodeChunk
    dtype: str

    def run(self, store: Store, draft: Draft) -> ShardEntry:
        writer, verdicts = ShardWriter(self.dtype), np.frombuffer(self.verdicts.read(store), np.uint8)
        table, encoded = load_table(store, self.chunk), self.encoded.load(store)
        for split, arrays in writer.add(0, self.chunk, table, verdicts, encoded):
            if len(arrays["index"]):
                with draft.open(split) as file:
                    for suffix in ("index", "bin", *self.encoded.columns):
                        file.write(arrays[suffix])
        return writer.entry


class ListSegments(Task[Shards], frozen=True):
    """It gives what WriteShards does, with the tokens left in the segments."""

    step, version, activity = "list segments", 2, "Writing shards"
    chunks: list[ChunkToWrite]  # named here too, so that gc keeps their tokens
    segments: list[WriteSegments]
    dtype: str
    columns: dict[str, str]

    @classmethod
    def in_place_of(cls, flat: WriteShards, store: Store) -> "ListSegments":
        verdicts, segments = flat.verdicts.read(store), []
        for one in flat.chunks:
            own = verdicts[one.first_record : one.first_record + one.chunk.rows]
            stored = StoredSlice.of(flat.verdicts.holder, flat.verdicts.name, one.first_record, own)
            segments.append(WriteSegments(stored, replace(one.chunk, first_line=0), one.encoded, flat.dtype))
        return cls(flat.chunks, segments, flat.dtype, flat.columns)

    def run(self, store: Store, draft: Draft) -> Shards:
        total, dropped = ShardEntry(), Counter[str]()
        listed: dict[str, list[StoredSegment]] = {split: [] for split in SPLITS}
        with draft.open(LEDGER_FILE) as ledger:
            for one, task in zip(self.chunks, self.segments, strict=True):
                dropped += write_drops(store, ledger, one, task.verdicts.read(store))
                total += (entry := task.summary(store))
                files = store.files(task.key)
                for split in (split for split in SPLITS if split in files):
                    own = SegmentEntry(files[split].xxh128, *entry.counts(split), one.number, one.chunk.first_line)
                    listed[split].append(StoredSegment(task.key, own))
        is_slow = any(not one.encoded.fast for one in self.chunks)
        return Shards(total.with_drops(dropped), self.dtype, is_slow, self.columns, listed)
