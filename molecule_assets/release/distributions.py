"""A teacher's distribution at each token, as bytes. There are two forms, and both keep 16 bits of an id.

Top k: a row has k ids in ascending order, and a level for each. Then, for each multiple of 65,536 in the vocabulary, it
has how many of the ids are below that, and last a level for the rest of the mass. A level is -16 times the
log-probability, and 255 is no mass.

Draws: a row has an entry of three bytes for each distinct id. The third byte holds the id's high part and its count.
"""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

IDS, PROBS, REST = "teacher_ids", "teacher_probs", "teacher_rest"
LOW_IDS = 1 << 16
LEVELS_IN_A_NAT = 16
NO_MASS = 255
PROBABILITIES = np.append(np.exp(-np.arange(NO_MASS) / LEVELS_IN_A_NAT), 0).astype(np.float32)  # of each level
DRAW = np.dtype([("id", "<u2"), ("high_and_count", "u1")])


class Distributions(NamedTuple):
    """A row for each token. One that has no distribution, as a record's first, has no mass at all."""

    ids: np.ndarray  # [tokens, width] of int32
    probs: np.ndarray  # likewise, of float32
    rest: np.ndarray | None  # [tokens]: the mass of all other ids. Draws have none

    def by_name(self) -> dict[str, np.ndarray]:
        """As batches and exports have them."""
        return {IDS: self.ids, PROBS: self.probs} | ({} if self.rest is None else {REST: self.rest})

    def spread(self, where: np.ndarray) -> "Distributions":
        """These rows at the true places of `where`, and empty rows at the others."""

        def spread(values: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(where), *values.shape[1:]), values.dtype)
            whole[where] = values
            return whole

        return Distributions(spread(self.ids), spread(self.probs), None if self.rest is None else spread(self.rest))


class LogprobForm(msgspec.Struct, frozen=True, dict=True):
    vocab_size: int
    top_k: int | None = None
    draws: int | None = None

    @property
    def width(self) -> int:
        return self.top_k or self.draws or 0

    @cached_property
    def row(self) -> np.dtype:
        """The dtype of a row of the top k."""
        arrays = [("ids", "<u2", self.width), ("levels", "u1", self.width), ("below", "u1", self._highs - 1)]
        return np.dtype([*((name, dtype, (size,)) for name, dtype, size in arrays), ("rest", "u1")])

    def pack_top_k(self, ids: np.ndarray, logprobs: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """`rest` is a log-probability too. It is stored apart, since the rounded others may add up to over 1."""
        order = np.argsort(ids, axis=1)
        ids = np.take_along_axis(ids, order, axis=1)
        rows = np.empty(len(ids), self.row)
        rows["ids"] = ids % LOW_IDS
        rows["levels"] = _levels(np.take_along_axis(logprobs, order, axis=1))
        rows["rest"] = _levels(rest)
        for high in range(1, self._highs):
            rows["below"][:, high - 1] = (ids < high * LOW_IDS).sum(axis=1)
        return rows

    def empty_top_k(self, count: int) -> np.ndarray:
        rows = np.zeros(count, self.row)
        rows["levels"], rows["rest"], rows["below"] = NO_MASS, NO_MASS, self.width
        return rows

    def unpack_top_k(self, rows: np.ndarray) -> Distributions:
        ids = rows["ids"].astype(np.int32)
        for below in rows["below"].T:
            ids += (np.arange(self.width, dtype=np.uint8) >= below[:, None]) * np.int32(LOW_IDS)
        return Distributions(ids, PROBABILITIES.take(rows["levels"]), PROBABILITIES.take(rows["rest"]))

    def pack_draws(self, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `[tokens, draws]` ids: how many entries each token has, and the entries. A high count takes several."""
        drawn = np.sort(drawn, axis=1)
        columns = np.arange(self.width)
        is_new = np.diff(drawn, axis=1, prepend=-1) != 0
        repeats = columns - np.maximum.accumulate(np.where(is_new, columns, 0), axis=1)
        starts_an_entry = repeats % self._most_count == 0
        starts = np.flatnonzero(starts_an_entry)
        ids, counts = drawn.ravel()[starts], np.diff(starts, append=drawn.size)
        entries = np.empty(len(starts), DRAW)
        entries["id"], entries["high_and_count"] = ids % LOW_IDS, ids // LOW_IDS * self._most_count + counts - 1
        return starts_an_entry.sum(axis=1).astype(np.uint8), entries

    def unpack_draws(self, lengths: np.ndarray, entries: np.ndarray) -> Distributions:
        highs, shares = self._meanings
        sizes = lengths.astype(np.intp)
        places = np.repeat(np.arange(len(sizes)) * self.width - (np.cumsum(sizes) - sizes), sizes)
        places += np.arange(len(entries))
        ids, probs = (np.zeros((len(sizes), self.width), dtype) for dtype in (np.int32, np.float32))
        ids.ravel()[places] = highs.take(entries["high_and_count"]) + entries["id"]
        probs.ravel()[places] = shares.take(entries["high_and_count"])
        return Distributions(ids, probs, None)

    @property
    def _highs(self) -> int:
        return -(-self.vocab_size // LOW_IDS)

    @property
    def _most_count(self) -> int:
        return 256 // self._highs

    @cached_property
    def _meanings(self) -> tuple[np.ndarray, np.ndarray]:
        """For each value of an entry's third byte: what it adds to the id, and the share of the draws."""
        highs, counts = np.divmod(np.arange(256), self._most_count)
        return (highs * LOW_IDS).astype(np.int32), ((counts + 1) / self.width).astype(np.float32)


def _levels(logprobs: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(logprobs * -LEVELS_IN_A_NAT), 0, NO_MASS).astype(np.uint8)
