"""Share many small things out among tasks, so that adding one changes only its own task's key."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar
from zlib import crc32

T = TypeVar("T")


def stable_groups(
    items: Iterable[T], name_of: Callable[[T], str], chance_of: Callable[[T], float], most: int | None = None
) -> Iterator[list[T]]:
    """In order. Each item ends its group with its own chance, and the hash of its name decides."""
    group = []
    for item in items:
        group.append(item)
        if crc32(os.fsencode(name_of(item))) < chance_of(item) * 2**32 or len(group) == most:
            yield group
            group = []
    if group:
        yield group
