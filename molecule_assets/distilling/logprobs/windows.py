"""What a teacher scores: one record's ids, or an overlapping window of them where they are longer than its context."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from molecule_assets.engine.inputs import Versioned
from molecule_assets.release.distributions import LogprobForm


class ScoringKey(Versioned, frozen=True):
    """All that a window's scores depend on, beside the window."""

    step, version = "scores of windows", 1
    teacher: list[str]  # the digests of a model's files, or the name of a server's model
    form: LogprobForm


class Window(NamedTuple):
    ids: np.ndarray
    positions: np.ndarray  # of the ids whose distributions are wanted. None is 0

    @property
    def name(self) -> bytes:
        arrays = np.array([len(self.ids)]), self.ids, self.positions
        return xxh3_128_digest(b"".join(array.astype("<u4").tobytes() for array in arrays))

    @property
    def size(self) -> float:
        return len(self.ids)

    @property
    def item_count(self) -> int:
        return 1


class Scores(msgspec.Struct, frozen=True, array_like=True):
    """A window's result."""

    loss: float  # summed over its real tokens
    rows: bytes  # of the top k, or the entries of draws
    lengths: bytes = b""  # for draws


class Windowing(msgspec.Struct, frozen=True):
    context: int
    prefix: list[int]  # the BOS that the tokenizer puts before a text, without which some teachers give noise

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """For a record between these offsets: where each window starts, starts to be scored, and stops.

        A window after the first opens with half a context that has been scored already.
        """
        length = self.context - len(self.prefix)
        first, scored = start, start + 1
        while scored < stop:
            end = min(stop, first + length)
            yield first, scored, end
            first, scored = end - length // 2, end

    def window(self, tokens: np.ndarray, mask: np.ndarray | None, first: int, scored: int, end: int) -> Window:
        """It ends with its last wanted token, since what follows cannot change a distribution."""
        wanted = np.arange(scored, end) if mask is None else scored + np.flatnonzero(mask[scored:end])
        ids = tokens[first : wanted[-1] + 1 if len(wanted) else first].astype(np.int64)
        prefix = [] if ids[: len(self.prefix)].tolist() == self.prefix else self.prefix
        return Window(np.concatenate([np.array(prefix, np.int64), ids]), wanted - first + len(prefix))
