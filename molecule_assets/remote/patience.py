"""Try again, for a bounded time; and run many requests side by side."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from molecule_assets.remote.service import RemoteError, Trouble, timeout_seconds

S = TypeVar("S")
T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # an activity, and how much of how much is done
THREADS = 8

_thread = threading.local()  # `stop`, in a thread of `side_by_side`


class Abandoned(Exception):
    """Another request has failed, or the user has interrupted, so nobody waits for this one."""


class Patience:
    """It lasts a third longer than one timeout: six tries at a server that refuses, or two at one that stalls."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        """Call it whenever the work has got further."""
        self._since, self.failures = time.monotonic(), 0

    def wait_after(self, trouble: Trouble) -> None:
        self.failures += 1
        pause, spent = timeout_seconds() / 60 * 2**self.failures, time.monotonic() - self._since
        if self.failures > 1 and spent + pause > timeout_seconds() * 4 / 3:
            cause = f"{trouble.cause}, at each of {self.failures} tries. Check the URL and the network, and try again."
            raise RemoteError(trouble.name, cause) from None
        time.sleep(pause)
        require_wanted()


def patiently(request: Callable[[], S]) -> S:
    patience = Patience()
    while True:
        try:
            return request()
        except Trouble as trouble:
            patience.wait_after(trouble)


def require_wanted() -> None:
    if getattr(_thread, "stop", None) and _thread.stop.is_set():
        raise Abandoned


def side_by_side(work: Callable[[T], S], items: Sequence[T], threads: int = THREADS) -> Iterator[tuple[T, S]]:
    """In the order in which they finish. The first error is raised at once, without waiting for a stalled request.

    So `work` may go on for a moment after that, and must leave it to the caller to put anything in its final place.
    """
    pending, finished, stop = iter(items), queue.SimpleQueue[tuple[T, S] | BaseException](), threading.Event()

    def serve() -> None:
        _thread.stop = stop
        try:
            for item in pending:
                require_wanted()
                finished.put((item, work(item)))
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            finished.put(error)

    for _ in range(min(threads, len(items))):
        threading.Thread(target=serve, daemon=True).start()
    try:
        for _ in items:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        stop.set()
