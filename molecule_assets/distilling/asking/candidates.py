"""What a teacher may be asked about in a domain: only what its merge and the project's hold-outs let through."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import Grade
from molecule_assets.cleaning.deciding.verdicts import CAUSE, CAUSES_FILE, Cause
from molecule_assets.cleaning.holding_out.changes import Revision, read_changes
from molecule_assets.core.columns import Value
from molecule_assets.core.records import Record
from molecule_assets.distilling.asking.judges import WAITS
from molecule_assets.distilling.asking.requests import TeacherModel
from molecule_assets.distilling.gold import load_borrowed
from molecule_assets.distilling.merge.judge import WHY_UNJUDGED
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.engine.inputs import Stored, StoredFile, StoredSlice
from molecule_assets.reading.chunks import Chunk, Flag, RecordType, load_lookups, load_records, rows_to_ask
from molecule_assets.reading.fingerprints import AS_ASKED, ASKED, BARE_PROMPT, MADE_FROM, load_fingerprints
from molecule_assets.store.objects import Store


class Candidate(NamedTuple):
    record: Record
    id: int  # for a prompt, the table's `prompt`
    record_id: int
    hashes: list[int]  # its AS_ASKED
    made_from: int
    is_val: bool
    borrowed_gold: str | None
    lookups: Mapping[str, Value]


class Candidates:
    """A domain's records, with only their tables in memory. The methods that choose give records' numbers, in order."""

    def __init__(
        self,
        store: Store,
        chunks: Sequence[AnnotatedChunk],
        merge: Stored,
        changes: list[StoredFile],
        borrowed: Mapping[str, StoredSlice],
    ) -> None:
        self._borrowed = borrowed
        self._store = store
        self._chunks = chunks
        self._starts = list(accumulate((annotated.chunk.rows for annotated in chunks), initial=0))
        self._teachers: dict[str | None, int] = {None: 0}
        self._records = joined([self._table_of(annotated) for annotated in chunks])
        causes = np.frombuffer(store.read(merge.key, CAUSES_FILE), CAUSE)
        self._records |= {"cause": causes["cause"].copy(), "grade": causes["grade"]}
        changed = read_changes(store, changes)
        self._records["cause"][changed["record"][changed["change"] != Revision.JOINS_VAL]] = Cause.HELD_OUT

    def prompts(self, *, needs_golds: bool) -> tuple[np.ndarray, int]:
        """One row for each prompt to ask, and how many prompts are left out."""
        records = self._records
        is_wanted = self._is_a_prompt_to_ask()
        if needs_golds:
            has_gold = records["flags"] & Flag.HAS_GOLD != 0
            for annotated, start in zip(self._chunks, self._starts, strict=False):
                has_gold[start + np.array(list(self._golds_of(annotated.chunk)), int)] = True
            is_wanted &= has_gold
        rows = np.flatnonzero(is_wanted)
        # Of copies, one in a validation file wins, and then one that no teacher made. The order of files is no matter.
        rows = rows[np.lexsort((records["id"][rows], records[MADE_FROM][rows], ~records["is_val"][rows]))]
        rows = np.sort(rows[np.unique(records["prompt"][rows], return_index=True)[1]])
        return rows, len(np.unique(records["prompt"][records["is_to_ask"]])) - len(rows)

    def documents(self) -> np.ndarray:
        return np.flatnonzero(self._is_a_raw_document() & (self._records["cause"] == Cause.NONE))

    def documents_to_come(self, judges: Iterable[str]) -> np.ndarray:
        """Those that may be kept once their judges have been asked."""
        is_waiting = self._is_a_raw_document() & (self._records["cause"] == Cause.UNJUDGED)
        for judge in judges:
            is_waiting &= np.array(
                [why is None or WAITS in str(why) for why in self._column(WHY_UNJUDGED + judge)], bool
            )
        return np.flatnonzero(is_waiting)

    def origins(self) -> set[int]:
        """The ids of the documents from which some prompt to ask was made."""
        return set(np.unique(self._records[MADE_FROM][self._is_a_prompt_to_ask()]).tolist())

    def unjudged(self, judge: str) -> tuple[np.ndarray, int]:
        """The records that lack this judge's score and would otherwise be kept, and how many records have one."""
        lacks_one = np.array(list(map(bool, self._column(WHY_UNJUDGED + judge))), bool)
        scored = sum(score is not None for score in self._column(judge))
        return np.flatnonzero(lacks_one & (self._records["cause"] == Cause.UNJUDGED)), scored

    def right_answers(self, *, by_majority: bool) -> Counter[int]:
        """For each prompt. One that cannot be checked counts, since asking again would not help, unless by a vote."""
        grades = [Grade.RIGHT] if by_majority else [Grade.RIGHT, Grade.UNCHECKED]
        has_its_origin = np.isin(self._records[MADE_FROM], np.array([0, *self.origins()], np.uint64))
        return self._by_prompt(self._is_answer() & has_its_origin & np.isin(self._records["grade"], grades))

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
            golds = self._golds_of(chunk)
            record_ids, made_from, is_val = (table[name].tolist() for name in ("id", MADE_FROM, "is_val"))
            for at, row in enumerate(rows):
                yield Candidate(
                    record=records[row],
                    id=ids[at],
                    record_id=record_ids[at],
                    hashes=hashes[at],
                    made_from=made_from[at],
                    is_val=is_val[at],
                    borrowed_gold=golds.get(row),
                    lookups=lookups.of(row),
                )

    def _golds_of(self, chunk: Chunk) -> dict[int, str]:
        return load_borrowed(self._store, self._borrowed.get(chunk.key, StoredSlice()))

    def _column(self, name: str) -> Iterator[Value]:
        for annotated in self._chunks:
            holder = annotated.holder_of(name)
            assert holder
            yield from holder.load(self._store).columns[name]

    def _is_a_prompt_to_ask(self) -> np.ndarray:
        """Those that no filter, limit or hold-out has dropped."""
        return np.asarray(self._records["is_to_ask"] & (self._records["cause"] == Cause.AS_READ))

    def _is_a_raw_document(self) -> np.ndarray:
        records = self._records
        return np.asarray((records["type"] == RecordType.DOCUMENT) & records["is_raw"] & (records[ASKED] == 0))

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
            "is_val": np.full(chunk.rows, annotated.use == "val"),
            "is_to_ask": is_to_ask,
        }
