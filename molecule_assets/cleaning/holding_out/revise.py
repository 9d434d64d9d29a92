"""A domain's merge, with the changes that the project's held-out records and its other domains call for."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.verdicts import (
    HELD_OUT,
    KEPT,
    PAIR,
    PAIRS_FILE,
    STANDINGS_FILE,
    VERDICTS_FILE,
    Merge,
    Verdict,
    load_standings,
    load_verdicts,
    pack_standings,
)
from molecule_assets.cleaning.holding_out.changes import Revision, read_changes
from molecule_assets.core.ordering import is_among
from molecule_assets.engine.exchange import Table, take
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.release.ledger import LEDGER_FILE, UNANSWERED_FILE, DroppedRecord, encode_drops
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

LINES_AT_ONCE = 4096
COPIES = ("duplicate", "near_duplicate")  # a copy of a declared record is listed as held out


class ReviseMerge(Task[Merge], frozen=True):
    step, version, activity = "revise merge", 3, "Holding out"
    merge: Stored
    changes: list[StoredFile]

    def run(self, store: Store, draft: Draft) -> Merge:
        merge = store.summary(self.merge.key, Merge)
        before = load_verdicts(store, self.merge)
        changes = read_changes(store, self.changes)
        records, change = changes["record"], changes["change"]
        was_kept = np.isin(before, np.array(KEPT, np.uint8))
        verdicts = before.copy()
        verdicts[records[was_kept[records]]] = Verdict.DROPPED
        verdicts[records[was_kept[records] & (change == Revision.JOINS_VAL)]] = Verdict.VAL
        verdicts[records[change == Revision.MATCHES_TEST]] = Verdict.FILTERED
        draft.write(VERDICTS_FILE, verdicts)

        lookup = Lookup(store, merge.chunks, merge.signatures)
        drops = take(changes, change != Revision.JOINS_VAL)
        addresses = lookup.addresses(drops["record"])
        reasons = Counter(merge.dropped)
        with draft.open(LEDGER_FILE) as ledger:
            for lines in self._ledger(store, drops, addresses, was_kept, reasons):
                ledger.write(lines)
        counts = np.bincount(verdicts, minlength=len(Verdict)).tolist()
        no_longer_trained = records[before[records] == Verdict.TRAIN]
        return replace(
            merge,
            kept=counts[Verdict.TRAIN] + counts[Verdict.VAL],
            val_records=counts[Verdict.VAL],
            filtered=counts[Verdict.FILTERED],
            dropped=dict(sorted((+reasons).items())),
            train_bytes=merge.train_bytes - int(lookup.rows(no_longer_trained)["bytes"].sum()),
            pairs=merge.pairs and self._write_pairs(store, draft, changes),
            standings=merge.standings and self._write_standings(store, draft, merge, changes),
            unanswered=None if merge.unanswered is None else self._write_unanswered(store, draft, addresses),
        )

    def _ledger(
        self,
        store: Store,
        drops: Table,
        addresses: list[tuple[str, int, int]],
        was_kept: np.ndarray,
        reasons: Counter[str],
    ) -> Iterator[bytes]:
        """The ledger, with the new drops at their places. It has a line for each record that was not kept, in order."""
        lines = self._lines_of(store, LEDGER_FILE)
        lines_before = np.searchsorted(np.flatnonzero(~was_kept), drops["record"]).tolist()
        passed = 0
        columns = (drops[name].tolist() for name in ("record", "change", "detail"))
        for (file, line, sample), place, record, change, detail in zip(addresses, lines_before, *columns, strict=True):
            yield from _in_batches(islice(lines, place - passed))
            passed = place
            drop = DroppedRecord(file, line, "duplicate" if change == Revision.COPY else HELD_OUT, detail, sample)
            if not was_kept[record]:
                passed += 1
                earlier = msgspec.json.decode(next(lines), type=DroppedRecord)
                reasons[earlier.reason] -= 1
                is_a_copy = change == Revision.MATCHES_VAL and earlier.reason in (*COPIES, "unanswered")
                if not (is_a_copy or change == Revision.MATCHES_TEST):  # whose earlier detail may quote it
                    drop = earlier
            reasons[drop.reason] += 1
            yield encode_drops([drop])
        yield from _in_batches(lines)

    def _write_pairs(self, store: Store, draft: Draft, changes: Table) -> int:
        """A pair follows its chosen answer into validation. It is not trained on if either side is held out."""
        pairs = np.frombuffer(store.read(self.merge.key, PAIRS_FILE), PAIR).copy()

        def has_a_side_among(wanted: np.ndarray) -> np.ndarray:
            records = changes["record"][wanted]
            return np.asarray(is_among(pairs["chosen"], records) | is_among(pairs["rejected"], records))

        change = changes["change"]
        pairs["verdict"][is_among(pairs["chosen"], changes["record"][change == Revision.JOINS_VAL])] = Verdict.VAL
        would_leak = (pairs["verdict"] == Verdict.TRAIN) & has_a_side_among(change != Revision.COPY)
        pairs = pairs[~(would_leak | has_a_side_among(change == Revision.MATCHES_TEST))]
        draft.write(PAIRS_FILE, pairs)
        return len(pairs)

    def _write_standings(self, store: Store, draft: Draft, merge: Merge, changes: Table) -> int:
        """An answer that is held out stands in for none, unless it joins validation with its prompt's best."""
        standings = load_standings(store, self.merge, merge)
        joining = changes["record"][changes["change"] == Revision.JOINS_VAL]
        follows = is_among(standings["record"], joining) & is_among(standings["best"], joining)
        standings = standings[follows | ~is_among(standings["record"], changes["record"])]
        draft.write(STANDINGS_FILE, pack_standings(standings))
        return len(standings)

    def _write_unanswered(self, store: Store, draft: Draft, dropped: list[tuple[str, int, int]]) -> int:
        """Leave out the prompts that are held out, since any answer to them would be dropped."""
        places = {(file, line) for file, line, _ in dropped}
        count = 0
        with draft.open(UNANSWERED_FILE) as file:
            for line in self._lines_of(store, UNANSWERED_FILE):
                request = msgspec.json.decode(line)
                if (request["file"], request["line"]) not in places:
                    file.write(line)
                    count += 1
        return count

    def _lines_of(self, store: Store, name: str) -> Iterator[bytes]:
        with store.checked_path(self.merge.key, name).open("rb") as file:
            yield from file


def _in_batches(lines: Iterator[bytes]) -> Iterator[bytes]:
    while batch := b"".join(islice(lines, LINES_AT_ONCE)):
        yield batch
