"""One writer at a time. The kernel frees a dead process's lock, so none is ever left held."""

import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from molecule_assets.store.objects import Store

LOCK_FILE = "lock"


def try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def writer_lock(store: Store, who: str, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the store, first waiting for as long as someone else does, and saying for whom."""
    store.root.mkdir(parents=True, exist_ok=True)
    with (store.root / LOCK_FILE).open("a+b", buffering=0) as file:
        announced = None
        while not try_lock(file, fcntl.LOCK_EX):
            time.sleep(0.1)
            if (holder := current_writer(store)) and holder != announced:
                on_wait(f"Waiting for {holder} to finish with {store.root}.")
                announced = holder
        file.truncate(0)
        with suppress(OSError):  # the disk may be full, and the holder gc
            file.write(f"{who} (process {os.getpid()} on {socket.gethostname()})".encode())
        store.create()
        yield


def current_writer(store: Store) -> str | None:
    try:
        with (store.root / LOCK_FILE).open("rb") as file:
            return None if try_lock(file, fcntl.LOCK_SH) else file.read().decode(errors="replace") or "a build"
    except FileNotFoundError:
        return None
