"""A domain's records as the project's store has them. The report quotes a dropped record only from here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.cleaning.annotate import Annotated
from molecule_assets.cleaning.apply_rules import columns_as_read
from molecule_assets.cleaning.deciding.columns import NO_RATE
from molecule_assets.cleaning.deciding.verdicts import CAUSE, CAUSES_FILE, VERDICTS_FILE, Merge, Verdict
from molecule_assets.core.columns import Value
from molecule_assets.core.records import Record, decompress_records
from molecule_assets.distilling.merge.judge import EXPECTED, RESULT
from molecule_assets.distilling.pass_rates import RATE, RATES_FILE
from molecule_assets.engine.stages.build import ref_name
from molecule_assets.engine.stages.results import results_of_release
from molecule_assets.reading.chunks import Chunk, load_table
from molecule_assets.release.ledger import DroppedRecord
from molecule_assets.release.manifest import PREFERENCE
from molecule_assets.release.reader import Release, ReleasedChunk
from molecule_assets.release.thresholds import NearThreshold
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import current_release, store_holding

MERGE, FINAL_MERGE = "teacher_merge", "final_text"  # the stages' names


class Address(NamedTuple):
    file: str
    line: int
    sample: int

    @classmethod
    def of(cls, record: DroppedRecord | NearThreshold) -> "Address":
        return cls(record.file, record.line, record.sample)


class Row(NamedTuple):
    chunk: int
    row: int


@dataclass(frozen=True)
class StoredRecord:
    address: Address
    record: Record
    teacher: str
    prompt: int  # a hash
    is_filtered: bool  # or a dropped answer to the prompt of a blocked pair
    result: str | None  # these two where answers are checked
    gold: str | None
    samples: int  # how many answers its prompt has
    passed: int  # and how many of them are right, or NO_RATE
    score: Value  # in the first column of `select.by`


class StoredDomain:
    def __init__(self, release: Release, domain: str, store: Store, merge: str, final: str) -> None:
        self._release = release
        self._store = store
        self._key = merge
        self.merge = store.summary(merge, Merge)
        self._starts = list(accumulate((chunk.rows for chunk in self.merge.chunks), initial=0))
        self._released = release.chunks(domain)  # one for each file of each chunk, by its public name
        self._first_released = list(accumulate((len(chunk.files) for chunk in self.merge.chunks), initial=0))
        self._verdicts = self._mapped(final, VERDICTS_FILE, np.dtype("u1"))
        self._causes = self._mapped(merge, CAUSES_FILE, CAUSE)
        self._rates = self._mapped(merge, RATES_FILE, RATE) if RATES_FILE in store.files(merge) else None
        self._chunk = lru_cache(maxsize=2)(self._load_chunk)
        self._blocked_prompts = np.empty(0, np.uint64)
        if "blocked" in release.domain(domain).ledger(PREFERENCE).dropped:
            pairs = [drop for drop in release.dropped(domain, PREFERENCE) if drop.reason == "blocked"]
            chosen = self.find({Address.of(drop) for drop in pairs})
            self._blocked_prompts = np.array([record.prompt for record in chosen.values()], np.uint64)

    @property
    def is_checked(self) -> bool:
        return self._rates is not None and any(self.merge.checked)

    def tables(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """For each chunk of a domain that `is_checked`: its table, and each row's CAUSE, RATE and `is_filtered`."""
        assert self._rates is not None
        for number, chunk in enumerate(self.merge.chunks):
            span = slice(self._starts[number], self._starts[number + 1])
            table = load_table(self._store, chunk)
            yield table, self._causes[span], self._rates[span], self._is_filtered(self._verdicts[span], table["prompt"])

    def find(self, addresses: Collection[Address]) -> dict[Address, StoredRecord]:
        """Those of these records that the domain has, in one pass over its tables."""
        files = {address.file for address in addresses}
        found = {}
        for number, chunk in enumerate(self.merge.chunks):
            named = self._released[self._first_released[number] : self._first_released[number + 1]]
            if files.isdisjoint(released.file for released in named):
                continue
            table = load_table(self._store, chunk)
            is_wanted = np.isin(table["line"], np.array([address.line for address in addresses], np.uint64))
            file_numbers = chunk.file_numbers()
            for row in np.flatnonzero(is_wanted).tolist():
                address = Address(named[file_numbers[row]].file, int(table["line"][row]), int(table["sample"][row]))
                if address in addresses and address not in found:
                    found[address] = self.get(Row(number, row))
        return found

    def get(self, place: Row) -> StoredRecord:
        chunk, row = self.merge.chunks[place.chunk], place.row
        table, records, checked = self._chunk(place.chunk)
        released = self._released[self._first_released[place.chunk] + int(chunk.file_numbers()[row])]
        number = self._starts[place.chunk] + row
        samples, passed, hides_gold = (0, NO_RATE, False) if self._rates is None else self._rates[number].tolist()
        own_teacher = chunk.teachers[table["teacher"][row] - 1] if table["teacher"][row] else released.file
        return StoredRecord(
            Address(released.file, int(table["line"][row]), int(table["sample"][row])),
            msgspec.msgpack.decode(records[row], type=Record),
            teacher=self.merge.source_names[place.chunk] or own_teacher,
            prompt=int(table["prompt"][row]),
            is_filtered=bool(self._is_filtered(self._verdicts[number], table["prompt"][row])),
            result=checked[0][row],
            gold=None if hides_gold else checked[1][row],
            samples=samples,
            passed=passed,
            score=self._score(chunk, released, row),
        )

    def _score(self, chunk: Chunk, released: ReleasedChunk, row: int) -> Value:
        name = self.merge.ranked_by
        if name is None:
            return None
        own = columns_as_read(self._store, chunk).get(name)
        return self._release.columns(released).of(row).get(name) if own is None else own[row]

    def _is_filtered(self, verdicts: np.ndarray, prompts: np.ndarray) -> np.ndarray:
        may_be_in_a_blocked_pair = (verdicts == Verdict.DROPPED) & np.isin(prompts, self._blocked_prompts)
        return np.asarray((verdicts == Verdict.FILTERED) | may_be_in_a_blocked_pair)

    def _load_chunk(self, number: int) -> tuple[np.ndarray, list[msgspec.Raw], list[list[str | None]]]:
        """Its table, its records undecoded, and its answers' results and golds."""
        chunk, holder = self.merge.chunks[number], self.merge.checked[number]
        columns = self._store.summary(holder.key, Annotated).load(self._store).columns if holder else {}
        checked = [columns.get(name, [None] * chunk.rows) for name in (RESULT, EXPECTED)]
        records = msgspec.msgpack.decode(decompress_records(chunk.records.read(self._store)), type=list[msgspec.Raw])
        return load_table(self._store, chunk), records, checked  # type: ignore[return-value]

    def _mapped(self, key: str, name: str, dtype: np.dtype) -> np.ndarray:
        path = self._store.checked_path(key, name)
        return np.memmap(path, dtype, "r") if path.stat().st_size else np.empty(0, dtype)


def stored_domains(release: Release) -> dict[str, StoredDomain]:
    """Empty for a copy. So it is for an older release, some of whose records may have been blocked since."""
    store = store_holding(release.path)
    if store is None or current_release(store) != release.id:
        return {}
    keys = results_of_release(store, release.id)
    return {
        domain: StoredDomain(release, domain, store, keys[ref_name(MERGE, domain)], keys[ref_name(FINAL_MERGE, domain)])
        for domain in release.domains
        if all(store.has(keys.get(ref_name(stage, domain), "none")) for stage in (MERGE, FINAL_MERGE))
    }
