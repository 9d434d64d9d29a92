"""Gather a stream's windows from its bins, whether those are flat or in segments."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from molecule_assets.mixing.stream import Stream
from molecule_assets.release.joined import Mapped
from molecule_assets.release.shard import DTYPES, Shard


class WindowGatherer:
    """The stream works out a page of windows' segments at once, so a batch only slices and joins memoryviews.

    That is much cheaper than slicing and concatenating arrays. Segments are numbered through all the bins.
    """

    def __init__(self, stream: Stream, shards: Sequence[Shard], stride: int, width: int) -> None:
        self._arguments, self._stride, self._width = (stream, shards, stride, width), stride, width
        self._dtype, pieces = DTYPES[shards[0].dtype], [piece for shard in shards for piece in shard.pieces()]
        self._bin_starts = list(accumulate((shard.token_count for shard in shards), initial=0))
        self._piece_starts = np.cumsum([0, *(piece.token_count for piece in pieces)])
        self._views = Mapped(lambda number: replace(pieces[number]).tokens.data)  # a copy, which alone holds it open
        self._places = stream.mapped(self._locate)

    def __call__(self, start: int, count: int) -> np.ndarray:
        views, width, (numbers, offsets) = self._views, self._width, self._places.take(start, count)
        windows = [views[number][at : at + width] for number, at in zip(numbers, offsets, strict=True)]
        if len(joined := b"".join(windows)) < count * width * self._dtype.itemsize:
            for row in [row for row, window in enumerate(windows) if len(window) < width]:
                windows[row] = self._run_on(windows[row], numbers[row])
            joined = b"".join(windows)
        return np.ndarray((count, width), self._dtype, joined)

    def __reduce__(self) -> tuple[type["WindowGatherer"], tuple[object, ...]]:
        return WindowGatherer, self._arguments

    def _locate(self, domains: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.take(self._bin_starts, domains) + windows * self._stride
        numbers = np.searchsorted(self._piece_starts, starts, "right") - 1
        return numbers, starts - self._piece_starts[numbers]

    def _run_on(self, window: memoryview, number: int) -> bytes:
        """Complete a window that its segment's end cut short."""
        parts, missing = [window], self._width - len(window)
        while missing:
            parts.append(self._views[number := number + 1][:missing])
            missing -= len(parts[-1])
        return b"".join(parts)
