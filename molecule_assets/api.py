"""`molecule_assets.build` and `molecule_assets.ask`: those commands, for a script or a notebook."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from molecule_assets.core.errors import MoleculeError, describe_os_error
from molecule_assets.core.terminal import Progress
from molecule_assets.engine.stages.build import Build, Request, open_build
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.reading.discovery.discover import discover
from molecule_assets.reading.discovery.entries import remote_entries
from molecule_assets.reading.discovery.strays import require_data
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import RECIPE_FILE, Project, load_project
from molecule_assets.release.reader import Release, open_release
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

if TYPE_CHECKING:
    from molecule_assets.distilling.asking.result import AskResult

BYTES_FOR_A_WORKER = 1 << 18  # of new text. For less, starting another only slows Dagster's own start


def build(
    project: str | os.PathLike[str] = ".",
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    retrain_tokenizer: bool = False,
    refit_codec: bool = False,
    repair: bool = False,
) -> Release:
    """Rebuild what has changed in a project, release it, and return that release, open.

    It runs the same Dagster graph as `molecule-assets build`, whose flags these options are, and prints progress and
    notes to stderr. A problem that you can fix raises MoleculeError, and leaves the last release as it was.
    """
    options = {"retrain": bool(retrain_tokenizer), "refit": bool(refit_codec)}
    with _plain_os_errors(), Progress() as progress:
        loaded = load_project(os.fspath(project))

        def on_asked(result: "AskResult") -> None:
            if result.tallies:
                progress.notice(result.in_words())

        release = _materialize(
            loaded, progress, on_asked, workers, scheduler=scheduler, options=options, repair=bool(repair)
        )
        return open_release(loaded.root, release)


def ask(
    project: str | os.PathLike[str] = ".",
    *,
    dry_run: bool = False,
    max_cost: float | None = None,
    max_requests: int | None = None,
    write_batch: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> "AskResult":
    """Ask a project's teachers what its journal lacks, and then build it, as `molecule-assets ask` does.

    With `dry_run` or `write_batch`, nothing is sent and nothing is released.
    """
    from molecule_assets.distilling.asking.rounds import AskRun
    from molecule_assets.graph import STAGES

    caps = Caps.of(max_cost, max_requests)
    with _plain_os_errors(), Progress() as progress:
        loaded = load_project(os.fspath(project))
        if not loaded.recipe.asks:
            raise MoleculeError(
                f"{loaded.root / RECIPE_FILE}: asks no teacher. Add [teachers.<name>] with a url and a model, and give "
                'a domain ask = [{ teacher = "<name>" }].'
            )
        if dry_run or write_batch:
            _require_workers(workers)
            opened = partial(open_build, loaded.root, STAGES, LocalWorkers(workers), progress, Request(), "an ask")
            run = AskRun(loaded, loaded.domains, caps, opened, progress)
            result = run.write_batches(Path(write_batch).expanduser()) if write_batch and not dry_run else run.dry_run()
            if loaded.recipe.pays_for_logprobs:
                with opened() as build:
                    return result.with_scoring(*_plan_of_scoring(build))
            return result
        results: list[AskResult] = []
        try:
            _materialize(loaded, progress, results.append, workers, caps=caps)
        except MoleculeError:
            for result in results:  # the asking is done, and it is the build that failed
                if result.tallies:
                    progress.notice(result.after_the_build().in_words())
            raise
        return results[0].after_the_build()


def _plan_of_scoring(build: Build) -> tuple[int, float]:
    from molecule_assets.shards.logprobs.stage import LogprobStage

    stage = build.stage(LogprobStage)
    for earlier in build.text_stages_before(stage):
        build.run(earlier.name)
    return stage.plan_of_payment(build)


def _materialize(
    project: Project,
    progress: Progress,
    on_asked: Callable[["AskResult"], None],
    workers: int | None,
    *,
    scheduler: str | None = None,
    options: dict[str, bool] | None = None,
    repair: bool = False,
    caps: Caps | None = None,
) -> str:
    _require_workers(workers)
    store = Store.of(project.root)
    sources = None if remote_entries(project.recipe) else discover(project)
    if sources and not store.root.exists():
        require_data(project, sources)  # before we leave a store in what may be the wrong folder
    with closing(LocalWorkers(workers)) as local:
        is_local = not scheduler and bool(workers or not project.recipe.cluster.scheduler)
        snapshots = Snapshots(store)
        changed = [source.path for source in sources.every() if not snapshots.has_seen(source.path)] if sources else []
        if is_local and changed:  # there is work, so start on it while Dagster loads
            most = 1 + sum(map(snapshots.new_bytes, changed)) // BYTES_FOR_A_WORKER
            local.start("molecule_assets.warm_up:warm_up", str(project.root), most)
        from molecule_assets.defs.run import materialize_everything  # importing Dagster takes a second

        return materialize_everything(
            project,
            sources,
            progress,
            local if is_local else None,
            options or {},
            workers=workers,
            scheduler=scheduler,
            repair=repair,
            caps=caps,
            on_asked=on_asked,
        )


def _require_workers(workers: int | None) -> None:
    if workers is not None and (type(workers) is not int or workers < 1):
        raise MoleculeError(f"workers is {workers!r}. Give a whole number above 0, or leave it out.")


@contextmanager
def _plain_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MoleculeError(describe_os_error(error)) from error
