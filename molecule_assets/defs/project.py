"""One project's assets, job, sensor, schedule and resources."""

import os
from collections.abc import Collection, Sequence
from functools import partial

import dagster as dg

from molecule_assets.core.reporting import Reporter
from molecule_assets.defs.asking import OnAsked, generation_asset
from molecule_assets.defs.assets import project_assets
from molecule_assets.defs.automation import nightly_schedule, sources_sensor
from molecule_assets.defs.loading import checked, load_despite_mistakes
from molecule_assets.defs.placement import (
    ASK_JOB_NAME,
    JOB_NAME,
    REFIT_JOB_NAME,
    REPAIR_JOB_NAME,
    RETRAIN_JOB_NAME,
    Placement,
    Upstream,
    place,
)
from molecule_assets.defs.release_input import RELEASES, ReleaseLoader
from molecule_assets.defs.resource import BUILD, build_resource
from molecule_assets.engine.workers import Workers
from molecule_assets.recipe.project import Project

JOBS = {
    JOB_NAME: "Rebuild what has changed, for every domain, and release it.",
    ASK_JOB_NAME: "Ask the teachers what is still wanted, which costs money, and then build.",
    RETRAIN_JOB_NAME: "Build with a new tokenizer. The ids change, so old checkpoints will not fit.",
    REFIT_JOB_NAME: "Build with a new speech codebook. The codes change, so old checkpoints will not fit.",
    REPAIR_JOB_NAME: "Rehash every source and cached result, rebuild what is damaged, and verify the release.",
}


def project_definitions(
    project: str | os.PathLike[str] | Project = ".",
    *,
    key_prefix: str | Sequence[str] | None = None,
    deps: Upstream | None = None,
    automate: bool = True,
) -> dg.Definitions:
    """The graph of the project in this folder, for `Definitions.merge`.

    `key_prefix` goes before every asset's key, and before the names of the job, sensor, schedule and resources.
    `deps` gives, for a file asset such as "teacher_files", the assets that write those files. Without `automate`
    there is no sensor and no schedule. An asset that takes `release` as an input is given the open Release.
    """
    loaded = checked(project) if isinstance(project, Project) else load_despite_mistakes(project)
    return definitions_of(place(loaded, key_prefix, deps), automate=automate)


def standalone_definitions(folder: str) -> dg.Definitions:
    """A project's definitions, with the executor for the jobs that Dagster makes itself, as from the Lineage page."""
    return dg.Definitions.merge(project_definitions(folder), dg.Definitions(executor=dg.in_process_executor))


def definitions_of(
    placement: Placement,
    *,
    automate: bool,
    jobs: Collection[str] = tuple(JOBS),
    reporter: Reporter | None = None,
    workers: Workers | None = None,
    on_asked: OnAsked | None = None,
) -> dg.Definitions:
    """The definitions of a placed project. A run in this process may bring its `reporter`, and started `workers`."""
    job = partial(
        dg.define_asset_job,
        selection=dg.AssetSelection.assets(*placement.built_keys),
        executor_def=dg.in_process_executor,  # chunks are spread over workers, so steps gain nothing by it
    )
    return dg.Definitions(
        assets=[*project_assets(placement), generation_asset(placement, on_asked)],
        jobs=[job(placement.name(name), description=JOBS[name]) for name in jobs],
        sensors=[sources_sensor(placement)] if automate else [],
        schedules=[nightly_schedule(placement)] if automate else [],
        resources={
            placement.name(BUILD): build_resource(placement, reporter, workers),
            placement.name(RELEASES): ReleaseLoader(placement.project.root),
        },
    )
