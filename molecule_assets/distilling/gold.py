"""A gold answer that one source gives serves the same question in the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import accumulate, islice, product

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.row_ranges import count_row_ranges, cut_into_row_ranges
from molecule_assets.cleaning.stages.rewrite import rewritten_corpora
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.ordering import first_with_same, is_first
from molecule_assets.core.records import GOLD_ONLY, Conversation
from molecule_assets.distilling.answers.spelling import canonical
from molecule_assets.engine.exchange import Exchange, Partitions, Table, collect, joined, parts_by_hash, take
from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import CallAll, ShuffleTask
from molecule_assets.reading.chunks import (
    Chunk,
    Flag,
    RecordType,
    load_golds,
    load_lookups,
    load_records,
    load_table,
    rows_to_ask,
)
from molecule_assets.reading.fingerprints import BARE_PROMPT, GOLD_AS_ASKED, load_fingerprints
from molecule_assets.reading.stages.corpus import chunks_in
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

BORROWED_FILE = "borrowed.msgpack"
PROMPTS_COMPARED = 60  # of each side, for the nearest pair
COMPARED_CHARACTERS = 300


class Golds(msgspec.Struct, frozen=True):
    borrowed: dict[str, StoredSlice]  # by each chunk's key
    serving: list[str]  # the keys of the chunks that have a gold for some answer's question
    lacking: list[str]  # and of those that have an answer with no gold at all


class ShareGold(ShuffleTask[Golds], frozen=True):
    """Lend each question's gold to the answers that lack one."""

    step, version, activity = "share gold", 9, "Finding gold answers"
    chunks: list[Chunk]

    @property
    def is_large(self) -> bool:
        return count_row_ranges(sum(chunk.rows for chunk in self.chunks)) > 1

    def run_passes(self, store: Store, draft: Draft, exchange: Exchange, call_all: CallAll) -> Golds:
        row_ranges = cut_into_row_ranges(list(enumerate(self.chunks)), [chunk.rows for chunk in self.chunks])
        parts = len(row_ranges)
        firsts = np.array(list(accumulate(map(len, row_ranges), initial=0)))
        prompts = call_all([partial(_partition_prompts, store, exchange, parts, chunks) for chunks in row_ranges])
        by_part = call_all([partial(_lend, exchange, firsts, prompts, part) for part in range(parts)])
        lent, serving, lacking = zip(*by_part, strict=True)
        borrowed = {}
        start = 0
        with draft.open(BORROWED_FILE) as file:
            for part in range(parts):
                golds = collect(lent, part)
                order = np.lexsort((golds["row"], golds["chunk"]))
                numbers, bounds = np.unique(golds["chunk"][order], return_index=True)
                for number, rows in zip(numbers.tolist(), np.split(order, bounds)[1:], strict=True):
                    by_row = dict(zip(golds["row"][rows].tolist(), golds["gold"][rows].tolist(), strict=True))
                    data = msgspec.msgpack.encode(by_row)
                    file.write(data)
                    borrowed[self.chunks[number].key] = StoredSlice.of(self.key, BORROWED_FILE, start, data)
                    start += len(data)
        return Golds(borrowed, self._keys(serving), self._keys(lacking))

    def _keys(self, numbers: tuple[np.ndarray, ...]) -> list[str]:
        return [self.chunks[number].key for number in np.unique(np.concatenate(numbers)).tolist()]


def _partition_prompts(store: Store, exchange: Exchange, parts: int, chunks: list[tuple[int, Chunk]]) -> Partitions:
    """Each chunk's rows that have a prompt, by their `question`: the prompt without its system prompt."""
    tables: list[Table] = []
    for number, chunk in chunks:
        golds = load_golds(store, chunk)
        table = load_table(store, chunk)
        is_answer = table["type"] == RecordType.CONVERSATION
        has_gold = table["flags"] & Flag.HAS_GOLD != 0
        has_prompt = table["flags"] & Flag.HAS_PROMPT != 0
        rows = np.flatnonzero((is_answer | has_prompt) & (table["flags"] & Flag.TEST_SPLIT == 0))
        texts = np.array([golds.get(prompt) for prompt in table["prompt"][rows].tolist()], object)
        found = {
            "question": load_fingerprints(store, chunk, table)[BARE_PROMPT][rows],
            "prompt": table["prompt"][rows],
            "gold": np.where(has_gold[rows], texts, None),  # type: ignore[call-overload]
            "is_answer": is_answer[rows],
            "is_to_ask": np.isin(rows, rows_to_ask(chunk, table)),
            "as_asked": _golds_as_asked(store, chunk)[rows],
        }
        tables.append(found | {"chunk": np.full(len(rows), number), "row": rows})
    every_row = joined(tables)
    return exchange.partition(every_row, parts_by_hash(every_row["question"], parts), parts)


def _golds_as_asked(store: Store, chunk: Chunk) -> np.ndarray:
    if GOLD_AS_ASKED not in chunk.fingerprints:
        return np.full(chunk.rows, None)
    return np.array(load_lookups(store, chunk).values[GOLD_AS_ASKED], object)


