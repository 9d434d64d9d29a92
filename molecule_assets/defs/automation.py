"""Unattended builds: a sensor that reconciles the release with the sources, and a nightly run."""

import time
from dataclasses import dataclass
from functools import cache

import dagster as dg
import msgspec

from molecule_assets.errors import MoleculeError
from molecule_assets.recipe import Project, load_project
from molecule_assets.stages.changes import find_changes
from molecule_assets.store.lock import current_writer
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import current_release
from molecule_assets.store.snapshots import Snapshots

JOB_NAME = "build_release"
SENSOR_NAME = "sources_changed"
TICK_SECONDS = 10
MOST_ATTEMPTS = 3
# A growing file is a new input at every tick. Beside a lasting fault, that would fill the disk with unreleased work.
PATIENT_AFTER, PATIENT_SECONDS = 12, 900
START_UP_SECONDS = 60  # a started run that has not taken the lock after this long is dead
NOT_STARTED = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
STARTED = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
RELOAD = (
    "The recipe's domains have changed. Press Reload definitions in the UI, "
    "or restart the daemon if it does not reload within a minute."
)


@dataclass(frozen=True)
class Attempts:
    """The sensor's cursor: the runs it has asked for since the release last moved."""

    release: str | None = None
    total: int = 0
    latest: float = 0.0
    state: str = ""
    on_this_state: int = 0


def every_domain(project: Project) -> dict[str, str]:
    """The tags that make one run cover all partitions."""
    return {
        "dagster/asset_partition_range_start": project.domains[0],
        "dagster/asset_partition_range_end": project.domains[-1],
    }


def sources_sensor(loaded: Project) -> dg.SensorDefinition:
    snapshots = cache(Snapshots)  # kept between ticks, so that a touched file is hashed only once

    @dg.sensor(
        name=SENSOR_NAME,
        job_name=JOB_NAME,
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Asks for one run whenever the files or the recipe differ from what the current release read.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            project, store = load_project(loaded.root), Store.of(loaded.root)
            if project.domains != loaded.domains:
                return dg.SkipReason(RELOAD)
            if active := _active_run(context.instance) or current_writer(store):
                return dg.SkipReason(f"Waiting for {active} to finish.")
            changes = find_changes(project, snapshots(store).refreshed())
        except MoleculeError as error:
            return dg.SkipReason(str(error))
        if not changes.names:
            context.update_cursor(msgspec.json.encode(Attempts()).decode())
            return dg.SkipReason("The current release is up to date.")
        attempts = msgspec.json.decode(context.cursor or "{}", type=Attempts)
        if attempts.release != (release := current_release(store)):
            attempts = Attempts(release, state=attempts.state, on_this_state=attempts.on_this_state)
        count = attempts.on_this_state if attempts.state == changes.state else 0
        if count >= MOST_ATTEMPTS:
            return dg.SkipReason(
                f"{count} runs failed on these same inputs, so waiting for a change. {_last_failure(context.instance)}"
            )
        if attempts.total >= PATIENT_AFTER and time.time() - attempts.latest < PATIENT_SECONDS:
            return dg.SkipReason(
                f"{attempts.total} runs in a row failed, so trying only now and then. {_last_failure(context.instance)}"
            )
        context.update_cursor(
            msgspec.json.encode(Attempts(release, attempts.total + 1, time.time(), changes.state, count + 1)).decode()
        )
        # No run key: a file restored to earlier content would repeat one, and Dagster would skip the run.
        return dg.RunRequest(tags=every_domain(project) | {"changed": ", ".join(changes.names)[:200]})

    return sensor


def nightly_schedule(project: Project) -> dg.ScheduleDefinition:
    settings = project.recipe.schedule
    schedule = dg.schedule(
        settings.cron,
        job_name=JOB_NAME,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Rehashes every source, rebuilds what changed or was damaged, and verifies the release.",
    )

    def nightly() -> dg.RunRequest:
        repair = {"resources": {"build": {"config": {"repair": True}}}}
        return dg.RunRequest(tags=every_domain(project), run_config=repair)

    try:
        return schedule(nightly)
    except dg.DagsterInvalidDefinitionError:
        raise MoleculeError(
            f'molecule.toml: schedule.cron: "{settings.cron}" is not a cron line. Use five fields, such as "0 2 * * *".'
        ) from None


def _active_run(instance: dg.DagsterInstance) -> str | None:
    """A run of the job that has yet to take the lock. After that the lock tells, since a killed run stays "started"."""
    for record in instance.get_run_records(dg.RunsFilter(job_name=JOB_NAME, statuses=NOT_STARTED + STARTED)):
        age = time.time() - record.update_timestamp.timestamp()
        if record.dagster_run.status == dg.DagsterRunStatus.QUEUED or age < START_UP_SECONDS:
            return f"run {record.dagster_run.run_id}"
    return None


def _last_failure(instance: dg.DagsterInstance) -> str:
    runs = instance.get_runs(dg.RunsFilter(job_name=JOB_NAME, statuses=[dg.DagsterRunStatus.FAILURE]), limit=1)
    for run in runs:
        for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
            if failure := entry.get_dagster_event().step_failure_data.user_failure_data:
                return f"The last said: {failure.description}"
    return "See the last failed run."
