"""Materialize the whole graph in this process, as `molecule-assets build` does."""

import warnings
from collections.abc import Mapping

import dagster as dg
from sqlalchemy.exc import DatabaseError

from molecule_assets.defs import project_definitions
from molecule_assets.defs.automation import JOB_NAME, every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.engine.runner import Reporter
from molecule_assets.engine.workers import Workers
from molecule_assets.errors import MoleculeError
from molecule_assets.graph import STAGES
from molecule_assets.recipe import Project
from molecule_assets.sources.discover import discover
from molecule_assets.store.objects import Store

# Inside a notebook's event loop Dagster cannot run its own, which it does not need, and leaves this behind.
warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens' was never awaited", RuntimeWarning)
INTERRUPTS = {"DagsterExecutionInterruptedError", "KeyboardInterrupt"}


def materialize_everything(
    project: Project,
    reporter: Reporter,
    started: Workers | None,
    options: Mapping[str, bool],
    *,
    workers: int | None,
    scheduler: str | None,
    repair: bool,
) -> str:
    """Run every asset for every domain, with the stages' `options` by name. Returns the release's id."""
    job, store = project_definitions(project, reporter, started).resolve_job_def(JOB_NAME), Store.of(project.root)
    # Even a step with nothing to do costs Dagster a tenth of a second.
    optional = {stage.only_with for stage in STAGES if stage.only_with}
    absent = {kind for kind in optional if not discover(project, [kind]).every()}
    stages = [stage for stage in STAGES if stage.part_of is None and stage.only_with not in absent]
    steps = {
        stage.name: {"config": {stage.option.name: options[stage.option.name]}} for stage in stages if stage.option
    }
    selection = [dg.AssetKey(stage.name) for stage in stages] if absent else None
    config = {
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        "resources": {"build": {"config": {"workers": workers, "scheduler": scheduler, "repair": repair}}},
        "ops": steps,
    }
    try:
        with open_instance(store) as instance:
            result = job.execute_in_process(
                config, instance, raise_on_error=False, asset_selection=selection, tags=every_domain(project)
            )
    except DatabaseError as error:
        raise MoleculeError(
            f"Dagster's run history cannot be written ({error.orig}). The current release is whole. "
            "Free some disk space or, if the history is damaged, delete build/dagster."
        ) from None
    if not result.success:
        raise _explain(result)
    return str(result.asset_materializations_for_node("release")[0].metadata["key"].value)


def _explain(result: dg.ExecuteInProcessResult) -> BaseException:
    messages = []
    for event in result.all_events:
        error = getattr(event.event_specific_data, "error", None)
        if error and INTERRUPTS & {error.cls_name, error.cause and error.cause.cls_name}:
            return KeyboardInterrupt()
        if error and (event.is_step_failure or event.is_resource_init_failure):
            cause = error.cause or error
            if cause.cls_name == "Failure":
                messages.append(cause.message.partition(": ")[2].strip())
            elif cause.cls_name != "DagsterAssetCheckFailedError":
                messages.append(
                    f"{event.step_key}: {cause.message.strip()}\nThis is a bug. "
                    f"Run {result.run_id} in the UI has the details."
                )
    for check in result.get_asset_check_evaluations():
        if not check.passed and check.severity == dg.AssetCheckSeverity.ERROR:
            problems = check.metadata["problems"].value
            messages.append(
                f"The check {check.check_name} failed, so nothing was released. {problems}. Run: "
                "molecule-assets build --repair"
            )
    return MoleculeError("\n".join(dict.fromkeys(messages)) or f"Run {result.run_id} failed. The UI has the details.")
