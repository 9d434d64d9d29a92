"""Try again, for a bounded time; and run many requests side by side."""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from molecule_assets.core.terminal import say
from molecule_assets.core.urls import root_of
from molecule_assets.remote.service import RateLimited, RemoteError, RetryableError, timeout_seconds

S = TypeVar("S")
T = TypeVar("T")
OnProgress = Callable[[str, int, int], None]  # an activity, and how much of how much is done
THREADS = 8
MOST_WAITS, MOST_SECONDS_WAITED = 20, 3600  # for one request, at a server that asks for them

_thread = threading.local()  # `stop`, in a thread of `thread_map`
_progress: ContextVar[OnProgress | None] = ContextVar("progress", default=None)


class Abandoned(Exception):
    """Another request has failed, or the user has interrupted, so nobody waits for this one."""


class Backoff:
    """It lasts a third longer than one timeout: six tries at a server that refuses, or two at one that stalls.

    A wait that the server asks for does not count towards that.
    """

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        """Call it whenever the work has got further."""
        self._since, self.failures = time.monotonic(), 0
        self._waits: list[float] = []

    def wait_after(self, failure: RetryableError) -> None:
        if isinstance(failure, RateLimited) and failure.seconds:
            self._wait_out(failure)
        else:
            self._back_off(failure)

    def _wait_out(self, limit: RateLimited) -> None:
        if len(self._waits) == MOST_WAITS or sum(self._waits) + limit.seconds > MOST_SECONDS_WAITED:
            after = f"after {sum(self._waits):,.0f} seconds of waiting it" if self._waits else "it"
            cause = f"{limit.cause}, and {after} asks for a wait of {limit.seconds:,.0f} seconds. {_advice(limit)}"
            raise RemoteError(limit.name, cause) from None
        self._waits.append(limit.seconds)
        _count_down(root_of(limit.name), math.ceil(limit.seconds))
        self._since, self.failures = time.monotonic(), 0

    def _back_off(self, failure: RetryableError) -> None:
        self.failures += 1
        pause, spent = timeout_seconds() / 60 * 2**self.failures, time.monotonic() - self._since
        if self.failures > 1 and spent + pause > timeout_seconds() * 4 / 3:
            cause = f"{failure.cause}, at each of {self.failures} tries. {_advice(failure)}"
            raise RemoteError(failure.name, cause) from None
        time.sleep(pause)
        require_wanted()


def _advice(failure: RetryableError) -> str:
    if not isinstance(failure, RateLimited):
        return "Check the URL and the network, and try again."
    if failure.name.startswith("hf://"):
        return "Try again later. The hub allows more to those who sign in: hf auth login, or HF_TOKEN."
    return "Try again later."


def _count_down(server: str, seconds: int) -> None:
    activity, progress = f"Waiting {seconds:,} s, as {server} asks", _progress.get()
    if progress is None:
        say(activity, file=sys.stderr)
    for waited in range(seconds):
        if progress:
            progress(activity, waited, seconds)
        time.sleep(1)
        require_wanted()


@contextmanager
def showing_waits(progress: OnProgress) -> Iterator[None]:
    """Within it, a wait that a server asks for is shown as progress. Elsewhere it is one printed line."""
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)


def with_retries(request: Callable[[], S]) -> S:
    backoff = Backoff()
    while True:
        try:
            return request()
        except RetryableError as failure:
            backoff.wait_after(failure)


def require_wanted() -> None:
    if getattr(_thread, "stop", None) and _thread.stop.is_set():
        raise Abandoned


def thread_map(work: Callable[[T], S], items: Sequence[T], threads: int = THREADS) -> Iterator[tuple[T, S]]:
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
        threading.Thread(target=copy_context().run, args=[serve], daemon=True).start()
    try:
        for _ in items:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        stop.set()
