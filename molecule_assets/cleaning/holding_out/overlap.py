"""The texts that several domains keep: how many each two share and, under `across_domains`, which copies go."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.verdicts import IDS_FILE, KEPT, Merge, Side
from molecule_assets.cleaning.holding_out.changes import Revision, read_changes, write_changes
from molecule_assets.cleaning.holding_out.merged import load_verdicts_and_sides
from molecule_assets.core.ordering import first_of_equals, is_among, is_first
from molecule_assets.engine.exchange import Table, joined, parts_by_hash, take
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

IDS_IN_A_PART = 1 << 23


class ComparedDomain(msgspec.Struct, frozen=True):
    name: str
    merge: Stored
    changes: list[StoredFile]  # for held-out records, whose copies count for nothing here


class Overlap(msgspec.Struct, frozen=True):
    shared: dict[str, dict[str, int]]  # for each domain, how many of its texts each other domain has too
    with_copies: list[str]  # the domains that have a file of changes


class CompareDomains(Task[Overlap], frozen=True):
    step, version, activity = "compare domains", 1, "Comparing the domains"
    domains: list[ComparedDomain]
    drops_copies: bool

    def run(self, store: Store, draft: Draft) -> Overlap:
        kept = sum(store.summary(domain.merge.key, Merge).kept for domain in self.domains)
        parts = max(1, math.ceil(kept / IDS_IN_A_PART))
        repeated = np.concatenate([self._repeated_ids(store, part, parts) for part in range(parts)])
        texts = joined(list(self._records_with(store, repeated)))
        texts = take(texts, np.lexsort((texts["domain"], texts["id"])))
        with_copies = []
        if self.drops_copies:
            firsts = first_of_equals(is_first(texts["id"]))
            is_a_copy = (firsts != np.arange(len(firsts))) & ~texts["is_declared_val"]
            with_copies = self._write_copies(store, draft, take(texts, is_a_copy), take(texts, firsts[is_a_copy]))
            texts = take(texts, ~is_a_copy)
        return Overlap(self._count(texts), with_copies)

    def _repeated_ids(self, store: Store, part: int, parts: int) -> np.ndarray:
        """The ids that several domains keep, in order, within one share of their range."""
        in_part = []
        for domain in self.domains:
            ids = _kept_ids(store, domain)
            in_part.append(ids if parts == 1 else ids[parts_by_hash(ids, parts) == part])
        ordered = np.concatenate(in_part)
        ordered.sort()
        return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])

    def _records_with(self, store: Store, wanted: np.ndarray) -> Iterator[Table]:
        for number, domain in enumerate(self.domains):
            ids = _kept_ids(store, domain)
            has_one = is_among(ids, wanted)
            verdicts, sides = load_verdicts_and_sides(store, domain.merge)
            records = np.flatnonzero(np.isin(verdicts, np.array(KEPT, np.uint8)))[has_one]
            changes = read_changes(store, domain.changes)
            stays = ~is_among(records, changes["record"][changes["change"] != Revision.JOINS_VAL])
            found = {"id": ids[has_one], "record": records, "is_declared_val": sides[records] == Side.VAL}
            yield take(found | {"domain": np.full(len(records), number)}, stays)

    def _write_copies(self, store: Store, draft: Draft, copies: Table, originals: Table) -> list[str]:
        details = np.empty(len(copies["id"]), object)
        for number in np.unique(originals["domain"]).tolist():
            domain, rows = self.domains[number], originals["domain"] == number
            merge = store.summary(domain.merge.key, Merge)
            records = originals["record"][rows]
            place_of = Lookup(store, merge.chunks, merge.signatures).places(records)
            details[rows] = [f"the domain {domain.name} has it, at {place_of(record)}" for record in records.tolist()]
        changes = {
            "record": copies["record"],
            "change": np.full(len(details), Revision.COPY, np.uint8),
            "detail": details,
        }
        numbers = np.unique(copies["domain"]).tolist()
        for number in numbers:
            write_changes(draft, self.domains[number].name, take(changes, copies["domain"] == number))
        return [self.domains[number].name for number in numbers]

    def _count(self, texts: Table) -> dict[str, dict[str, int]]:
        """`texts` are in the order of their ids, so the domains that share one stand within a few rows."""
        ids, domains, count = texts["id"], texts["domain"], len(self.domains)
        pairs = Counter[int]()
        for gap in range(1, count):
            rows = np.flatnonzero(ids[gap:] == ids[:-gap])
            if not len(rows):
                break
            codes, counts = np.unique(domains[rows] * count + domains[rows + gap], return_counts=True)
            pairs.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
        shared: dict[str, dict[str, int]] = {}
        for code, texts_shared in sorted(pairs.items()):
            first, second = (self.domains[number].name for number in divmod(code, count))
            shared.setdefault(first, {})[second] = texts_shared
            shared.setdefault(second, {})[first] = texts_shared
        return shared


def _kept_ids(store: Store, domain: ComparedDomain) -> np.ndarray:
    return np.frombuffer(store.read(domain.merge.key, IDS_FILE), "<u8")
