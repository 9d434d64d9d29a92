"""The main loop of a local worker process: receive calls, run them, and send back their results or the error."""

import ctypes
import gc
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from molecule_assets.core.errors import MoleculeError

# The numbers of two of glibc's mallopt parameters.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def serve() -> None:
    """Answer the parent's calls until it closes the connection. `LocalWorkers` sets the command's arguments."""
    connection = int(sys.argv[1])
    lifeline = int(sys.argv[2])
    warm_up, argument = sys.argv[3:5]
    del sys.argv[1:]
    os.set_inheritable(connection, False)  # a program that the user's code starts must not hide this worker's death
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()
    _tune_memory()
    if warm_up:
        pkgutil.resolve_name(warm_up)(argument)
    with Connection(connection) as parent, suppress(EOFError, ConnectionError):
        parent.send((None, []))  # ready
        while True:
            parent.send_bytes(_answer(parent.recv_bytes()))


def _answer(calls: bytes) -> bytes:
    try:
        return pickle.dumps((None, [call() for call in pickle.loads(calls)]))
    except Exception as error:  # noqa: BLE001 - the parent raises it again
        if not isinstance(error, MoleculeError):
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return pickle.dumps((error, []))
    finally:
        sys.stdout.flush()  # what the user's code printed, since a worker ends by being killed


def _tune_memory() -> None:
    gc.set_threshold(100_000)  # a chunk makes that many small objects, and hardly any cycles
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        # glibc would return each chunk's buffers to the kernel and fault them in again: a tenth of a build.
        # Higher limits are no faster, and keep more memory.
        libc.mallopt(M_MMAP_THRESHOLD, 8 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 16 << 20)


def _exit_with_parent(lifeline: int) -> None:
    """End this process when the parent ends. Nothing is written to the lifeline, so reading it blocks until then."""
    os.read(lifeline, 1)
    os._exit(1)
