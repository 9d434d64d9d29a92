"""What a Dagster instance's history says of a project's runs and assets."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from molecule_assets.defs.failures import CHECK_FAILED, MAY_PASS
from molecule_assets.defs.placement import GENERATION, REPAIR_JOB_NAME, Placement
from molecule_assets.graph import STAGES

INTERRUPTED_TAG = "molecule/interrupted"  # on a run of a command that was ended by Ctrl-C, which Dagster calls failed
START_UP_SECONDS = 60  # a started run that has not taken the lock after this long is dead, or does not need it
CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


@dataclass(frozen=True)
class Stop:
    """A run, of any job, that failed or was cancelled before it had made all its assets of ours."""

    run_id: str
    started: float
    ended: float
    is_cancelled: bool
    may_pass: bool = False
    message: str = ""

    def has_tried(self, changed: float) -> bool:
        """Whether it stands for inputs that last `changed` at this time. A cancel holds for all that came before it."""
        return changed <= (self.ended if self.is_cancelled else self.started)

    def in_words(self) -> str:
        if self.is_cancelled:
            return f"Run {self.run_id[:8]} was cancelled."
        return f"Run {self.run_id[:8]} failed: {self.message}" if self.message else f"Run {self.run_id[:8]} failed."


def unfinished_runs(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> list[dg.RunRecord]:
    """The runs that were the last to plan one of these assets and have not made it, newest first."""
    ids = set()
    for record in instance.get_asset_records(keys):
        entry = record.asset_entry
        was_made = entry.last_materialization and entry.last_materialization.run_id == entry.last_run_id
        if entry.last_run_id and not was_made:
            ids.add(entry.last_run_id)
    return list(instance.get_run_records(dg.RunsFilter(run_ids=list(ids)))) if ids else []


def is_red(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> bool:
    """Whether the UI shows any of these assets as failed."""
    return any(record.dagster_run.is_failure for record in unfinished_runs(instance, keys))


def has_failed_partitions(instance: dg.DagsterInstance, placement: Placement) -> bool:
    """Whether any partition has failed. One stays red although a later run of other domains has succeeded."""
    partitions = placement.partitions()
    for name in [GENERATION, *(stage.name for stage in STAGES if stage.per_domain and stage.part_of is None)]:
        statuses = instance.get_status_by_partition(placement.key(name), placement.project.domains, partitions)
        if statuses and any(status is not None and status.value == "FAILED" for status in statuses.values()):
            return True
    return False


def starting_run(instance: dg.DagsterInstance, placement: Placement) -> str | None:
    """A run that has yet to take the lock. After that the lock tells, since a killed run stays "started"."""
    of_our_job = dg.RunsFilter(job_name=placement.job_name)
    for record in [*instance.get_run_records(of_our_job, limit=1), *unfinished_runs(instance, placement.built_keys)]:
        run = record.dagster_run
        is_new = time.time() - record.update_timestamp.timestamp() < START_UP_SECONDS
        if run.status == dg.DagsterRunStatus.QUEUED or (is_new and not run.is_finished):
            return f"run {run.run_id}"
    return None


def last_stop(instance: dg.DagsterInstance, placement: Placement) -> Stop | None:
    for record in unfinished_runs(instance, placement.built_keys):
        run = record.dagster_run
        ended = record.end_time or record.update_timestamp.timestamp()
        started = record.start_time or ended
        if run.status in CANCELLED or INTERRUPTED_TAG in run.tags:
            return Stop(run.run_id, started, ended, is_cancelled=True)
        if run.is_failure:
            return _failure(instance, placement, run.run_id, started, ended)
    return None


def _failure(instance: dg.DagsterInstance, placement: Placement, run_id: str, started: float, ended: float) -> Stop:
    """One that was not foreseen, such as a kill, may pass."""
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        found = entry.get_dagster_event().step_failure_data
        if found.error and found.error.cls_name == CHECK_FAILED:
            message = f"a check failed. Launch the job {placement.name(REPAIR_JOB_NAME)}."
            return Stop(run_id, started, ended, is_cancelled=False, message=message)
        failure = found.user_failure_data
        if failure and MAY_PASS in failure.metadata:
            may_pass, message = bool(failure.metadata[MAY_PASS].value), failure.description or ""
            return Stop(run_id, started, ended, is_cancelled=False, may_pass=may_pass, message=message)
    return Stop(run_id, started, ended, is_cancelled=False, may_pass=True)
