"""The local Dagster instance that holds a project's run history, and its upkeep."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from molecule_assets.defs.dagster_private import NO_COMPUTE_LOGS, KeptOpenEventLog
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.objects import Store

KEEP_RUNS = 1000
INSTANCE_SETTINGS = f"""\
telemetry:
  enabled: false
nux:
  enabled: false
{NO_COMPUTE_LOGS}
retention:
  sensor:
    purge_after_days: 7
"""


def own_home(store: Store) -> Path:
    return store.root / "dagster"


def open_instance(store: Store) -> dg.DagsterInstance:
    """The instance in `DAGSTER_HOME` if that is set, else the project's own, on SQLite."""
    if os.environ.get("DAGSTER_HOME"):
        return dg.DagsterInstance.get()
    home = own_home(store)
    home.mkdir(parents=True, exist_ok=True)
    with (home / "setup.lock").open("ab") as lock:  # two first builds would both create the tables
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "dagster.yaml").exists():
            replace_file(home, home / "dagster.yaml", INSTANCE_SETTINGS.encode())
        event_log = {
            "module": KeptOpenEventLog.__module__,
            "class": KeptOpenEventLog.__name__,
            "config": {"base_dir": f"{home}/history/runs/"},
        }
        return dg.DagsterInstance.local_temp(str(home), overrides={"event_log_storage": event_log})


@contextmanager
def close_abandoned_runs(instance: dg.DagsterInstance, store: Store, run_id: str) -> Iterator[None]:
    """A killed run stays "started" for ever, and takes a slot in the queue. The lock's next holder knows better."""
    note = store.root / "running"
    abandoned = instance.get_run_by_id(note.read_text(errors="replace")) if note.exists() else None
    if abandoned and not abandoned.is_finished:
        instance.report_run_failed(abandoned, "This run's process was killed. It released nothing that was not whole.")
    replace_file(store.scratch, note, run_id.encode())
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def prune_runs(instance: dg.DagsterInstance, store: Store) -> None:
    """Bound the history of our own instance. Any other belongs to the user."""
    home = own_home(store)
    if Path(instance.root_directory) != home or (extra := instance.get_runs_count() - KEEP_RUNS) <= 0:
        return
    for run in instance.get_runs(limit=extra, ascending=True):
        instance.delete_run(run.run_id)
        shutil.rmtree(home / "storage" / run.run_id, ignore_errors=True)
        for events in (home / "history" / "runs").glob(f"{run.run_id}.db*"):
            events.unlink()
