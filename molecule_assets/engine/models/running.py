"""Run a model over the items that have no result yet, and store what it gives in packs.

The work goes in rounds. While the workers that hold the model compute one round, the others prepare the next.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import Versioned, inputs_in
from molecule_assets.engine.models.result_cache import write_pack
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.workers import Call, PinnedCall
from molecule_assets.store.objects import Store

PACK_SECONDS = 60  # of work, which is the most that a killed build loses of each worker's
CALLS_A_ROUND = 32  # where any worker may take them


class Work(Protocol):
    """Some items that go to one worker together."""

    @property
    def size(self) -> float:
        """In the model's own unit, such as seconds of audio."""

    @property
    def item_count(self) -> int: ...


W = TypeVar("W", bound=Work)
P = TypeVar("P", bound=Work)


class Model(Generic[W, P]):
    """A model, and how to feed it. It is pickled to the workers, so it holds no weights until `compute` loads them."""

    activity: ClassVar[str]  # what the progress line says

    @property
    def cache_key(self) -> Versioned:
        """All that an item's result depends on, beside the item."""
        raise NotImplementedError

    @property
    def sources(self) -> object:
        """What names the user's files that it loads. No result is stored once one of them has changed."""
        return self.cache_key

    def prepare(self, store: Store, work: Sequence[W], scratch: Path) -> list[P]:
        """Do what needs no model, such as decoding audio. It may write the file `scratch`, for `compute` to read."""
        raise NotImplementedError

    def compute(self, store: Store, prepared: Sequence[P]) -> Iterator[tuple[bytes, bytes]]:
        """Yield each item's name and result, in any order. A result must not depend on the other items."""
        raise NotImplementedError

    def warnings(self) -> list[str]:
        """What the user should know of how this worker has computed."""
        return []


@dataclass(frozen=True)
class Schedule:
    """How the work is shared out. It does not affect the results."""

    copies: int | None  # how many workers hold the model. None lets every worker
    round_size: float
    least_call_size: float
    claims_gpus: bool = False  # whether each copy takes a GPU of its own, where there are any. This needs torch
    sorts_by_size: bool = False  # so that each copy gets items of few sizes, and so fuller batches


class _Computed(NamedTuple):
    warnings: list[str]
    error: MoleculeError | None


def run_model(build: Build, model: Model[W, P], work: Sequence[W], schedule: Schedule) -> None:
    """Compute and store every item of `work`. If one fails, the results before it are kept."""
    total = sum(part.item_count for part in work)
    done = 0
    prepared: list[P] = []
    with ExitStack() as all_scratch:
        last_scratch = ExitStack()
        for next_round in [*_groups(work, schedule.round_size), []]:
            scratch = all_scratch.enter_context(ExitStack())
            folder = scratch.enter_context(build.store.draft()).path
            shares = _shares_to_compute(prepared, schedule)
            calls = [_compute_call(build.store, model, schedule, copy, share) for copy, share in enumerate(shares)]
            for number, share in enumerate(_shares(next_round, CALLS_A_ROUND, schedule.least_call_size)):
                calls.append(partial(model.prepare, build.store, share, folder / str(number)))

            results: list[Any] = [None] * len(calls)
            build.reporter.progress(model.activity, done, total)
            for number, result in build.runner.as_completed(calls):
                results[number] = result
                if number < len(shares):
                    done += sum(part.item_count for part in shares[number])
                    build.reporter.progress(model.activity, done, total)
            _report(build, results[: len(shares)])
            prepared = [part for parts in results[len(shares) :] for part in parts]
            last_scratch.close()
            last_scratch = scratch
    build.reporter.progress(model.activity, total, total)


def copies_that_fit(size: int) -> int:
    """How many copies of a model of this many bytes fit in half of this machine's memory, and at least one."""
    return max(1, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2 // max(1, size))


def count_gpus(build: Build) -> int:
    """The GPUs that a worker has. On a cluster this process has none of them, and it never imports torch."""
    return build.runner.call_quietly([PinnedCall(0, _count_gpus_here)])[0]


def _count_gpus_here() -> int:
    from molecule_assets.engine.models import gpus

    return gpus.count_gpus()


def _shares_to_compute(prepared: list[P], schedule: Schedule) -> list[list[P]]:
    if schedule.sorts_by_size:
        prepared = sorted(prepared, key=lambda part: part.size)
    if schedule.copies:
        return _shares(prepared, schedule.copies, least_size=0)
    return _shares(prepared, CALLS_A_ROUND, schedule.least_call_size)


def _compute_call(store: Store, model: Model[W, P], schedule: Schedule, copy: int, share: list[P]) -> Call:
    call = partial(_compute, store, model, share, copy if schedule.claims_gpus else None)
    return PinnedCall(copy, call) if schedule.copies else call


def _compute(store: Store, model: Model[W, P], share: list[P], gpu: int | None) -> _Computed:
    """A worker's part of a round. An error is returned, so that the other workers' results are kept too."""
    if gpu is not None:
        from molecule_assets.engine.models.gpus import claim_gpu

        claim_gpu(gpu)
    results: dict[bytes, bytes] = {}
    started = time.monotonic()
    try:
        for name, result in model.compute(store, share):
            results[name] = result
            if time.monotonic() - started > PACK_SECONDS:
                _store(store, model, results)
                results = {}
                started = time.monotonic()
    except MoleculeError as error:
        _store(store, model, results)
        return _Computed([], error)
    _store(store, model, results)
    return _Computed(model.warnings(), None)


def _store(store: Store, model: Model[W, P], results: dict[bytes, bytes]) -> None:
    for source in inputs_in(model.sources):
        source.require_unchanged()
    if results:
        write_pack(store, model.cache_key, results)


def _report(build: Build, computed: list[_Computed]) -> None:
    """Give the workers' warnings, and raise the first error in the order of the work, whichever was met first."""
    for warnings, error in computed:
        for warning in warnings:
            build.notice(warning, is_warning=True)
        if error:
            raise error


def _groups(work: Sequence[W], size: float) -> list[list[W]]:
    """Consecutive parts of the work, in groups of at least `size`, but for the last."""
    groups: list[list[W]] = []
    filled = size
    for part in work:
        if filled >= size:
            groups.append([])
            filled = 0.0
        groups[-1].append(part)
        filled += part.size
    return groups


def _shares(work: Sequence[W], count: int, least_size: float) -> list[list[W]]:
    """At most `count` groups of about equal size."""
    return _groups(work, max(least_size, sum(part.size for part in work) / count + 1e-6))
