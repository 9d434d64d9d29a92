"""A domain's preference pairs, put together chunk by chunk on the workers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.annotators.blocked import blocked_ids
from molecule_assets.cleaning.deciding.verdicts import PAIR, PAIRS_FILE, VERDICTS_FILE, Merge, Verdict, load_lost_pairs
from molecule_assets.distilling.fitting import FittedMergeStage
from molecule_assets.distilling.merge.dropped_ids import add_ledger
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.distilling.merge.released_records import release_chunks
from molecule_assets.distilling.merge.stage import TeacherMergeStage
from molecule_assets.distilling.pair_chunks import (
    IDENTITIES_FILE,
    PAIR_ROW,
    PairChunk,
    PairedChunk,
    PairRows,
    rejected_answers,
)
from molecule_assets.distilling.pass_rates import RATE
from molecule_assets.engine.exchange import Exchange, Partitions, Table, collect, joined, take
from molecule_assets.engine.inputs import Hint, Stored, StoredFile, StoredSlice
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import CallAll, Result, ShuffleTask, execute
from molecule_assets.reading.chunks import Chunk
from molecule_assets.release.ledger import LEDGER_FILE
from molecule_assets.release.manifest import PREFERENCE
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import is_outside

MOST_CALLS = 256  # in a pass. Each of the first writes to every one of the second


class WritePairs(ShuffleTask[Merge], frozen=True):
    """Write a domain's pairs as chunks of their own: one for each chunk and file that has a chosen answer."""

    step, version, activity = "pairs", 7, "Pairing answers"
    merge: Stored
    blocked: list[str]
    lost_pairs: StoredFile
    rates: StoredFile | None
    chunk_count: Hint[int]

    @property
    def is_large(self) -> bool:
        return self.chunk_count.value > 1

    def run_passes(self, store: Store, draft: Draft, exchange: Exchange, call_all: CallAll) -> Merge:
        tasks = list(self._by_chunk(store))
        every = _make(store, exchange, call_all, tasks)
        distinct = _make(store, exchange, call_all, _without_copies(store, tasks))
        verdicts = b"".join(store.read(paired.key, VERDICTS_FILE) for paired in distinct)
        draft.write(VERDICTS_FILE, verdicts)
        draft.write(LEDGER_FILE, b"".join(store.read(paired.key, LEDGER_FILE) for paired in distinct))
        dropped = sum((Counter(paired.chunk.dropped) for paired in distinct), Counter())
        return Merge(
            [paired.chunk for paired in distinct],
            read=len(verdicts),
            kept=len(verdicts) - dropped.total(),
            val_records=verdicts.count(Verdict.VAL),
            dropped=dict(sorted(dropped.items())),
            blocked_pairs=[pair_id for paired in distinct for pair_id in paired.blocked],
            made_from=[Stored(key) for paired in every + distinct for key in (paired.key, paired.chunk.key)],
        )

    def _by_chunk(self, store: Store) -> Iterator[PairChunk]:
        chunks = store.summary(self.merge.key, Merge).chunks
        pairs = np.frombuffer(store.read(self.merge.key, PAIRS_FILE), PAIR)
        lost_pairs = load_lost_pairs(store, self.lost_pairs)
        rates = self.rates.read(store) if self.rates else b""
        starts = np.cumsum([0, *(chunk.rows for chunk in chunks)])
        for chunk, start in zip(chunks, starts.tolist(), strict=False):
            span = slice(start * RATE.itemsize, (start + chunk.rows) * RATE.itemsize)
            its_rates = (
                StoredSlice.of(self.rates.holder, self.rates.name, span.start, rates[span]) if self.rates else None
            )
            bounds = np.searchsorted(pairs["chosen"], start + np.array([0, *chunk.ends])).tolist()
            for file, (first, last) in zip(chunk.files, pairwise(bounds), strict=True):
                if first == last:
                    continue
                own = pairs[first:last]
                holders = np.searchsorted(starts, own["rejected"], "right") - 1
                numbers, places = np.unique(holders, return_inverse=True)
                columns = (
                    own["chosen"] - start,
                    places,
                    own["rejected"] - starts[holders],
                    own["is_given"],
                    own["verdict"],
                )
                given = own["chosen"][own["is_given"]].tolist()
                yield PairChunk(
                    chunk,
                    file,
                    PairRows(np.rec.fromarrays(columns, dtype=PAIR_ROW)),
                    sources=[chunks[number] for number in numbers.tolist()],
                    lost={record - start: lost_pairs[record] for record in given if record in lost_pairs},
                    blocked=self.blocked,
                    rates=its_rates,
                )


