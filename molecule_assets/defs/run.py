"""Materialize the whole graph in this process, as `molecule-assets build` does."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dagster as dg
from msgspec.structs import asdict
from sqlalchemy.exc import DatabaseError

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.reporting import Reporter
from molecule_assets.core.version import code_version
from molecule_assets.defs.asking import OnAsked, why_nothing_is_sent
from molecule_assets.defs.domains import AT_FAULT, every_domain
from molecule_assets.defs.failures import CHECK_FAILED, without_the_job
from molecule_assets.defs.history import INTERRUPTED_TAG, is_red
from molecule_assets.defs.instance import open_instance
from molecule_assets.defs.loading import checked
from molecule_assets.defs.pages import show_idle
from molecule_assets.defs.placement import ASK_JOB_NAME, GENERATION, JOB_NAME, Placement
from molecule_assets.defs.project import definitions_of
from molecule_assets.defs.resource import BUILD
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.workers import Workers
from molecule_assets.graph import STAGES
from molecule_assets.reading.discovery.changes import find_changes
from molecule_assets.reading.discovery.discover import Sources
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import Project
from molecule_assets.store.lock_folder import new_locks
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import current_release
from molecule_assets.store.snapshots import Snapshots

# Inside a notebook's event loop Dagster cannot run its own, which it does not need, and leaves this behind.
warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens' was never awaited", RuntimeWarning)
VERSION_TAG = "molecule/version"  # on a run of `build` or `ask`
INTERRUPTS = {"DagsterExecutionInterruptedError", "KeyboardInterrupt"}


def materialize_everything(
    project: Project,
    sources: Sources | None,
    reporter: Reporter,
    started: Workers | None,
    options: Mapping[str, bool],
    *,
    workers: int | None,
    scheduler: str | None,
    repair: bool,
    caps: Caps | None = None,
    on_asked: OnAsked | None = None,
) -> str:
    """Run every asset for every domain, with the stages' `options` by name. Returns the release's id.

    `sources` is None if some are remote, and so unknown until they are fetched.
    With `caps`, even empty ones, it is the job that asks the teachers.
    """
    placement = Placement(checked(project))
    name = JOB_NAME if caps is None else ASK_JOB_NAME
    job = definitions_of(
        placement, automate=False, jobs=[name], reporter=reporter, workers=started, on_asked=on_asked
    ).resolve_job_def(name)
    resource = {"workers": workers, "scheduler": scheduler, "repair": repair}
    skipped = why_nothing_is_sent(project, is_attended=caps is not None)
    try:
        with open_instance(Store.of(project.root)) as instance:
            is_plain = skipped and not repair and not any(options.values())
            shown = _release_shown_as_current(placement, instance, sources) if is_plain and sources else None
            if shown:
                # Each domain's page of each asset would be recorded again as it is, at 5 ms and 10 kB a page.
                release = _run(job, instance, placement, ["release"], resource | {"all_in_one_step": True}, {})
                if release == shown:
                    return release
            stages = _worth_running(project, instance, sources)
            steps: dict[str, object] = {
                stage.name: {stage.option.name: options.get(stage.option.name, False)}
                for stage in stages
                if stage.option
            }
            assets = [stage.name for stage in stages]
            if caps is not None:
                steps[GENERATION] = asdict(caps)
            if not skipped or not _is_shown_idle(project, instance, GENERATION, skipped):
                assets.insert(0, GENERATION)
            release = _run(job, instance, placement, assets, resource, steps)
            for stage in STAGES:
                if stage.part_of is None and stage not in stages:
                    show_idle(instance, stage, project.domains)
            return release
    except DatabaseError as error:
        raise MoleculeError(
            f"Dagster's run history cannot be written ({error.orig}). The current release is whole. "
            "Free some disk space or, if the history is damaged, delete build/dagster."
        ) from None


def _run(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance,
    placement: Placement,
    assets: list[str],
    resource: Mapping[str, object],
    steps: Mapping[str, object],
) -> str:
    """Run these assets, with the config of the `build` resource and of some `steps`. Returns the release's id."""
    config = {
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        "resources": {BUILD: {"config": resource}},
        "ops": {name: {"config": its_config} for name, its_config in steps.items()},
    }
    keys = list(map(placement.key, assets))
    selection = None if keys == placement.built_keys else keys
    tags = {VERSION_TAG: code_version()}
    if len(keys) > 1:  # `release` alone has no partitions
        tags |= every_domain(placement.project)
    result = job.execute_in_process(config, instance, raise_on_error=False, asset_selection=selection, tags=tags)
    if result.success:
        return str(result.asset_materializations_for_node("release")[0].metadata["key"].value)
    if _was_interrupted(result):
        instance.add_run_tags(result.run_id, {INTERRUPTED_TAG: "Ctrl-C"})
        raise KeyboardInterrupt
    raise _explain(result)


