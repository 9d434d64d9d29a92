"""Spans of a pool: of tokens for windows, and of examples otherwise, where each example is one long.

A span's place in a pool changes with every record before it. Its place within its record does not, and that is how
what a run has seen is taken from one release to the next.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from molecule_assets.mixing.permute import scramble
from molecule_assets.release.shard import Shard


class Spans(NamedTuple):
    starts: np.ndarray
    stops: np.ndarray


class Rows(NamedTuple):
    """Windows or rows of examples. Row r is the spans from `bounds[r]` to `bounds[r + 1]`, one after another."""

    bounds: np.ndarray
    spans: Spans

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def row(self, number: int) -> list[tuple[int, int]]:
        places = slice(self.bounds[number], self.bounds[number + 1])
        return list(zip(self.spans.starts[places].tolist(), self.spans.stops[places].tolist(), strict=True))

    def spans_of(self, numbers: np.ndarray) -> Spans:
        _, places = expanded(self.bounds[numbers], self.bounds[numbers + 1])
        return Spans(self.spans.starts[places], self.spans.stops[places])


class Records(NamedTuple):
    """A pool's records, in order."""

    keys: np.ndarray  # which are distinct, and the same in every release
    ends: np.ndarray


class RecordSpans(NamedTuple):
    """Spans that each lie in one record, counted from its start."""

    keys: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["RecordSpans"]) -> "RecordSpans":
        empty = cls(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0, np.int64))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


def record_hashes(shard: Shard) -> np.ndarray:
    return np.concatenate([np.empty(0, np.uint64), *(block["hash"][:, 0] for block in shard.index_blocks())])


def as_keys(hashes: np.ndarray) -> np.ndarray:
    """Equal hashes, as of a record that gives several rows, are told apart by their order. It works in place."""
    order = np.argsort(hashes, kind="stable")
    in_order = hashes[order]
    hashes[order] += scramble((np.arange(len(hashes)) - np.searchsorted(in_order, in_order)).astype(np.uint64))
    return hashes


def expanded(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number of each range, and before that which range it is of."""
    counts = stops - starts
    ranges = np.repeat(np.arange(len(counts)), counts)
    return ranges, starts[ranges] + np.arange(len(ranges)) - (np.cumsum(counts) - counts)[ranges]


def cut_at(ends: np.ndarray, spans: Spans) -> tuple[np.ndarray, np.ndarray, Spans]:
    """Spans, cut where the parts with these `ends` meet: each piece's span, its part, and its place in that part."""
    first, last = (np.searchsorted(ends, places, "right") for places in (spans.starts, spans.stops - 1))
    of_span, part = expanded(first, last + 1)
    begins = np.concatenate([[0], ends])[part]
    starts, stops = np.maximum(spans.starts[of_span], begins), np.minimum(spans.stops[of_span], ends[part])
    return of_span, part, Spans(starts - begins, stops - begins)


def by_record(records: Records, spans: Spans) -> RecordSpans:
    _, record, within = cut_at(records.ends, spans)
    return RecordSpans(records.keys[record], *within)


def unseen_in(records: Records, seen: RecordSpans) -> Spans:
    """All of these records that is not in `seen`, in order, as spans that are as long as they can be."""
    order = np.argsort(records.keys)
    record = order[np.searchsorted(records.keys[order], seen.keys).clip(max=len(order) - 1)]
    is_here = records.keys[record] == seen.keys
    record = record[is_here]
    begins = np.concatenate([[0], records.ends])[record]
    starts, stops = (np.minimum(begins + places[is_here], records.ends[record]) for places in seen[1:])
    by_start = np.argsort(starts)
    gap_starts = np.concatenate([[0], np.maximum.accumulate(stops[by_start])])
    gap_stops = np.concatenate([starts[by_start], records.ends[-1:]])
    is_gap = gap_starts < gap_stops
    return Spans(gap_starts[is_gap], gap_stops[is_gap])


def as_windows(spans: Spans, length: int) -> Rows:
    """As many whole windows as each span holds. What is left of the spans is joined to make some more."""
    counts = (spans.stops - spans.starts) // length
    of_span, number = expanded(np.zeros_like(counts), counts)
    whole = spans.starts[of_span] + number * length
    rest_starts = spans.starts + counts * length
    has_a_rest = rest_starts < spans.stops
    rest_starts, rest_ends = rest_starts[has_a_rest], np.cumsum((spans.stops - rest_starts)[has_a_rest])
    joined = np.arange(int(rest_ends[-1]) // length if len(rest_ends) else 0) * length
    window, rest, within = cut_at(rest_ends, Spans(joined, joined + length))
    bounds = np.concatenate([np.arange(len(whole)), len(whole) + np.searchsorted(window, np.arange(len(joined) + 1))])
    starts = np.concatenate([whole, rest_starts[rest] + within.starts])
    return Rows(bounds, Spans(starts, np.concatenate([whole + length, rest_starts[rest] + within.stops])))
