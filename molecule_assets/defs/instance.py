"""The Dagster instance that holds a project's run history, and its upkeep."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
import yaml
from sqlalchemy.exc import DatabaseError

from molecule_assets.core.errors import MoleculeError
from molecule_assets.defs.dagster_private import NO_COMPUTE_LOGS, KeptOpenEventLog
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.objects import Store

KEEP_RUNS = 1000
SETTINGS_FILE = "dagster.yaml"
STORAGE_KEYS = {"storage", "run_storage", "event_log_storage", "schedule_storage"}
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


def instance_home(store: Store) -> Path:
    """`DAGSTER_HOME` if that is set. Otherwise a folder of the store, which this makes ready.

    If the dagster.yaml beside the recipe names a storage, the history goes there, as that of Dagster's commands does.
    """
    given = os.environ.get("DAGSTER_HOME")
    if given:
        home = Path(given).expanduser().resolve()
        if not home.is_dir():
            raise MoleculeError(f"DAGSTER_HOME is {given}, which is no folder. Create it, or unset DAGSTER_HOME.")
        return home
    settings = _settings_in(store.root.parent)
    is_elsewhere = not STORAGE_KEYS.isdisjoint(settings)
    home = own_home(store) / "with_storage" if is_elsewhere else own_home(store)
    home.mkdir(parents=True, exist_ok=True)
    if is_elsewhere:
        with suppress(KeyError, TypeError):  # `build` and `ui` run in different folders
            sqlite = settings["storage"]["sqlite"]
            sqlite["base_dir"] = str(store.root.parent / Path(sqlite["base_dir"]).expanduser())
        replace_file(home, home / SETTINGS_FILE, yaml.safe_dump(yaml.safe_load(INSTANCE_SETTINGS) | settings).encode())
    elif not (home / SETTINGS_FILE).exists():
        replace_file(home, home / SETTINGS_FILE, INSTANCE_SETTINGS.encode())
    return home


def open_instance(store: Store) -> dg.DagsterInstance:
    home = instance_home(store)
    try:
        if os.environ.get("DAGSTER_HOME"):
            return dg.DagsterInstance.from_config(str(home))
        with (home / "setup.lock").open("ab") as lock:  # two first builds would both create the tables
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_ours(store, home):
                return dg.DagsterInstance.from_config(str(home))
            event_log = {
                "module": KeptOpenEventLog.__module__,
                "class": KeptOpenEventLog.__name__,
                "config": {"base_dir": f"{home}/history/runs/"},
            }
            return dg.DagsterInstance.local_temp(str(home), overrides={"event_log_storage": event_log})
    except (OSError, DatabaseError):
        raise
    except Exception as error:  # noqa: BLE001 - each storage's library raises its own
        folder = store.root.parent if home.parent == own_home(store) else home
        causes = [cause.message for cause in getattr(error, "errors", ())] or [str(error)]
        raise MoleculeError(
            f"{folder / SETTINGS_FILE}: Dagster cannot open this instance ({' '.join(causes[0].split())[:500]}). "
            "Correct the file, and check that its database is running and that its package is installed."
        ) from None


@contextmanager
def close_abandoned_runs(
    instance: dg.DagsterInstance, store: Store, run_id: str, lock: str = "running"
) -> Iterator[None]:
    """Fail the run that was killed while it held a lock, if any, and note this run as the holder for the block.

    A killed run would stay "started" for ever, and take a slot in the queue.
    """
    note = store.root / lock
    abandoned = instance.get_run_by_id(note.read_text(errors="replace")) if note.exists() else None
    if abandoned and not abandoned.is_finished and abandoned.run_id != run_id:
        instance.report_run_failed(abandoned, "This run's process was killed. It released nothing that was not whole.")
    replace_file(store.scratch, note, run_id.encode())
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def prune_runs(instance: dg.DagsterInstance, store: Store) -> None:
    """Bound the history of our own instance. Any other belongs to the user."""
    home = Path(instance.root_directory)
    if not _is_ours(store, home):
        return
    extra = instance.get_runs_count() - KEEP_RUNS
    if extra <= 0:
        return
    for run in instance.get_runs(limit=extra, ascending=True):
        instance.delete_run(run.run_id)
        shutil.rmtree(home / "storage" / run.run_id, ignore_errors=True)
        for events in (home / "history" / "runs").glob(f"{run.run_id}.db*"):
            events.unlink()


def _is_ours(store: Store, home: Path) -> bool:
    """Whether its history is the SQLite files in the store, and so is this project's alone."""
    return home == own_home(store) and STORAGE_KEYS.isdisjoint(_settings_in(home))


def _settings_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load((folder / SETTINGS_FILE).read_bytes()) or {})
    except FileNotFoundError:
        return {}
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise MoleculeError(f"{folder / SETTINGS_FILE}: is not a YAML table ({error}). Correct it.") from None
