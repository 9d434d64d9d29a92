"""Every use of a private Dagster name. pyproject.toml bounds Dagster's version for the sake of this file.

None has a public equivalent. The SQLite event log has no public class to extend and no setting that keeps its
connections open, `dagster.yaml` can switch off compute logs only by naming a private module, a step is not told
what else its run holds or how it is executed, and only the event log knows a check's last result.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import dagster as dg
from dagster._core.storage.event_log import SqliteEventLogStorage
from sqlalchemy import Connection, Engine, create_engine, event

NO_COMPUTE_LOGS = """\
compute_logs:  # steps print nothing, and capturing it starts four processes a run
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager"""


def assets_of_run(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    return set(context.job_def.asset_layer.selected_asset_keys)


def runs_in_one_process(context: dg.AssetExecutionContext) -> bool:
    executor = context.get_step_execution_context().resolved_run_config.execution.execution_engine_name
    return (executor or context.job_def.executor_def.name) in ("in_process", "execute_in_process_executor")


class LastEvaluation(NamedTuple):
    evaluation: dg.AssetCheckEvaluation
    is_shown: bool  # false if a later run has planned the check, and not reached it


def last_evaluations(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, LastEvaluation]:
    """For those of the checks that have ever been evaluated."""
    found = {}
    for key, summary in instance.event_log_storage.get_asset_check_summary_records(keys).items():
        last, completed = summary.last_check_execution_record, summary.last_completed_check_execution_record
        if last and completed and completed.evaluation:
            found[key] = LastEvaluation(completed.evaluation, is_shown=last.id == completed.id)
    return found


class KeptOpenEventLog(SqliteEventLogStorage):
    """Dagster's SQLite event log, with its connections kept open. The UI reads its files with the stock class.

    The stock class makes an engine for every event, and so compiles its SQL and checkpoints its journal each
    time. That makes the reference build 29% longer. Should Dagster rename `_connect`, this class simply stops helping.
    """

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, object]) -> Self:
        return cls(str(config_value["base_dir"]), inst_data)

    @cached_property
    def _engines(self) -> dict[str, Engine]:
        return {}

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Connection]:
        with self._db_lock:
            if shard not in self._engines:
                engine = create_engine(self.conn_string_for_shard(shard), connect_args={"timeout": 30})
                # In WAL mode a power cut can then lose the last events, but cannot corrupt the log.
                event.listen(engine, "connect", lambda sqlite, _: sqlite.execute("PRAGMA synchronous = NORMAL"))
                self._initdb(engine)
                self._engines[shard] = engine
            with self._engines[shard].begin() as connection:
                yield connection

    def dispose(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
        super().dispose()
