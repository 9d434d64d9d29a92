"""Find the records of a domain that match held-out ones, and say what becomes of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import KEPT, Side
from molecule_assets.cleaning.holding_out.changes import NO_CHANGES, Revision, read_changes, write_changes
from molecule_assets.cleaning.holding_out.held import Held, without_boilerplate
from molecule_assets.cleaning.holding_out.merged import ANY_CHANNEL, MergedDomain
from molecule_assets.cleaning.matching.minhash import band_keys, similarity
from molecule_assets.core.ordering import all_matches, is_among, is_first
from molecule_assets.core.records import SHARED_SOUND
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

CHANGES_FILE = "changes.msgpack"
BLOCK_ROWS = 1 << 14
# A match: the domain's `record`, the `held` one, whether that is by each one's `is_own` fingerprint, by a line of
# the held one, or by signature.
NO_MATCHES: Table = {
    "record": np.empty(0, np.int64),
    "held": np.empty(0, np.int64),
    **{name: np.empty(0, bool) for name in ("is_own", "held_is_own", "is_near", "is_line")},
}


class Matched(NamedTuple):
    changes: int
    joined: int


class MatchHeld(Task[Matched], frozen=True):
    """Write a domain's changes and, since they are now held out too, the records that join validation."""

    step, version, activity = "match held out", 4, "Looking for held-out records"
    merge: Stored
    is_speech: bool
    held: StoredFile
    near_threshold: float | None
    earlier: list[StoredFile]  # changes, whose records are settled
    may_join: bool

    def run(self, store: Store, draft: Draft) -> Matched:
        domain = MergedDomain.load(store, self.merge, is_speech=self.is_speech)
        held = Held.read(store, self.held)
        is_unsettled = domain.sides < Side.VAL
        is_unsettled[read_changes(store, self.earlier)["record"]] = False
        is_open = is_unsettled.copy()
        if held.records["side"].max() == Side.VAL_BY_HASH:
            is_open &= (domain.sides != Side.VAL_BY_HASH) & domain.is_in_a_shard()
        found = [_by_fingerprint(table, held.fingerprints) for table in domain.fingerprints(is_open)]
        if "is_line" in held.fingerprints and held.fingerprints["is_line"].any():
            lines = take(held.fingerprints, held.fingerprints["is_line"])
            shared = (take(table, is_among(table["key"], lines["key"])) for table in domain.line_fingerprints(is_open))
            found += [_by_fingerprint(table, lines) for table in without_boilerplate(shared)]
        if self.near_threshold is not None and "signature" in held.records:
            found += _by_signature(domain, np.flatnonzero(is_open), held, self.near_threshold)
        made, documents = domain.made_records(is_unsettled)
        changes = self._changes(domain, held, joined([NO_MATCHES, *found]), made)
        changes = joined([changes, _of_made_records(domain, changes, made, documents)])
        changes = take(changes, np.lexsort((~changes["change"], changes["record"])))
        changes = take(changes, is_first(changes["record"]))
        write_changes(draft, CHANGES_FILE, changes)
        has_joined = np.zeros(len(is_open), bool)
        has_joined[changes["record"][changes["change"] == Revision.JOINS_VAL]] = True
        Held.of(domain, has_joined, np.full(len(is_open), Side.VAL_BY_HASH, np.uint8)).write(draft)
        return Matched(len(changes["record"]), int(has_joined.sum()))

    def _changes(self, domain: MergedDomain, held: Held, matches: Table, made: np.ndarray) -> Table:
        side, held_side = domain.sides[matches["record"]], held.records["side"][matches["held"]]
        can_join = (side == Side.TRAIN_BY_HASH) & matches["is_own"] & matches["held_is_own"] & ~matches["is_near"]
        can_join &= ~np.isin(matches["record"], made)  # which joins only with its document
        change = np.select(
            [held_side == Side.TEST, held_side == Side.VAL, can_join & self.may_join],
            [Revision.MATCHES_TEST, Revision.MATCHES_VAL, Revision.JOINS_VAL],
            Revision.KEPT_FROM_VAL,
        )
        # Any match counts against a record that would be trained on. A declared one also counts against a record that
        # is dropped already, whose text may have to go, and against the own text or audio of one that is in validation.
        is_in_val = side == Side.VAL_BY_HASH
        is_trained = ~is_in_val & domain.is_in_a_shard()[matches["record"]]
        is_declared = held_side >= Side.VAL
        rows = np.flatnonzero(is_trained | (is_declared & (~is_in_val | matches["is_own"])))
        order = (matches["held"], matches["is_line"], matches["is_near"], -change, matches["record"])
        rows = rows[np.lexsort([column[rows] for column in order])]
        rows = rows[is_first(matches["record"][rows])]
        details = [_detail(Revision(change[row]), held, take(matches, row)) for row in rows]
        return {
            "record": matches["record"][rows],
            "change": change[rows].astype(np.uint8),
            "detail": np.array(details, object),
        }


