"""A source's `limit`: keep the prompts of lowest hash that have up to that many distinct records.

So growth displaces few, and teachers that were asked the same prompts keep the same ones. A prompt's answers are never
parted, since the right one might go, so the first prompt stays even if it alone is over the limit.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from molecule_assets.cleaning.deciding.columns import is_alive
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, dropping, picked
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.ordering import is_first
from molecule_assets.engine.exchange import Partitions, Table, collect
from molecule_assets.mixing.permute import scramble

UNLIMITED = -1


def apply_limits(row_ranges: RowRanges, limits: dict[int, int]) -> None:
    """Drop the records that are over their source's limit. `limits` is by the source's number.

    Each part is a range of hashes, and is told what the lower ones hold.
    """
    partitions = row_ranges.partition(_limited, len(row_ranges))
    below = Counter[int]()
    rules = []
    for counts in row_ranges.call_all([partial(_count, partitions, part) for part in range(len(row_ranges))]):
        rules.append(partial(_over_limit, limits, below.copy()))
        below.update(counts)
    row_ranges.note_changes(row_ranges.apply(partitions, rules))


def _limited(row_range: RowRange) -> Table:
    records = row_range.load()
    records["source"] = row_range.spread([chunk.limit[0] if chunk.limit else UNLIMITED for chunk in row_range.chunks])
    records["place"] = scramble(records["prompt"])
    counts = is_alive(records) | (records["is_to_ask"] & (records["cause"] == Cause.AS_READ))
    return picked(records, counts & (records["source"] != UNLIMITED), "place", "id", "source")


def _count(partitions: list[Partitions], part: int) -> dict[int, int]:
    return {source: int(distinct[-1]) for source, _, distinct in _by_source(collect(partitions, part))}


def _over_limit(limits: dict[int, int], below: Counter[int], records: Table) -> Table:
    over = [np.empty(0, np.int64)]
    for source, rows, distinct in _by_source(records):
        prompts = np.cumsum(is_first(records["group"][rows]))
        beyond = prompts[below[source] + distinct > limits[source]]
        if len(beyond):
            is_the_first_prompt = (prompts == 1) & (below[source] == 0)
            over.append(rows[(prompts >= beyond[0]) & ~is_the_first_prompt])
    return dropping(records, np.concatenate(over), Cause.OVER_LIMIT)


def _by_source(records: Table) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each source's rows in the order of their hashes, and how many distinct records there are up to each."""
    order = np.lexsort((records["id"], records["group"], records["source"]))
    for rows in np.split(order, np.flatnonzero(is_first(records["source"][order])))[1:]:
        yield int(records["source"][rows[0]]), rows, np.cumsum(is_first(records["group"][rows], records["id"][rows]))
