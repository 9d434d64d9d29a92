"""The fingerprints of held-out records: gathered from each domain, and then put together for the project."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import Side, Verdict
from molecule_assets.cleaning.holding_out.merged import MergedDomain
from molecule_assets.core.columns import pack_columns, unpack_columns
from molecule_assets.core.ordering import is_first
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

HELD_FILE = "held.msgpack"
OF_RECORDS, OF_FINGERPRINTS = "records.", "fingerprints."
MOST_COPIES_OF_A_LINE = 10


@dataclass(frozen=True)
class Held:
    """Held-out records. They are known by their addresses, so one that is added elsewhere changes nothing here."""

    records: Table  # each one's `side`, its `place` in words and, under near dedup, its `signature`
    fingerprints: Table  # as in merged.py, but `record` is a row of `records`. It has no columns if it has no rows

    @classmethod
    def of(cls, domain: MergedDomain, is_held: np.ndarray, sides: np.ndarray) -> Self:
        numbers = np.flatnonzero(is_held)
        lookup = domain.lookup
        records = {"side": sides[numbers], "place": np.array([*map(lookup.places(numbers), numbers.tolist())], object)}
        if any(domain.merge.signatures):
            records["signature"] = lookup.signatures(numbers)
        found = [take(table, table["is_trained"]) for table in domain.fingerprints(is_held)]
        is_declared = is_held & (sides >= Side.VAL)
        if is_declared.any() and not domain.is_speech:
            found += without_boilerplate(domain.line_fingerprints(is_declared & domain.is_from_a_file_of_lines()))
        fingerprints = joined(found) if found else {}
        if found:
            fingerprints["record"] = np.searchsorted(numbers, fingerprints["record"])
        return cls(records, fingerprints)

    def __len__(self) -> int:
        return len(self.records["side"])

    def write(self, draft: Draft) -> None:
        columns = {OF_RECORDS + name: column for name, column in self.records.items()}
        columns |= {OF_FINGERPRINTS + name: column for name, column in self.fingerprints.items()}
        draft.write(HELD_FILE, pack_columns({**columns, f"{OF_RECORDS}place": self.records["place"].tolist()}))

    @classmethod
    def read(cls, store: Store, file: StoredFile) -> Self:
        tables: dict[str, Table] = {OF_RECORDS: {}, OF_FINGERPRINTS: {}}
        for name, column in unpack_columns(file.read(store)).items():
            table, _, own_name = name.partition(".")
            tables[f"{table}."][own_name] = column if isinstance(column, np.ndarray) else np.array(column, object)
        return cls(tables[OF_RECORDS], tables[OF_FINGERPRINTS])


def without_boilerplate(lines: Iterable[Table]) -> list[Table]:
    """The fingerprints of lines, without those that recur as a footer or a licence does."""
    tables = list(lines)
    if not tables:
        return []
    found = joined(tables)
    _, places, counts = np.unique(found["key"], return_inverse=True, return_counts=True)
    return [take(found, counts[places] <= MOST_COPIES_OF_A_LINE)]


class GatherHeld(Task[int], frozen=True):
    """A domain's held-out records. The summary is how many there are.

    A declared one counts whatever became of it, so that its prompt is held out even if its own answer is wrong.
    """

    step, version, activity = "gather held out", 3, "Gathering held-out records"
    merge: Stored
    is_speech: bool

    def run(self, store: Store, draft: Draft) -> int:
        domain = MergedDomain.load(store, self.merge, is_speech=self.is_speech)
        is_held = (domain.sides >= Side.VAL) | domain.is_in_a_shard((Verdict.VAL,))
        held = Held.of(domain, is_held, np.maximum(domain.sides, np.uint8(Side.VAL_BY_HASH)))
        held.write(draft)
        return len(held)


class CollectHeld(Task[int], frozen=True):
    """Several domains' held-out records as one, with the fingerprints in the order of their keys.

    Of equal fingerprints only one stays: that of the most strictly held record, and then of the first.
    """

    step, version, activity = "collect held out", 1, "Gathering held-out records"
    files: list[StoredFile]  # none of which is empty

    def run(self, store: Store, draft: Draft) -> int:
        parts = [Held.read(store, file) for file in self.files]
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        # After a run of some domains alone, the others may have been merged without near dedup.
        names = [name for name in parts[0].records if all(name in part.records for part in parts)]
        records = joined([{name: part.records[name] for name in names} for part in parts])
        renumbered = [
            part.fingerprints | {"record": part.fingerprints["record"] + start}
            for part, start in zip(parts, starts, strict=False)
        ]
        found = joined(renumbered)
        compared = [column for name, column in found.items() if name not in ("record", "key")] + [found["key"]]
        order = np.lexsort((found["record"], ~records["side"][found["record"]], *compared))
        distinct = order[is_first(*(column[order] for column in compared))]
        Held(records, take(found, distinct)).write(draft)
        return len(records["side"])