def _of_made_records(domain: MergedDomain, changes: Table, records: np.ndarray, documents: np.ndarray) -> Table:
    """What becomes of a kept document becomes of all that a teacher made from it. `documents` has each one's id."""
    kept = take(changes, np.isin(domain.verdicts[changes["record"]], KEPT))
    if not len(kept["record"]):
        return NO_CHANGES
    ids = domain.lookup.rows(kept["record"])["hash"][:, 0]
    order = np.argsort(ids)
    in_made, in_kept = all_matches(documents, ids[order])
    found = take(kept, order[in_kept])
    details = [f"the document that it was made from {detail}" for detail in found["detail"]]
    return {"record": records[in_made], "change": found["change"], "detail": np.array(details, object)}


def _detail(change: Revision, held: Held, match: Table) -> str:
    if change == Revision.JOINS_VAL:
        return ""
    if not match["is_own"]:
        how = "its rejected answer, target or reference voice matches"
    elif match["is_line"]:
        how = "has a line of"
    else:
        how = "resembles" if match["is_near"] else "matches"
    split = "test" if change == Revision.MATCHES_TEST else "validation"
    return f"{how} the {split} record {held.records['place'][match['held']]}"


def _by_fingerprint(ours: Table, held: Table) -> Table:
    if not held:
        return NO_MATCHES
    ours = take(ours, is_among(ours["key"], held["key"]))
    in_ours, in_held = all_matches(ours["key"], held["key"])
    ours, held = take(ours, in_ours), take(held, in_held)
    matches = {
        "record": ours["record"],
        "held": held["record"],
        "is_own": ours["is_own"],
        "held_is_own": held["is_own"],
        "is_near": np.zeros(len(in_ours), bool),
        "is_line": held.get("is_line", np.zeros(len(in_ours), bool)),
    }
    return take(matches, _share_their_sound(ours, held)) if "begin" in ours else matches


def _share_their_sound(ours: Table, theirs: Table) -> np.ndarray:
    """`Clip.overlaps`, for rows of clips that are from one recording."""
    shared = np.minimum(ours["end"], theirs["end"]) - np.maximum(ours["begin"], theirs["begin"])
    shorter = np.minimum(ours["end"] - ours["begin"], theirs["end"] - theirs["begin"])
    has_any_channel = (ours["channel"] == ANY_CHANNEL) | (theirs["channel"] == ANY_CHANNEL)
    is_one_channel = has_any_channel | (ours["channel"] == theirs["channel"])
    return np.asarray(is_one_channel & (shared > SHARED_SOUND * shorter))


def _by_signature(domain: MergedDomain, records: np.ndarray, held: Held, threshold: float) -> Iterator[Table]:
    """Near copies. As in near dedup, a record is compared with one held-out record of each bucket that it falls in."""
    signatures = held.records["signature"]
    signed = np.flatnonzero(signatures.any(axis=1))
    signed = signed[np.argsort(~held.records["side"][signed], kind="stable")]
    if not len(signed):
        return
    held_bands = band_keys(signatures[signed], threshold)
    buckets, firsts = np.unique(held_bands, return_index=True)
    holders = signed[firsts // held_bands.shape[1]]
    lookup = domain.lookup
    for start in range(0, len(records), BLOCK_ROWS):
        block = records[start : start + BLOCK_ROWS]
        ours = lookup.signatures(block)
        bands = band_keys(ours, threshold)
        rows, columns = np.nonzero(is_among(bands.ravel(), buckets).reshape(bands.shape))
        theirs = holders[np.searchsorted(buckets, bands[rows, columns])]
        rows, theirs = np.unique([rows, theirs], axis=1)
        is_near = similarity(ours[rows], signatures[theirs]) >= threshold
        flags = dict.fromkeys(("is_own", "held_is_own", "is_near"), np.ones(int(is_near.sum()), bool))
        yield {"record": block[rows[is_near]], "held": theirs[is_near], "is_line": ~flags["is_near"], **flags}
