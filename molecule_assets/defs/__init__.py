"""The Dagster side: assets, checks, the sensor and the schedule. The assets follow from graph.py."""

import dagster as dg

from molecule_assets.defs.assets import project_assets
from molecule_assets.defs.automation import JOB_NAME, nightly_schedule, sources_sensor
from molecule_assets.defs.resource import build_resource
from molecule_assets.engine.runner import Reporter
from molecule_assets.engine.workers import Workers
from molecule_assets.recipe import Project


def project_definitions(
    project: Project, reporter: Reporter | None = None, workers: Workers | None = None
) -> dg.Definitions:
    """A run in this process may bring its own `reporter`, and `workers` that it has already started."""
    job = dg.define_asset_job(JOB_NAME, description="Rebuild what has changed, for every domain, and release it.")
    return dg.Definitions(
        assets=project_assets(project),
        jobs=[job],
        sensors=[sources_sensor(project)],
        schedules=[nightly_schedule(project)],
        resources={"build": build_resource(project.root, reporter, workers)},
        # One process holds the store's lock for the whole run. Chunks are spread over workers, not steps.
        executor=dg.in_process_executor,
    )
