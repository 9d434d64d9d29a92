"""Run a check in a process of its own, so that one answer can neither hang a build nor exhaust its memory."""

import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from molecule_assets.engine.workers import LocalWorkers, WorkerKilled, usable_cores

S = TypeVar("S")
TIME_IS_UP = (-signal.SIGALRM, -signal.SIGXCPU)  # the exit statuses that `time_limit` gives


class TookTooLong(Exception):
    """The check ran into its limit."""


class Crashed(Exception):
    """The check's process ended for any other cause. The message says how."""


class _Checker(LocalWorkers):
    """One worker, whose exit status tells a timeout from a crash."""

    status = 0

    def close(self) -> None:
        processes = list(self._processes.values())
        super().close()
        if processes:
            self.status = processes[0].returncode


_idle: list[_Checker] = []
_turns = threading.Semaphore(usable_cores())  # more processes than cores would only each load the library again


def in_own_process(check: Callable[..., S], *arguments: object) -> S:
    """`check` should do its work under `time_limit`. A process is kept for the next check, unless it was ended."""
    with _turns:
        try:
            checker = _idle.pop()
        except IndexError:
            checker = _Checker(1)
        try:
            return dict(checker.run([partial(check, *arguments)]))[0]
        except WorkerKilled:
            status = checker.status
            if status in TIME_IS_UP:
                raise TookTooLong from None
            raise Crashed(f"signal {-status}" if status < 0 else f"exit status {status}") from None
        finally:
            _idle.append(checker)


def _forget_the_parent_s_checkers() -> None:
    """A fork, such as one of `datasets.map`, would otherwise take answers that were meant for its parent."""
    global _idle, _turns
    _idle, _turns = [], threading.Semaphore(usable_cores())


os.register_at_fork(after_in_child=_forget_the_parent_s_checkers)


@contextmanager
def time_limit(seconds: int, *, of_processor: bool) -> Iterator[None]:
    """The kernel ends the process, since no handler could interrupt one long multiplication.

    Processor time gives the same verdict on a busy machine as on an idle one.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    before = resource.getrlimit(resource.RLIMIT_CPU)
    if of_processor and before[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 1 + seconds, before[1]))
    else:
        signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        resource.setrlimit(resource.RLIMIT_CPU, before)
