"""Commits that finish behind a worker's back, so that its core does not stand idle while the disk syncs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MOST_PENDING = 8


class CommitsBehind:
    """Until `start`, each commit is finished at once. After it, the process still sees its own commits as finished,
    and must `settle` before any other is told of them."""

    def __init__(self) -> None:
        self._threads: ThreadPoolExecutor | None = None
        self._pending: dict[str, Future[None]] = {}

    def start(self) -> None:
        self._threads = ThreadPoolExecutor(MOST_PENDING)

    def finish(self, key: str, commit: Callable[[], None]) -> None:
        if self._threads is None:
            return commit()
        self.wait_for(key if key in self._pending or len(self._pending) < MOST_PENDING else next(iter(self._pending)))
        self._pending[key] = self._threads.submit(commit)

    def wait_for(self, key: str) -> None:
        """Raises what its commit did, such as a full disk."""
        if key in self._pending and threading.current_thread() is threading.main_thread():
            self._pending.pop(key).result()

    def settle(self) -> None:
        for key in list(self._pending):
            self.wait_for(key)


BEHIND = CommitsBehind()


def settle() -> None:
    """For a worker to call, since a bound method would travel with the sender's own state."""
    BEHIND.settle()
