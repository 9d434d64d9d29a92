"""Writing under `data/answers/`: whole lines that are appended and synced, by one `ask` at a time."""

import fcntl
import json
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from molecule_assets.reading.discovery.answers import ANSWERS_FOLDER
from molecule_assets.store.atomic import sync
from molecule_assets.store.lock import try_lock


class Journal:
    """A file that its first line creates. A line is with the kernel once `append` returns, so no kill loses it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._is_synced = True

    def append(self, line: bytes) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = self._open()
            rest = memoryview(line + b"\n")
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            self.close()  # so that a line that was cut is mended before another follows it
            error.filename = str(self._path)
            raise
        self._is_synced = False

    def sync(self) -> None:
        """It may be called from another thread."""
        if not self._is_synced:
            self._is_synced = True
            sync(self._path)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        for folder in self._path.parents[:3]:
            sync(folder)
        _end_with_a_whole_line(descriptor)
        return descriptor


def _end_with_a_whole_line(descriptor: int) -> None:
    """Remove a last line that a crash has cut. One that only lacks its line break, as an editor leaves it, stays."""
    if not os.fstat(descriptor).st_size:
        return
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"\n") + 1
        last = data[start:]
    if not last:
        return
    try:
        json.loads(last)
    except ValueError:
        os.ftruncate(descriptor, start)
    else:
        os.write(descriptor, b"\n")


@contextmanager
def asking_lock(root: Path, on_wait: Callable[[], None] | None) -> Iterator[bool]:
    """Be the project's only asker. With no `on_wait` it does not wait, and gives False if there is another."""
    (root / ANSWERS_FOLDER).mkdir(parents=True, exist_ok=True)
    with (root / ANSWERS_FOLDER / ".lock").open("ab") as file:
        is_ours = try_lock(file, fcntl.LOCK_EX)
        if on_wait and not is_ours:
            on_wait()
            while not try_lock(file, fcntl.LOCK_EX):
                time.sleep(0.2)
        yield is_ours or on_wait is not None
