"""Fit examples into rows of a fixed length: by packing several together, or by cutting one down."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Literal

import numpy as np

from molecule_assets.core.errors import MoleculeError


def require_room(lengths: Sequence[int], capacity: int, argument: str) -> None:
    if max(lengths, default=0) > capacity:
        raise MoleculeError(
            f"The longest example has {max(lengths):,} tokens, more than a row of {capacity:,}. "
            f"Raise {argument} here, or lower max_length in the recipe and build again."
        )


def best_fit(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Pack examples into rows of `capacity` tokens, and return each row's example numbers.

    This is best-fit decreasing: longest first, each example goes where it leaves the least room.
    """
    rows: list[list[int]] = []
    with_room: dict[int, list[int]] = {}  # rows, by the room left in them
    rooms: list[int] = []  # the keys of `with_room`, sorted
    for example in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        place = bisect_left(rooms, lengths[example])
        if place == len(rooms):
            room = capacity
            row = len(rows)
            rows.append([])
        else:
            room = rooms[place]
            row = with_room[room].pop()
            if not with_room[room]:
                del with_room[room], rooms[place]
        rows[row].append(example)
        left = room - lengths[example]
        if left not in with_room:
            insort(rooms, left)
        with_room.setdefault(left, []).append(row)
    return rows


def labelled_window(mask: np.ndarray, length: int, side: Literal["left", "right"] = "right") -> slice:
    """The `length` tokens to keep when cutting from `side`, moved only as far as is needed to hold a label.

    A label in a row's first place does not count, since nothing comes before it to predict it from.
    """
    start = 0 if side == "right" else max(0, len(mask) - length)
    labels = np.flatnonzero(mask)
    if len(labels) and not mask[start + 1 : start + length].any():
        anchor = labels[0] - length // 2 if side == "right" else labels[-1] + 1 - length
        start = int(np.clip(anchor, 0, max(0, len(mask) - length)))
    return slice(start, start + length)
