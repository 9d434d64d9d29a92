"""Unattended builds: a sensor that keeps the release up with the sources, and a nightly run."""

from dataclasses import replace

import dagster as dg
import msgspec

from molecule_assets.defs.domains import every_domain
from molecule_assets.defs.history import has_failed_partitions, is_red, last_stop, starting_run
from molecule_assets.defs.placement import Placement
from molecule_assets.defs.resource import BUILD
from molecule_assets.defs.sensor_checks import Behind, checks_to_report
from molecule_assets.defs.standing import in_words, some_names, wait_for
from molecule_assets.defs.watching import Watch, follow, look_at
from molecule_assets.store.lock import current_writer
from molecule_assets.store.objects import Store

SENSOR_NAME = "sources_changed"
TICK_SECONDS = 10
UP_TO_DATE = "The current release is up to date."


def sources_sensor(placement: Placement) -> dg.SensorDefinition:
    @dg.sensor(
        name=placement.name(SENSOR_NAME),
        job_name=placement.job_name,
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Asks for one run whenever the files or the recipe differ from what the current release read.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        watch = msgspec.json.decode(context.cursor or "{}", type=Watch)
        result, watch = _tick(placement, context.instance, watch)
        context.update_cursor(msgspec.json.encode(watch).decode())
        return result

    return sensor


def _tick(placement: Placement, instance: dg.DagsterInstance, watch: Watch) -> tuple[dg.SensorResult, Watch]:
    active = starting_run(instance, placement) or current_writer(Store.of(placement.project.root))
    if active:
        return dg.SensorResult(skip_reason=f"Waiting for {active} to finish."), watch
    look = look_at(placement.project, watch.remote)
    stop = last_stop(instance, placement)
    if look.changed or is_red(instance, placement.built_keys) or has_failed_partitions(instance, placement):
        watch = follow(watch, look, stop)
        wait = wait_for(look, watch, stop)
        if wait is None:
            # No run key: a file restored to earlier content would repeat one, and Dagster would skip the run.
            changed = some_names(look.changed) or "nothing, but a run failed"
            request = dg.RunRequest(tags=every_domain(placement.project) | {"changed": changed})
            return dg.SensorResult([request]), replace(watch, tries=watch.tries + 1, last_try=look.time)
        reason = in_words(placement, look, wait)
        behind = Behind(reason, needs_the_user=wait.until is None) if look.changed else None
    else:
        watch = Watch(looked=look.time, remote=look.remote)
        reason, behind = UP_TO_DATE, None
    strays = look.strays()
    checks = checks_to_report(placement, instance, behind, strays, stop)
    return dg.SensorResult(skip_reason="\n".join([reason, *(strays or ())]), asset_events=checks), watch


def nightly_schedule(placement: Placement) -> dg.ScheduleDefinition:
    settings = placement.project.recipe.schedule

    @dg.schedule(
        settings.cron,
        name=placement.name("nightly"),
        job_name=placement.job_name,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Rehashes every source, rebuilds what changed or was damaged, and verifies the release.",
    )
    def nightly() -> dg.RunRequest:
        repair = {"resources": {placement.name(BUILD): {"config": {"repair": True}}}}
        return dg.RunRequest(tags=every_domain(placement.project), run_config=repair)

    return nightly
