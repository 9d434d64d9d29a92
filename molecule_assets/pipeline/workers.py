"""Where chunk work runs. Tasks are top-level functions with small arguments: paths and keys, never text."""

import ctypes
import gc
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from molecule_assets.errors import MoleculeError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Call = Callable[[], Any]
# Each worker is one core's worth of work. Thread pools inside it would only compete.
ONE_THREAD = {
    "FASTOKENS_BPE_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


class Workers(Protocol):
    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        """Yield each call's number and result, as they finish. An exception in a call is raised here."""

    def close(self) -> None: ...


class ThisProcess:
    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        return enumerate(call() for call in calls)

    def close(self) -> None:
        pass


class LocalWorkers:
    """Worker processes, started on first use. They end when this process does, however it ends."""

    def __init__(self, count: int | None = None) -> None:
        self._count = count or usable_cores()
        self._pool = ProcessPoolExecutor(self._count, multiprocessing.get_context("spawn"), _become_worker)

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        futures = {}
        try:
            # A worker starts inside submit, and inherits the mask: Ctrl-C is for this process alone to handle.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                for batch in batches(len(calls), self._count):
                    futures[self._pool.submit(run_batch, calls[batch])] = batch.start
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for future in as_completed(futures):
                yield from enumerate(future.result(), futures[future])
        except BrokenProcessPool:
            raise MoleculeError(
                "A worker process was killed, perhaps for lack of memory. The last release is unchanged and "
                "finished chunks are kept. Build again, with fewer --workers if it recurs."
            ) from None
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Kill rather than wait: whatever a worker has not committed is only a draft."""
        processes = list((self._pool._processes or {}).values())  # no public way before Python 3.14
        for process in processes:
            process.kill()
        self._pool.shutdown(cancel_futures=True)


def batches(calls: int, workers: int) -> list[slice]:
    """Thousands of tiny files travel in batches; a few large chunks go one by one."""
    size = max(1, min(32, calls // (workers * 128)))
    return [slice(start, start + size) for start in range(0, calls, size)]


def run_batch(calls: Sequence[Call]) -> list[Any]:
    return [call() for call in calls]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may run on, less what a container's quota takes away."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such controller, or "max"
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(ONE_THREAD)
    gc.set_threshold(100_000)  # a chunk makes that many small objects, and hardly any cycles
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # glibc would return each chunk's buffers to the kernel and fault them in again: a tenth of a build.
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 64 << 20)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