def _lend(
    exchange: Exchange, firsts: np.ndarray, partitions: list[Partitions], part: int
) -> tuple[Partitions, np.ndarray, np.ndarray]:
    """One part's borrowed golds, partitioned by row range, and the numbers of its `serving` and `lacking` chunks.

    `firsts` has the number of each range's first chunk.
    """
    rows = collect(partitions, part)
    has_gold = rows["gold"].astype(bool)
    lenders, borrowers = np.flatnonzero(has_gold), np.flatnonzero(~has_gold)
    lender = first_with_same(rows["prompt"], lenders, borrowers)
    under_any_system_prompt = first_with_same(rows["question"], _general_golds(rows, lenders), borrowers)
    lender = np.where(lender >= 0, lender, under_any_system_prompt)
    # The gold that the journal has noted serves only once its prompt is gone, so that a corrected one counts.
    has_its_prompt = np.isin(rows["prompt"][borrowers], rows["prompt"][rows["is_to_ask"]])
    as_asked = np.where(has_its_prompt, None, rows["as_asked"][borrowers])  # type: ignore[call-overload]
    golds = np.where(lender >= 0, rows["gold"][lender], as_asked)
    is_lent = golds.astype(bool)
    lent = take(rows, borrowers[is_lent], ["chunk", "row"]) | {"gold": golds[is_lent]}
    serving = lenders[np.isin(rows["question"][lenders], rows["question"][rows["is_answer"]])]
    lacking = borrowers[~is_lent & rows["is_answer"][borrowers]]
    by_row_range = exchange.partition(lent, np.searchsorted(firsts, lent["chunk"], "right") - 1, len(firsts) - 1)
    return by_row_range, np.unique(rows["chunk"][serving]), np.unique(rows["chunk"][lacking])


def _general_golds(rows: Table, lenders: np.ndarray) -> np.ndarray:
    """The lenders whose question has no other gold under another system prompt. Those that name none come first."""
    names_one = rows["prompt"][lenders] != rows["question"][lenders]
    naming = lenders[names_one]
    naming = naming[np.unique(rows["prompt"][naming], return_index=True)[1]]  # each prompt's first gold
    naming = naming[np.argsort(rows["question"][naming], kind="stable")]
    seconds = np.flatnonzero(~is_first(rows["question"][naming]))
    pairs = zip(rows["gold"][naming[seconds - 1]], rows["gold"][naming[seconds]], strict=True)
    disagree = np.array([canonical(first) != canonical(second) for first, second in pairs], bool)
    in_order = np.concatenate([lenders[~names_one], lenders[names_one]])
    return in_order[~np.isin(rows["question"][in_order], rows["question"][naming[seconds[disagree]]])]


@dataclass(frozen=True, kw_only=True)
class GoldStage(Stage[Golds]):
    def applies(self, build: Build, domain: str) -> bool:
        select = build.recipe.select_of(domain)
        if not (select and select.verify):
            return False
        chunks = self.plan(build, domain).chunks
        return any(chunk.has_gold or GOLD_AS_ASKED in chunk.fingerprints for chunk in chunks)

    def plan(self, build: Build, domain: str) -> ShareGold:
        return ShareGold([chunk.without_place() for chunk in chunks_in(rewritten_corpora(build, self, domain))])

    def announce(self, build: Build, domain: str, summary: Golds) -> None:
        """Raises for an answer key that serves no answer, while some answers have no gold."""
        corpora = rewritten_corpora(build, self, domain)
        serving, lacking_keys = set(summary.serving), set(summary.lacking)
        lacking = [chunk for chunk in chunks_in(corpora) if chunk.key in lacking_keys]
        if not lacking:
            return
        for file in (file for corpus in corpora for file in corpus.files):
            if GOLD_ONLY in file.dropped and all(chunk.key not in serving for chunk in file.chunks):
                keyed, asked = _nearest_questions(build.store, file.chunks, lacking)
                raise MoleculeError(
                    f"{file.name}: this answer key has the question of none of {domain}'s answers. The nearest are:\n"
                    f"  in the key:    {build.preview(keyed)!r}\n"
                    f"  in an answer:  {build.preview(asked)!r}\n"
                    "  Make them the same, with fields or prepare, or take the key out of molecule.toml."
                )


def _nearest_questions(store: Store, key: list[Chunk], answers: list[Chunk]) -> tuple[str, str]:
    keyed = list(islice(_questions(store, key, have_golds=True), PROMPTS_COMPARED))
    asked = list(islice(_questions(store, answers, have_golds=False), PROMPTS_COMPARED))

    def likeness(pair: tuple[str, str]) -> float:
        return SequenceMatcher(None, pair[0][:COMPARED_CHARACTERS], pair[1][:COMPARED_CHARACTERS]).quick_ratio()

    return max(product(keyed, asked), key=likeness)


def _questions(store: Store, chunks: list[Chunk], *, have_golds: bool) -> Iterator[str]:
    for chunk in chunks:
        for record in load_records(store, chunk.records):
            if isinstance(record, Conversation) and bool(record.gold) == have_golds:
                yield "\n".join(turn.content for turn in record.turns[: record.prompt_length] if turn.role != "system")


def borrowed_gold(build: Build, domain: str) -> dict[str, StoredSlice]:
    """The golds that each chunk takes from the others, by the chunk's key."""
    return build.result(GoldStage, domain).summary.borrowed if has_golds(build, domain) else {}


def has_golds(build: Build, domain: str) -> bool:
    return build.stage(GoldStage).applies(build, domain)


def load_borrowed(store: Store, borrowed: StoredSlice) -> dict[int, str]:
    """The golds that one chunk borrows, by row."""
    return msgspec.msgpack.decode(borrowed.read(store), type=dict[int, str]) if borrowed.size else {}
