"""Keep `gc` from removing a release."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from molecule_assets.store.releases import MANIFEST_FILE

T = TypeVar("T")


class Hold:
    """A shared lock on a release's manifest, which lasts while anything refers to this object.

    Unpickling one, as a loader's worker does, takes the lock again in that process.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        descriptor = os.open(folder / MANIFEST_FILE, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        with suppress(OSError):  # some network file systems have no locks, and then no gc runs there either
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def during(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, from an iterator that keeps this hold."""
        yield from items

    def __reduce__(self) -> tuple[type["Hold"], tuple[Path]]:
        return Hold, (self.folder,)