def _release_shown_as_current(placement: Placement, instance: dg.DagsterInstance, sources: Sources) -> str | None:
    """The current release's id, if nothing has changed since the last run, which was this command's, made it."""
    project = placement.project
    store = Store.of(project.root)
    last = instance.get_latest_materialization_event(placement.key("release"))
    run = instance.get_runs(limit=1)
    if not (last and last.asset_materialization and run and run[0].run_id == last.run_id and run[0].is_success):
        return None
    release = str(last.asset_materialization.metadata["key"].value)
    if run[0].tags.get(VERSION_TAG) != code_version() or release != current_release(store):
        return None
    with suppress(MoleculeError):  # which the run will report
        if not (new_locks(project.root, store) or find_changes(project, Snapshots(store), sources).names):
            return release
    return None


def _worth_running(project: Project, instance: dg.DagsterInstance, sources: Sources | None) -> list[Stage[Any]]:
    """The assets to run. One with nothing to do is left out once the UI shows that, since it costs Dagster 0.1 s."""
    assets = [stage for stage in STAGES if stage.part_of is None]
    if sources is None:
        return assets
    present = {"speech": bool(sources.speech_domains), "logprobs": bool(project.recipe.logprobs)}
    absent = {name for name, is_present in present.items() if not is_present}
    idle = [stage for stage in assets if stage.only_with in absent]
    if not all(_is_shown_idle(project, instance, stage.name) for stage in idle if stage.per_domain):
        return assets
    if idle and is_red(instance, [dg.AssetKey(stage.name) for stage in idle if not stage.per_domain]):
        return assets
    return [stage for stage in assets if stage.only_with not in absent]


def _is_shown_idle(project: Project, instance: dg.DagsterInstance, asset: str, reason: str | None = None) -> bool:
    """Whether an asset that is built by domain was last skipped, for this `reason` if one is given, and is not red."""
    key = dg.AssetKey(asset)
    last = instance.get_latest_materialization_event(key)
    skipped = last.asset_materialization.metadata.get("skipped") if last and last.asset_materialization else None
    if skipped is None or reason not in (None, skipped.value):
        return False
    return instance.get_materialized_partitions(key).issuperset(project.domains) and not is_red(instance, [key])


def _was_interrupted(result: dg.ExecuteInProcessResult) -> bool:
    errors = (getattr(event.event_specific_data, "error", None) for event in result.all_events)
    return any(error and INTERRUPTS & {error.cls_name, error.cause and error.cause.cls_name} for error in errors)


def _explain(result: dg.ExecuteInProcessResult) -> MoleculeError:
    """The messages of a failed run's steps and checks."""
    messages = []
    for event in result.all_events:
        error = getattr(event.event_specific_data, "error", None)
        if error and (event.is_step_failure or event.is_resource_init_failure):
            cause = error.cause or error
            if cause.cls_name == "Failure":
                messages.append(_without_the_obvious(without_the_job(cause.message.partition(": ")[2]).strip()))
            elif cause.cls_name != CHECK_FAILED:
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


def _without_the_obvious(message: str) -> str:
    """The message without its note of the domain at fault, if the file's name tells that already."""
    problem, _, domain = message.partition(f"\n{AT_FAULT} ")
    return problem if domain.removesuffix(".") in problem else message
