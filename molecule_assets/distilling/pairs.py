"""A domain's preference pairs as records of their own: each is the chosen conversation, with the rejected answer."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.annotators.blocked import blocked_ids
from molecule_assets.cleaning.deciding.verdicts import PAIR, PAIRS_FILE, VERDICTS_FILE, Merge, Verdict, load_lost_pairs
from molecule_assets.core.errors import place_in_words
from molecule_assets.core.records import Conversation, Drop, Record, Turn
from molecule_assets.distilling.fitting import FittedMergeStage
from molecule_assets.distilling.merge.dropped_ids import add_ledger
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.distilling.merge.released_records import REJECTED_FROM, release_chunks
from molecule_assets.distilling.merge.stage import TeacherMergeStage
from molecule_assets.distilling.pass_rates import RATE, as_column_lists, with_figures
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Result, Task, make_here
from molecule_assets.reading.chunk_writer import ChunkWriter
from molecule_assets.reading.chunks import ID_AS_READ, Chunk, StoreChunk, load_entries, load_records, load_table
from molecule_assets.reading.shapes.prompts import as_context
from molecule_assets.release.ledger import LEDGER_FILE, DroppedRecord, encode_drops
from molecule_assets.release.manifest import PREFERENCE
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import is_outside

Rejected = tuple[tuple[Turn, ...], str]  # the answer, and where it is from


class WritePairs(Task[Merge], frozen=True):
    """Write a domain's pairs as chunks of their own.

    Two answers to one prompt may lie in any two chunks, so the rejected ones are first set out in a scratch file.

    Each source chunk's pairs make one chunk, named by its content, so a pair that changes has only its chunk encoded.
    A pair has its id only once it is put together, so it is here that `filter.blocked` applies to it.
    One whose rejected answer is filtered is accounted for here too.
    """

    step, version, activity = "pairs", 6, "Pairing answers"
    merge: Stored
    blocked: list[str]
    lost_pairs: StoredFile
    rates: StoredFile | None

    def run(self, store: Store, draft: Draft) -> Merge:
        sources = store.summary(self.merge.key, Merge).chunks
        pairs = np.frombuffer(store.read(self.merge.key, PAIRS_FILE), PAIR)
        listed = set(self.blocked)
        lost_pairs = load_lost_pairs(store, self.lost_pairs)
        rates = np.frombuffer(self.rates.read(store) if self.rates else b"", RATE)
        written = []
        verdicts = []
        ledger = []
        blocked = []
        seen = set()
        loaded = None  # the chunk that `entries` are from
        with tempfile.TemporaryFile(dir=draft.path) as scratch:
            spans = _set_out(store, sources, np.unique(pairs[["rejected", "is_given"]]), scratch)
            for file, chunk, start, file_pairs in _by_chunk(sources, pairs, pairs["chosen"]):
                if chunk is not loaded:
                    entries = list(load_entries(store, [chunk]))
                    figures = as_column_lists(rates[start : start + chunk.rows]) if self.rates else {}
                    loaded = chunk
                writer = ChunkWriter(of_pairs=True)
                for chosen, rejected, is_given, verdict in file_pairs.tolist():
                    packed = os.pread(scratch.fileno(), *spans[rejected, is_given])
                    answer, place = msgspec.msgpack.decode(packed, type=Rejected)
                    entry = entries[chosen - start]
                    pair = _pair(entry.record, answer, is_given)
                    identity = writer.identity_of(pair)
                    drop = lost_pairs.get(rejected) if is_given else None
                    if (identity, drop) in seen:  # a copy with other columns may pass where this one does not
                        continue
                    seen.add((identity, drop))
                    pair_id = int.from_bytes(identity[:8], "little")
                    if f"{pair_id:016x}" in listed:
                        blocked.append(f"{pair_id:016x}")
                        drop = Drop("blocked", f"filter.blocked lists {pair_id:016x}")
                    if drop:
                        writer.add(entry.line, None, drop, entry.sample, lookups={ID_AS_READ: pair_id})
                        verdicts.append(Verdict.FILTERED)
                        ledger.append(DroppedRecord(file, entry.line, drop.reason, drop.detail, entry.sample))
                    else:
                        of_prompt = {name: values[chosen - start] for name, values in figures.items()}
                        columns = with_figures(entry.columns or {}, of_prompt) | {REJECTED_FROM: place}
                        writer.add(entry.line, None, pair, entry.sample, columns)
                        verdicts.append(verdict)
                if writer.size:
                    written.append(make_here(store, StoreChunk(writer.pack())).summary.in_file(file))
        draft.write(VERDICTS_FILE, bytes(verdicts))
        draft.write(LEDGER_FILE, encode_drops(ledger))
        return Merge(
            written,
            read=len(verdicts),
            kept=len(verdicts) - len(ledger),
            val_records=verdicts.count(Verdict.VAL),
            dropped=dict(sorted(Counter(drop.reason for drop in ledger).items())),
            blocked_pairs=blocked,
        )


@dataclass(frozen=True, kw_only=True)
class PairsStage(Stage[Merge]):
    def applies(self, build: Build, domain: str) -> bool:
        return has_pairs(build, domain)

    def plan(self, build: Build, domain: str) -> WritePairs:
        alone = build.stage(TeacherMergeStage)
        (fitted,) = build.upstream(self, FittedMergeStage)
        merge = Stored(build.result(fitted, domain).key)
        return WritePairs(
            merge, blocked_ids(build, domain), alone.lost_pairs(build, domain), alone.rates(build, domain)
        )

    def contribute(self, build: Build, domain: str, result: Result[Merge], contents: Contents) -> None:
        add_ledger(build, domain, PREFERENCE, result, contents)
        sources = {source.file: source for source in contents.sources_of(domain)}
        names = contents.names if any(map(is_outside, sources)) else None
        released = release_chunks(build, result, [[] for _ in result.summary.chunks], contents, names)
        by_file: dict[str, list[tuple[int, str, str | None]]] = {}
        for chunk, digests in zip(result.summary.chunks, released, strict=True):
            (file,) = chunk.files
            by_file.setdefault(file, []).append((chunk.rows, *digests))
        for file, chunks in by_file.items():
            rows, records, columns = zip(*chunks, strict=True)
            source = replace(sources[file], read=sum(rows), shapes={}, chunks=list(records), columns=list(columns))
            contents.add_source(domain, PREFERENCE, source)


def has_pairs(build: Build, domain: str) -> bool:
    return build.result(TextMergeStage, domain).summary.pairs > 0


def _by_chunk(
    chunks: list[Chunk], items: np.ndarray, records: np.ndarray
) -> Iterator[tuple[str, Chunk, int, np.ndarray]]:
    """Each chunk and file with some of `items`, and the chunk's first record's number. `records` are the items'."""
    start = 0
    for chunk in chunks:
        bounds = np.searchsorted(records, start + np.array([0, *chunk.ends])).tolist()
        for file, (first, last) in zip(chunk.files, pairwise(bounds), strict=True):
            if first < last:
                yield file, chunk, start, items[first:last]
        start += chunk.rows


