"""Near dedup: records that share a band of their signatures meet in one part, and are then compared in full.

A record is compared only with the first of each bucket that it falls in, so a million copies of one text cost a
million comparisons. One that resembled only a copy gets another round, so chains do not drift.
"""

from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import is_alive
from molecule_assets.cleaning.deciding.dedup import PRECEDENCE, precedence, sharing_a_group
from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.cleaning.matching.minhash import band_keys, similarity
from molecule_assets.core.ordering import first_of_equals, is_first
from molecule_assets.engine.exchange import Partitions, Shared, Table, collect, discard, joined, take

MOST_ROUNDS = 4
BLOCK_ROWS = 1 << 14
PARTS_FOR_A_RANGE = 16  # a record has a row for each of about as many bands


def drop_near_copies(row_ranges: RowRanges, lookup: Shared[Lookup], threshold: float) -> None:
    parts = PARTS_FOR_A_RANGE * len(row_ranges)
    for _ in range(MOST_ROUNDS):
        bands = row_ranges.partition(partial(_bands, threshold), parts)
        candidates = row_ranges.apply(bands, [_firsts_of_buckets] * parts)
        del bands  # in a small domain they are in memory
        compared = row_ranges.each(partial(_compare, lookup, threshold, candidates), range(len(row_ranges)))
        alone, matches = zip(*compared, strict=True)
        discard(candidates)
        copies = _without_chains(joined(matches))
        if not len(copies["record"]):
            return
        row_ranges.note_own_changes(alone)
        copies["cause"] = np.full(len(copies["record"]), Cause.NEAR_COPY, np.uint8)
        row_ranges.note_changes([row_ranges.partition_by_record(copies)])


def _bands(threshold: float, row_range: RowRange) -> Table:
    """A row for each band of each record that may still be a near copy, with the band's key as its `group`."""
    records = row_range.load()
    lookup = Lookup.of(row_range.store, row_range.chunks)
    rows = np.flatnonzero(is_alive(records) & ~records["is_alone"])
    signed, keys = [], []
    for block in np.array_split(rows, 1 + len(rows) // BLOCK_ROWS):
        signatures = lookup.signatures(block)
        is_judged = signatures.any(axis=1)
        signed.append(block[is_judged])
        keys.append(band_keys(signatures[is_judged], threshold))
    for_each_band = np.concatenate(signed).repeat(keys[0].shape[1])
    return take(records, for_each_band, ["record", *PRECEDENCE]) | {"group": np.concatenate(keys).ravel()}


def _firsts_of_buckets(bands: Table) -> Table:
    """Each record of a shared bucket, with the bucket's first as `instead`, and that one's PRECEDENCE."""
    rows = sharing_a_group(bands["group"])
    rows = rows[np.lexsort([key[rows] for key in (*precedence(bands), bands["group"])])]
    firsts = rows[first_of_equals(is_first(bands["group"][rows]))]
    found = {"record": bands["record"][rows], "instead": bands["record"][firsts]}
    return found | take(bands, firsts, PRECEDENCE)


def _compare(
    lookup: Shared[Lookup], threshold: float, partitions: list[Partitions], row_range: RowRange, number: int
) -> tuple[Partitions, Table]:
    """The change that marks who is alone, and for each record that resembles some candidates, the first of them."""
    found = collect(partitions, number)
    signatures_of = lookup().signatures
    records, originals = found["record"], found["instead"]
    size = sum(annotated.chunk.rows for annotated in row_range.chunks)
    alone = np.setdiff1d(row_range.start + np.arange(size), records)
    rows = np.lexsort((*precedence(found | {"record": originals}), records))
    rows = rows[is_first(records[rows], originals[rows]) & (records[rows] != originals[rows])]
    similar = [
        block[similarity(signatures_of(records[block]), signatures_of(originals[block])) >= threshold]
        for block in np.array_split(rows, 1 + len(rows) // BLOCK_ROWS)
    ]
    rows = np.concatenate(similar)
    matches = take(found, rows[is_first(records[rows])], ["record", "instead"])
    return row_range.exchange.keep({"record": alone, "is_alone": np.ones(len(alone), bool)}), matches


def _without_chains(matches: Table) -> Table:
    """The matches whose original is not itself a copy: every second link of a chain, counted from its start.

    The links are counted by pointer jumping, which halves every chain in each pass.
    """
    records, originals = matches["record"], matches["instead"]
    above = np.searchsorted(records, originals)
    is_linked = records.take(above, mode="clip") == originals if len(records) else np.empty(0, bool)
    is_copy = np.ones(len(records), bool)  # whether an odd number of links lie between it and what it points `above`
    while is_linked.any():
        rows = np.flatnonzero(is_linked)
        next_up = above[rows]
        is_copy[rows] ^= is_copy[next_up]
        above[rows] = above[next_up]
        is_linked[rows] = is_linked[next_up]
    return take(matches, is_copy)
