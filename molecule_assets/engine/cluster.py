"""Workers on a Dask `distributed` cluster that shares the project's file system."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from molecule_assets.core.errors import MoleculeError, PassingError, needs_extra
from molecule_assets.core.version import code_version
from molecule_assets.engine.workers import Call, PinnedCall, batches
from molecule_assets.store.objects import Store

with needs_extra("dask", "Building on a cluster"):
    from distributed import Client, KilledWorker

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 30
POLL_SECONDS = 1


class ClusterWorkers:
    """Workers on a Dask cluster, which reruns a lost worker's tasks.

    It connects on first use, so a build with nothing to do needs no cluster.
    """

    count = 16  # a guess, since asking would connect

    def __init__(self, address: str, store: Store) -> None:
        self._address = address
        self._store = store
        self._open = ExitStack()

    @property
    def are_at_hand(self) -> bool:
        return "_connection" in vars(self)

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
        client, task = self._connection
        finished: SimpleQueue[Any] = SimpleQueue()
        futures = {}
        try:
            for batch, worker in _batches_and_workers(calls, sorted(client.nthreads())):
                future = client.submit(
                    task, pickle.dumps(calls[batch]), pure=False, workers=worker, allow_other_workers=bool(worker)
                )
                futures[future] = batch.start
                future.add_done_callback(finished.put)
            for _ in range(len(futures)):
                future = self._next(client, finished)
                yield from enumerate(future.result(), futures[future])
        except ImportError as error:
            if error.name != __package__:
                raise
            raise MoleculeError(error.msg) from None
        except KilledWorker:
            raise PassingError(
                f"One task killed several workers of {self._address}, perhaps for lack of memory. Give them more."
            ) from None
        except (CancelledError, OSError) as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
                raise  # a task's own, such as a full disk
            raise self._lost() from None

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _connection(self) -> tuple[Client, Callable[[bytes], list[Any]]]:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks would bury our messages
        try:
            client = self._open.enter_context(Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError):
            raise PassingError(
                f"The Dask scheduler at {self._address} cannot be reached. Correct the address, or start it with: "
                "dask scheduler"
            ) from None
        beacon = self._open.enter_context(self._store.draft()).path
        return client, _guarded_task(beacon, code_version())

    def _next(self, client: Client, finished: SimpleQueue[Any]) -> Any:
        """The next future to finish. Raises if the scheduler goes away, or has no workers for too long."""
        last_had_workers = time.monotonic()
        while time.monotonic() - last_had_workers < NO_WORKER_SECONDS:
            try:
                return finished.get(timeout=POLL_SECONDS)
            except Empty:
                if client.status != "running":
                    raise self._lost() from None
                if client.nthreads():
                    last_had_workers = time.monotonic()
        raise PassingError(
            f"The cluster at {self._address} has had no workers for {NO_WORKER_SECONDS} s. Start some with: "
            f"dask worker {self._address}"
        )

    def _lost(self) -> PassingError:
        return PassingError(
            f"The Dask scheduler at {self._address} went away. Finished chunks are kept: start it and build again."
        )


def _batches_and_workers(calls: Sequence[Call], addresses: list[str]) -> Iterator[tuple[slice, str | None]]:
    """Each batch of calls, with the address of the worker that should take it, if it is pinned."""
    if not (addresses and any(isinstance(call, PinnedCall) for call in calls)):
        yield from ((batch, None) for batch in batches(len(calls), max(1, len(addresses))))
        return
    for number, call in enumerate(calls):
        worker = addresses[call.worker % len(addresses)] if isinstance(call, PinnedCall) else None
        yield slice(number, number + 1), worker


def _guarded_task(beacon: Path, version: str) -> Callable[[bytes], list[Any]]:
    """A function that runs pickled calls, once it has checked that its worker has this version and sees the store.

    It is a closure, which travels by value, so it can say what is wrong even where this package is absent.
    Every task checks, because workers may join at any time. `beacon` is a folder just made in the store. Where
    MoleculeError may not exist, the problem is raised as an ImportError in this package's name.
    """
    package = __package__

    def molecule_assets_task(calls: bytes) -> list[Any]:
        from distributed import get_worker

        worker = get_worker().address
        try:
            from molecule_assets.core.version import code_version

            theirs = code_version()
        except ImportError:
            theirs = "no version"
        if theirs != version:
            raise ImportError(
                f"The worker at {worker} has {theirs} of molecule-assets, and this build has {version}. "
                "Install the same there, and restart it.",
                name=package,
            )
        if not beacon.is_dir():
            from molecule_assets.core.errors import MoleculeError

            raise MoleculeError(
                f"The worker at {worker} cannot see the store, {beacon.parent.parent}. "
                "Mount the project at that same path on every machine."
            )
        return [call() for call in pickle.loads(calls)]

    return molecule_assets_task