def _without_copies(store: Store, tasks: list[PairChunk]) -> list[PairChunk]:
    """Tasks that have been made, each without the pairs that it or an earlier one has had before."""
    identities = np.frombuffer(b"".join(store.read(task.key, IDENTITIES_FILE) for task in tasks), "S16")
    is_first = np.zeros(len(identities), bool)
    is_first[np.unique(identities, return_index=True)[1]] = True
    by_task = np.split(is_first, np.cumsum([len(task.pairs.rows) for task in tasks]))
    return [task.only(is_wanted) for task, is_wanted in zip(tasks, by_task, strict=False) if is_wanted.any()]


def _make(store: Store, exchange: Exchange, call_all: CallAll, tasks: list[PairChunk]) -> list[PairedChunk]:
    """Each task's result. A rejected answer may lie in any chunk, so one pass sends each to its pair's call."""
    due = list({task.key: task for task in tasks if not _is_made(store, task)}.values())
    calls = min(len(due), MOST_CALLS)
    wanted: dict[tuple[object, ...], tuple[Chunk, list[Table]]] = {}  # by the chunk that has the answers
    for number, task in enumerate(due):
        rows = task.pairs.rows
        for place, source in enumerate(task.sources):
            pairs = np.flatnonzero(rows["source"] == place)
            asked = {"task": np.full(len(pairs), number), "pair": pairs, "row": rows["rejected"][pairs]}
            _, tables = wanted.setdefault((source.key, source.first_line, source.files), (source, []))
            tables.append(asked | {"is_given": rows["is_given"][pairs]})
    sources = [(source, joined(tables)) for source, tables in wanted.values()]
    senders = range(min(len(sources), MOST_CALLS))
    sent = call_all([partial(_send, store, exchange, sources[first::MOST_CALLS], calls) for first in senders])
    numbered = list(enumerate(due))
    call_all([partial(_put_together, store, numbered[part::calls], sent, part) for part in range(calls)])
    return [task.summary(store) for task in tasks]


def _is_made(store: Store, task: PairChunk) -> bool:
    paired = task.find(store)
    if paired and store.is_untouched(paired.chunk.key):
        return True
    store.discard(task.key)
    return False


def _send(store: Store, exchange: Exchange, sources: list[tuple[Chunk, Table]], calls: int) -> Partitions:
    tables = []
    for chunk, asked in sources:
        answers = np.array(rejected_answers(store, chunk, asked["row"], asked["is_given"]), object)
        tables.append({"task": asked["task"], "pair": asked["pair"], "answer": answers})
    every = joined(tables)
    return exchange.partition(every, every["task"] % calls, calls)


def _put_together(store: Store, tasks: list[tuple[int, PairChunk]], sent: list[Partitions], part: int) -> None:
    received = collect(sent, part)
    for number, task in tasks:
        own = take(received, received["task"] == number)
        execute(store, replace(task, answers=Hint(own["answer"][np.argsort(own["pair"])].tolist())))


@dataclass(frozen=True, kw_only=True)
class PairsStage(Stage[Merge]):
    def applies(self, build: Build, domain: str) -> bool:
        return has_pairs(build, domain)

    def plan(self, build: Build, domain: str) -> WritePairs:
        alone = build.stage(TeacherMergeStage)
        (fitted,) = build.upstream(self, FittedMergeStage)
        merge = build.result(fitted, domain)
        files = alone.lost_pairs(build, domain), alone.rates(build, domain)
        return WritePairs(Stored(merge.key), blocked_ids(build, domain), *files, Hint(len(merge.summary.chunks)))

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
