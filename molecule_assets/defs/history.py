"""What a Dagster instance's history says of a project's runs and assets."""

from collections.abc import Sequence

import dagster as dg

from molecule_assets.defs.placement import GENERATION, Placement
from molecule_assets.graph import STAGES


def last_run(instance: dg.DagsterInstance, job_name: str) -> dg.DagsterRun | None:
    return next(iter(instance.get_runs(dg.RunsFilter(job_name=job_name), limit=1)), None)


def red_assets(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> list[dg.AssetKey]:
    """The assets that a failed run, of any job, was the last to try and did not make."""
    unmade: dict[str, list[dg.AssetKey]] = {}
    for record in instance.get_asset_records(keys):
        entry = record.asset_entry
        was_made = entry.last_materialization and entry.last_materialization.run_id == entry.last_run_id
        if entry.last_run_id and not was_made:
            unmade.setdefault(entry.last_run_id, []).append(entry.asset_key)
    if not unmade:
        return []
    failed = instance.get_runs(dg.RunsFilter(run_ids=list(unmade), statuses=[dg.DagsterRunStatus.FAILURE]))
    return [key for run in failed for key in unmade[run.run_id]]


def has_failed_partitions(instance: dg.DagsterInstance, placement: Placement) -> bool:
    """Whether any partition has failed. One stays red although a later run of other domains has succeeded."""
    partitions = placement.partitions()
    for name in [GENERATION, *(stage.name for stage in STAGES if stage.per_domain and stage.part_of is None)]:
        statuses = instance.get_status_by_partition(placement.key(name), placement.project.domains, partitions)
        if statuses and any(status is not None and status.value == "FAILED" for status in statuses.values()):
            return True
    return False


def failure_of(instance: dg.DagsterInstance, run: dg.DagsterRun | None) -> str:
    """Why a run failed, or where to look, as a sentence for a skip reason."""
    if run and run.is_failure:
        for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
            failure = entry.get_dagster_event().step_failure_data.user_failure_data
            if failure:
                return f"The last said: {failure.description}"
    return f"See run {run.run_id}." if run else ""
