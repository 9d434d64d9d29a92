"""How many of a prompt's samples are right, and the rule that drops trivial and hopeless prompts."""

from collections.abc import Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from molecule_assets.cleaning.deciding.columns import NO_RATE, Grade, has, is_alive, is_conversation
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, picked
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.columns import Value
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.chunks import Flag
from molecule_assets.recipe.settings import PassRateBounds

T = TypeVar("T")
BORROWED_GOLD = "borrowed_gold"  # the column with the gold that an answer took from another row
RATES_FILE = "rates.bin"  # a RATE for each record of a domain
RATE = np.dtype([("samples", "<u4"), ("passed", "<i4"), ("hides_gold", "?")])


def note_pass_rates(row_ranges: RowRanges, bounds: PassRateBounds | None) -> None:
    """Every answer is a sample, even one that is dropped or cut off. A request that failed is none."""
    row_ranges.regroup(_attempts, partial(_rates, bounds))


def rates_of(records: Table) -> np.ndarray:
    rates = np.empty(len(records["samples"]), RATE)
    for name in RATE.names or ():
        rates[name] = records[name]
    return rates


def as_column_lists(rates: np.ndarray) -> dict[str, list[Value]]:
    """Records' figures, under the names that `trace` and the exports give them."""
    figures = rates[["samples", "passed"]].tolist()
    return {
        "samples": [samples or None for samples, _ in figures],
        "pass_rate": [None if passed == NO_RATE else passed / samples for samples, passed in figures],
    }


def with_figures(own: Mapping[str, T], figures: Mapping[str, T]) -> dict[str, T]:
    """A source's own columns and ours. One of its own that has the name of ours gets a prefix, as in the exports."""
    return {f"column_{name}" if name in figures else name: value for name, value in own.items()} | dict(figures)


def _attempts(row_range: RowRange) -> Table:
    records = row_range.load()
    rows = is_conversation(records) & ~has(records, Flag.TEST_SPLIT)
    return picked(records, rows, "prompt", "is_answer", "flags", "grade", "cause")


def _rates(bounds: PassRateBounds | None, records: Table) -> Table:
    _, prompts = np.unique(records["group"], return_inverse=True)

    def count(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(prompts, is_counted).astype(np.int32)[prompts]

    samples = count(records["is_answer"] | has(records, Flag.CUT_OFF | Flag.MARKED_BAD))
    has_a_rate = (samples > 0) & (count(records["is_answer"] & (records["grade"] == Grade.UNCHECKED)) == 0)
    passed = np.where(has_a_rate, count(records["grade"] == Grade.RIGHT), np.int32(NO_RATE))
    changes = {"record": records["record"], "samples": samples, "passed": passed}
    if bounds is None:
        return changes
    rates = passed / np.maximum(samples, 1)
    is_outside = has_a_rate & ((rates < bounds.min) | (rates > bounds.max))
    causes = np.where(is_outside & is_alive(records), np.uint8(Cause.PASS_RATE), records["cause"])
    return changes | {"is_set_aside": is_outside, "cause": causes}
