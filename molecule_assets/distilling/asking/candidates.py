"""What a teacher may be asked about in a domain: only what its merge and the project's hold-outs let through."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import Grade
from molecule_assets.cleaning.deciding.verdicts import CAUSE, CAUSES_FILE, Cause
from molecule_assets.cleaning.holding_out.changes import Change, read_changes
from molecule_assets.core.columns import Value
from molecule_assets.core.records import Record
from molecule_assets.distilling.asking.requests import TeacherModel
from molecule_assets.distilling.gold import load_borrowed
from molecule_assets.distilling.merge.judge import WHY_UNJUDGED
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.engine.inputs import Stored, StoredFile, StoredSlice
from molecule_assets.reading.chunks import Flag, RecordType, load_lookups, load_records, rows_to_ask
from molecule_assets.reading.fingerprints import AS_ASKED, ASKED, BARE_PROMPT, MADE_FROM, load_fingerprints
from molecule_assets.store.objects import Store


class Candidate(NamedTuple):
    record: Record
    id: int  # for a prompt, the table's `prompt`
    hashes: list[int]  # its AS_ASKED
    made_from: int
    lookups: Mapping[str, Value]


class Candidates:
    """A domain's records, with only their tables in memory. The methods that choose give records' numbers, in order."""

    def __init__(
        self, store: Store, chunks: Sequence[AnnotatedChunk], merge: Stored, changes: list[StoredFile]
    ) -> None:
        self._store = store
        self._chunks = chunks
        self._starts = list(accumulate((annotated.chunk.rows for annotated in chunks), initial=0))
        self._teachers: dict[str | None, int] = {None: 0}
        self._records = joined([self._table_of(annotated) for annotated in chunks])
        causes = np.frombuffer(store.read(merge.key, CAUSES_FILE), CAUSE)
        self._records |= {"cause": causes["cause"].copy(), "grade": causes["grade"]}
        changed = read_changes(store, changes)
        self._records["cause"][changed["record"][changed["change"] != Change.JOINS_VAL]] = Cause.HELD_OUT

    def prompts(self, golds: Mapping[str, StoredSlice] | None) -> tuple[np.ndarray, int]:
        """One row for each prompt to ask, and how many prompts are left out.

        `golds` are those that each chunk borrows, if a prompt needs one.
        """
        records = self._records
        is_wanted = records["is_to_ask"] & (records["cause"] == Cause.AS_READ)
        if golds is not None:
            has_gold = records["flags"] & Flag.HAS_GOLD != 0
            for annotated, start in zip(self._chunks, self._starts, strict=False):
                borrowed = load_borrowed(self._store, golds.get(annotated.chunk.key, StoredSlice()))
                has_gold[start + np.array(list(borrowed), int)] = True
            is_wanted &= has_gold
        rows = np.flatnonzero(is_wanted)
        rows = rows[np.argsort(records["id"][rows], kind="stable")]  # so that the order of files chooses nothing
        rows = np.sort(rows[np.unique(records["prompt"][rows], return_index=True)[1]])
        return rows, len(np.unique(records["prompt"][records["is_to_ask"]])) - len(rows)

    def documents(self) -> np.ndarray:
        records = self._records
        is_a_raw_document = (records["type"] == RecordType.DOCUMENT) & records["is_raw"] & (records[ASKED] == 0)
        return np.flatnonzero(is_a_raw_document & (records["cause"] == Cause.NONE))

    def unjudged(self, judge: str) -> tuple[np.ndarray, int]:
        """The records that lack this judge's score and would otherwise be kept, and how many records have one."""
        lacks_one: list[bool] = []
        scored = 0
        for annotated in self._chunks:
            holder = annotated.holder_of(WHY_UNJUDGED + judge)
            assert holder
            columns = holder.load(self._store).columns
            lacks_one += map(bool, columns[WHY_UNJUDGED + judge])
            scored += sum(score is not None for score in columns[judge])
        return np.flatnonzero(np.array(lacks_one, bool) & (self._records["cause"] == Cause.UNJUDGED)), scored

    def right_answers(self, *, by_majority: bool) -> Counter[int]:
        """For each prompt. One that cannot be checked counts, since asking again would not help, unless by a vote."""
        grades = [Grade.RIGHT] if by_majority else [Grade.RIGHT, Grade.UNCHECKED]
        return self._by_prompt(self._is_answer() & np.isin(self._records["grade"], grades))

    def answers_in_files(self, teacher: TeacherModel) -> Counter[int]:
        """For each prompt, the answers outside the journal that name this teacher, its model, or none."""
        names = [self._teachers.get(name, 0) for name in (None, teacher.name, teacher.model)]
        is_its_own = np.isin(self._records["teacher"], names) & (self._records[ASKED] == 0)
        return self._by_prompt(self._is_answer() & is_its_own)

    def load(self, numbers: np.ndarray) -> Iterator[Candidate]:
        bounds = np.searchsorted(numbers, self._starts)
        for place in np.flatnonzero(np.diff(bounds)).tolist():
            chunk = self._chunks[place].chunk
            records, lookups = load_records(self._store, chunk.records), load_lookups(self._store, chunk)
            in_chunk = numbers[bounds[place] : bounds[place + 1]]
            table = take(self._records, in_chunk)
            ids = np.where(table["is_to_ask"], table["prompt"], table["id"]).tolist()
            hashes = np.stack([table[name] for name in AS_ASKED], axis=1).tolist()
            rows = (in_chunk - self._starts[place]).tolist()
            for row, record_id, its_hashes, made_from in zip(rows, ids, hashes, table[MADE_FROM].tolist(), strict=True):
                yield Candidate(records[row], record_id, its_hashes, made_from, lookups.of(row))

    def _is_answer(self) -> np.ndarray:
        records = self._records
        return np.asarray((records["type"] == RecordType.CONVERSATION) & (records["flags"] & Flag.TEST_SPLIT == 0))

    def _by_prompt(self, rows: np.ndarray) -> Counter[int]:
        prompts, counts = np.unique(self._records["prompt"][rows], return_counts=True)
        return Counter(dict(zip(prompts.tolist(), counts.tolist(), strict=True)))

    def _table_of(self, annotated: AnnotatedChunk) -> Table:
        chunk, table = annotated.chunk, annotated.table(self._store)
        fingerprints = load_fingerprints(self._store, chunk, table)
        names = [annotated.teacher or name for name in (*[None] * len(chunk.files), *chunk.teachers)]
        numbers = np.array([self._teachers.setdefault(name, len(self._teachers)) for name in names], np.uint32)
        is_to_ask = np.zeros(chunk.rows, bool)
        is_to_ask[rows_to_ask(chunk, table)] = True
        return {
            **{name: table[name].copy() for name in ("type", "flags", "split", "opening", "prompt")},
            **{name: fingerprints[name] for name in (ASKED, MADE_FROM, BARE_PROMPT)},
            "id": table["hash"][:, 0].copy(),
            "teacher": numbers[table["teacher"]],
            "is_raw": np.full(chunk.rows, not annotated.is_teacher_data),
            "is_to_ask": is_to_ask,
        }