def _set_out(
    store: Store, chunks: list[Chunk], rejected: np.ndarray, scratch: IO[bytes]
) -> dict[tuple[int, bool], tuple[int, int]]:
    """Each rejected answer's size and offset in `scratch`, by a PAIR's `rejected` and `is_given`."""
    spans = {}
    loaded = None  # the chunk that `records` and `table` are from
    for file, chunk, start, in_file in _by_chunk(chunks, rejected, rejected["rejected"]):
        if chunk is not loaded:
            records = load_records(store, chunk.records)
            table = load_table(store, chunk)
            loaded = chunk
        for number, is_given in in_file.tolist():
            record, where = records[number - start], table[number - start]
            assert isinstance(record, Conversation)
            answer = record.rejected if is_given else record.turns[record.prompt_length :]
            place = place_in_words(file, where["line"], where["sample"])
            offset = scratch.tell()
            spans[number, is_given] = scratch.write(msgspec.msgpack.encode((answer, place))), offset
    scratch.flush()
    return spans


def _pair(chosen: Record, rejected: tuple[Turn, ...], is_given: bool) -> Conversation:
    assert isinstance(chosen, Conversation)
    cut = chosen.answer_start if is_given else chosen.prompt_length
    return Conversation((*as_context(chosen.turns[:cut]), *chosen.turns[cut:]), chosen.tools, rejected)
