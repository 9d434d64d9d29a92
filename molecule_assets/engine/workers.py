"""Where tasks run. What travels to a worker is small: paths and keys, never a corpus's text."""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Protocol

from molecule_assets.core.errors import PassingError

Call = Callable[[], Any]
# Each worker is one core's worth of work. Thread pools inside it would only compete.
ONE_THREAD = {
    "FASTOKENS_BPE_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
# torch keeps a convolution's plan for each of the last 1,024 lengths of clip, which took 3 GB in a worker with Mimi.
FEW_PLANS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "16"}
# With an allocator of its own, Arrow would keep freed memory that the encoder could use.
ONE_HEAP = {"ARROW_DEFAULT_MEMORY_POOL": "system"}
NEVER_BLOCKS_BYTES = 4096  # a socket holds this much while its reader is busy
START_WORKER = "import sys; sys.path[:] = sys.argv[5:]; from molecule_assets.engine.worker_main import serve; serve()"


class WorkerKilled(PassingError):
    """A worker ended without answering."""


@dataclass(frozen=True)
class PinnedCall:
    """A call that needs what a worker keeps, such as a model. All that have one `worker` go to one worker."""

    worker: int
    call: Call

    def __call__(self) -> Any:
        return self.call()


class Workers(Protocol):
    count: int  # how many calls can run at once, as far as is known

    @property
    def are_at_hand(self) -> bool:
        """Whether they can be used for work that this process could do. A build with no other needs no cluster."""

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        """Yield each call's number and result, as they finish. An exception in a call is raised here.

        What the calls committed is in the store once this has ended, and maybe no sooner.
        """

    def close(self) -> None: ...


@dataclass
class _Batch:
    first: int  # the number of its first call
    calls: Sequence[Call]

    @cached_property
    def message(self) -> bytes:
        return pickle.dumps(self.calls)


class LocalWorkers:
    """Worker processes, started on first use. They end when this process does, however it ends.

    They are not multiprocessing's, which would each run the user's script again unless it has a `__main__` guard.
    Nor are they loky's, which outlived a killed parent by over 30 s, and cannot be given a pinned call.
    """

    are_at_hand = True

    def __init__(self, count: int | None = None) -> None:
        self.count = count or usable_cores()
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._lifelines: list[Connection] = []
        self._starting: set[Any] = set()  # they get no work until they say that they are ready

    def start(self, warm_up: str, argument: str, most: int | None = None) -> None:
        """Start workers now, and have each call the function `warm_up` while this process is busy otherwise."""
        while len(self._processes) < min(self.count, most or self.count):
            self._start_worker(warm_up, argument)

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        pinned = {number: call for number, call in enumerate(calls) if isinstance(call, PinnedCall)}
        if pinned:
            spans = [slice(number, number + 1) for number in range(len(calls))]
        else:
            spans = batches(len(calls), self.count)
        waiting = deque(_Batch(span.start, calls[span]) for span in spans if span.start not in pinned)
        pinned_workers = max((call.worker + 1 for call in pinned.values()), default=0)
        wanted = pinned_workers + len(waiting)
        given: dict[Any, deque[int]] = {}  # for each worker, the first number of each batch that it has yet to answer
        try:
            while len(self._processes) < min(self.count, wanted):
                self._start_worker()
            given = {worker: deque() for worker in self._processes}
            while pinned or waiting or any(given.values()):
                self._hand_out_pinned(pinned, given)
                self._hand_out(waiting, given)
                expected = [worker for worker in given if given[worker] or worker in self._starting]
                for worker in wait(expected):
                    assert isinstance(worker, Connection)
                    results = _results_from(worker)
                    self._starting.discard(worker)
                    if given[worker]:
                        yield from enumerate(results, given[worker].popleft())
        finally:
            if pinned or waiting or any(given.values()):  # late answers would be taken for those of the next calls
                self.close()

    def _hand_out_pinned(self, pinned: dict[int, PinnedCall], given: dict[Any, deque[int]]) -> None:
        workers = list(given)
        for number, call in list(pinned.items()):
            worker = workers[call.worker % self.count]
            if not given[worker] and worker not in self._starting:
                given[worker].append(number)
                _talk(worker.send_bytes, pickle.dumps([pinned.pop(number)]))

    def _hand_out(self, waiting: deque[_Batch], given: dict[Any, deque[int]]) -> None:
        """Send waiting batches to the least busy workers.

        While plenty is left, a busy worker gets its next batch ahead, so that it never waits for this process.
        """
        ready = [worker for worker in given if worker not in self._starting]
        while waiting and ready:
            worker = min(ready, key=lambda candidate: len(given[candidate]))
            most_ahead = 1 if len(waiting) > 2 * len(given) else 0
            if len(given[worker]) > most_ahead:
                return
            if given[worker] and len(waiting[0].message) > NEVER_BLOCKS_BYTES:
                return
            given[worker].append(waiting[0].first)
            _talk(worker.send_bytes, waiting.popleft().message)

    def close(self) -> None:
        """Kill the workers. There is no need to wait, since whatever one has not committed is only a draft."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()
        for connection in [*self._processes, *self._lifelines]:
            connection.close()
        self._processes = {}
        self._lifelines = []
        self._starting = set()

    def _start_worker(self, warm_up: str = "", argument: str = "") -> None:
        ours, theirs = Pipe()
        their_lifeline, our_lifeline = Pipe(duplex=False)
        descriptors = [theirs.fileno(), their_lifeline.fileno()]
        command = [sys.executable, "-c", START_WORKER, *map(str, [*descriptors, warm_up, argument, *sys.path])]
        environment = FEW_PLANS | ONE_HEAP | os.environ | ONE_THREAD
        # The worker inherits the mask: Ctrl-C is for this process alone to handle.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with theirs, their_lifeline:
                self._processes[ours] = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=descriptors, env=environment
                )
                self._lifelines.append(our_lifeline)
                self._starting.add(ours)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _results_from(worker: Connection) -> list[Any]:
    error, results = _talk(worker.recv)
    if error:
        raise error
    return list(results)


def _talk(send_or_receive: Callable[..., Any], *message: object) -> Any:
    """Send to a worker, or receive from it. Raises WorkerKilled if it has gone."""
    try:
        return send_or_receive(*message)
    except (EOFError, OSError):
        raise WorkerKilled(
            "A worker process was killed, perhaps for lack of memory. The last release is unchanged and "
            "finished chunks are kept. Build again, with fewer --workers if it recurs."
        ) from None


def batches(calls: int, workers: int) -> list[slice]:
    """The slices of the calls that travel together. Thousands of tiny files are batched; a few chunks are not."""
    size = max(1, min(32, calls // (workers * 128)))
    return [slice(start, start + size) for start in range(0, calls, size)]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may run on, less what a container's quota takes away."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such controller, or "max"
            contents = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, contents.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
