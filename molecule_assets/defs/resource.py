"""The `build` resource: a run's hold on the store, and its workers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import Logger
from pathlib import Path

import dagster as dg

from molecule_assets.defs.instance import close_abandoned_runs, prune_runs
from molecule_assets.engine.runner import Reporter
from molecule_assets.engine.workers import LocalWorkers, Workers
from molecule_assets.errors import MoleculeError, describe_os_error
from molecule_assets.graph import STAGES
from molecule_assets.recipe import load_project
from molecule_assets.stages.build import Build, Request, open_build
from molecule_assets.store.objects import Store

PROGRESS_EVERY_SECONDS = 10
OPTIONS = {
    "workers": dg.Field(
        dg.Noneable(int), default_value=None, description="Worker processes. By default, one for each core."
    ),
    "scheduler": dg.Field(
        dg.Noneable(str), default_value=None, description="A Dask scheduler's address, to run there."
    ),
    "repair": dg.Field(
        bool, default_value=False, description="Rehash every source and cached object, and verify the release."
    ),
}


class LogReporter:
    def __init__(self, log: Logger) -> None:
        self._log = log
        self._last = time.monotonic()

    def progress(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._last > PROGRESS_EVERY_SECONDS:
            self._last = time.monotonic()
            self._log.info(f"{activity}: {done:,} of {total:,}")

    def notice(self, message: str) -> None:
        self._log.warning(message)

    warning = notice


@contextmanager
def plain_failures() -> Iterator[None]:
    """Show a problem that the user can fix as a Dagster failure, without our stack behind it."""
    try:
        yield
    except MoleculeError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    except OSError as error:
        raise dg.Failure(describe_os_error(error)) from None


def build_resource(root: Path, reporter: Reporter | None, started: Workers | None) -> dg.ResourceDefinition:
    @dg.resource(config_schema=OPTIONS, description="Holds the store's lock, and the workers, for one run.")
    def build(context: dg.InitResourceContext) -> Iterator[Build]:
        assert context.log and context.run and context.instance
        options, run_id = context.resource_config, context.run.run_id
        with ExitStack() as stack:
            with plain_failures():
                workers = started or _workers(root, options["workers"], options["scheduler"])
                request = Request(options["repair"], _request_id(context.instance, context.run))
                told = reporter or LogReporter(context.log)
                opened = stack.enter_context(open_build(root, STAGES, workers, told, request, f"run {run_id}"))
                stack.enter_context(close_abandoned_runs(context.instance, opened.store, run_id))
                prune_runs(context.instance, opened.store)
            yield opened

    return build


def _request_id(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """A backfill's id, or that of a run and its re-executions. Empty if they stop short of the release."""
    request, selection = run.root_run_id or run.run_id, run.asset_selection
    if backfill_id := run.tags.get("dagster/backfill"):
        backfill = instance.get_backfill(backfill_id)
        request, selection = backfill_id, set(backfill.asset_selection or ()) if backfill else None
    return request if not selection or dg.AssetKey("release") in selection else ""


def _workers(root: Path, count: int | None, scheduler: str | None) -> Workers:
    """Asking for a number of workers overrules the recipe's cluster."""
    if count is not None and count < 1:
        raise MoleculeError("workers must be at least 1.")
    if address := scheduler or (None if count else load_project(root).recipe.cluster.scheduler):
        from molecule_assets.engine.cluster import ClusterWorkers

        return ClusterWorkers(address, Store.of(root))
    return LocalWorkers(count)
