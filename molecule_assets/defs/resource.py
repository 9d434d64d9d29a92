"""The `build` resource: a run's hold on the store, and its workers."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from logging import Logger, getLogger
from pathlib import Path
from typing import Any

import dagster as dg

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.reporting import Reporter
from molecule_assets.defs.dagster_private import assets_of_run, runs_in_one_process
from molecule_assets.defs.failures import with_the_job
from molecule_assets.defs.instance import close_abandoned_runs, prune_runs
from molecule_assets.defs.loading import checked
from molecule_assets.defs.placement import REPAIR_JOB_NAME, Placement
from molecule_assets.engine.stages.build import Build, Request, open_build
from molecule_assets.engine.workers import LocalWorkers, Workers
from molecule_assets.graph import STAGES
from molecule_assets.recipe.asking import Allowance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store

BUILD = "build"  # the resource's key
PROGRESS_EVERY_SECONDS = 10
OPTIONS = {
    "workers": dg.Field(
        dg.Noneable(int), default_value=None, description="Worker processes. By default, one for each core."
    ),
    "scheduler": dg.Field(
        dg.Noneable(str), default_value=None, description="A Dask scheduler's address, to run there."
    ),
    "all_in_one_step": dg.Field(
        bool, default_value=False, description="Have release run every stage. `build` does so if nothing has changed."
    ),
    "repair": dg.Field(
        bool, default_value=False, description="Rehash every source and cached object, and verify the release."
    ),
}


class LogReporter:
    def __init__(self, log: Logger, placement: Placement) -> None:
        self.log = log
        self._placement = placement
        self._last = time.monotonic()

    def progress(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._last > PROGRESS_EVERY_SECONDS:
            self._last = time.monotonic()
            self.log.info(f"{activity}: {done:,} of {total:,}")

    def notice(self, message: str) -> None:
        self.log.warning(with_the_job(self._placement, message))

    warning = notice


class StoreHold:
    """A run's hold on the store, which its first step takes.

    A run of our assets alone, in one process, keeps it to the end. In any other, each step takes it anew:
    the user's steps may write the files that ours read, or train for hours, which must not hold up other builds.
    """

    def __init__(
        self, placement: Placement, options: Mapping[str, Any], reporter: Reporter | None, started: Workers | None
    ) -> None:
        self._placement = placement
        self._options = options
        self._reporter = reporter
        self._started = started
        self._stack = ExitStack()
        self._log = LogReporter(getLogger(__name__), placement)
        self._build: Build | None = None
        self.allowance: Allowance | None = None  # as in Request. `teacher_generation` sets it
        self._has_repaired = False  # if it was asked to

    @contextmanager
    def step(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        is_for_one_step = not (
            runs_in_one_process(context) and assets_of_run(context) <= set(self._placement.built_keys)
        )
        self._log.log = context.log  # so that each message is its own step's
        try:
            yield self._build or self._take(context, is_for_one_step)
        finally:
            if is_for_one_step:
                self.let_go()

    @contextmanager
    def for_a_while(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        """The store for a part of a step, which lets other builds run between such parts."""
        try:
            yield self._take(context, is_for_one_step=True, may_repair=not self._has_repaired)
        finally:
            self.let_go()

    @property
    def is_all_in_one_step(self) -> bool:
        return bool(self._options["all_in_one_step"])

    def reporter_for(self, context: dg.AssetExecutionContext) -> Reporter:
        self._log.log = context.log
        return self._reporter or self._log

    def let_go(self) -> None:
        self._build = None
        self._stack.close()

    def _take(self, context: dg.AssetExecutionContext, is_for_one_step: bool, *, may_repair: bool = True) -> Build:
        """Lock the store and open a build, which stay so until `let_go`."""
        root = self._placement.project.root
        run = context.run
        instance = context.instance
        checked(load_project(root))
        workers = self._started or _workers(root, self._options["workers"], self._options["scheduler"])
        # One of the user's steps may have written a file since the run started.
        started = time.time() if is_for_one_step else _start_of(instance, run)
        request_id = _request_id(instance, run, self._placement.key("release"))
        repair = self._options["repair"] or context.job_name == self._placement.name(REPAIR_JOB_NAME)
        request = Request(
            repair=repair and may_repair,
            id=request_id,
            shares_the_store=is_for_one_step,
            started=started,
            allowance=self.allowance,
        )
        who = f"{'a step of ' if is_for_one_step else ''}run {run.run_id}"
        with ExitStack() as stack:
            build = stack.enter_context(open_build(root, STAGES, workers, self._reporter or self._log, request, who))
            if not is_for_one_step:
                stack.enter_context(close_abandoned_runs(instance, build.store, run.run_id))
            prune_runs(instance, build.store)
            self._stack = stack.pop_all()
            self._build = build
            self._has_repaired = True
        return build


def build_resource(placement: Placement, reporter: Reporter | None, started: Workers | None) -> dg.ResourceDefinition:
    @dg.resource(config_schema=OPTIONS, description="Holds the store's lock, and the workers, for one run.")
    def build(context: dg.InitResourceContext) -> Iterator[StoreHold]:
        hold = StoreHold(placement, context.resource_config, reporter, started)
        try:
            yield hold
        finally:
            hold.let_go()

    return build


def _request_id(instance: dg.DagsterInstance, run: dg.DagsterRun, release: dg.AssetKey) -> str:
    """A backfill's id, or that of a run and its re-executions. Empty if they stop short of the release."""
    request = run.root_run_id or run.run_id
    selection = run.asset_selection
    backfill_id = run.tags.get("dagster/backfill")
    if backfill_id:
        backfill = instance.get_backfill(backfill_id)
        request = backfill_id
        selection = set(backfill.asset_selection or ()) if backfill else None
    return request if not selection or release in selection else ""


def _start_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    """When a run started, or else its backfill or the run that it executes again, where it has one."""
    backfill_id = run.tags.get("dagster/backfill")
    backfill = instance.get_backfill(backfill_id) if backfill_id else None
    if backfill:
        return backfill.backfill_timestamp
    record = instance.get_run_record_by_id(run.root_run_id or run.run_id)
    return record.start_time if record and record.start_time else time.time()


def _workers(root: Path, count: int | None, scheduler: str | None) -> Workers:
    """A cluster's workers or local ones. Asking for a number of workers overrules the recipe's cluster."""
    if count is not None and count < 1:
        raise MoleculeError("workers must be at least 1.")
    address = scheduler
    if not address and not count:
        address = load_project(root).recipe.cluster.scheduler
    if address:
        from molecule_assets.engine.cluster import ClusterWorkers

        return ClusterWorkers(address, Store.of(root))
    return LocalWorkers(count)
