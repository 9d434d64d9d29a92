"""An asset for each stage of the graph. Dagster inspects these annotations, so this module must not postpone them."""

import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from molecule_assets.defs.checks import check_results, check_specs
from molecule_assets.defs.domains import chosen_domains, naming_the_domain
from molecule_assets.defs.failures import plain_failures
from molecule_assets.defs.observations import observe
from molecule_assets.defs.pages import show_by_domain, show_whole
from molecule_assets.defs.placement import GENERATION, OPTION_OF_A_JOB, Placement
from molecule_assets.defs.release_input import RELEASES
from molecule_assets.defs.resource import BUILD, StoreHold
from molecule_assets.engine.stages.build import WHOLE_PROJECT, Build, assets_before, stages_of_asset
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.graph import FILES, STAGES, Files

warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)


def project_assets(placement: Placement) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    domains = placement.partitions()
    files = [
        dg.AssetSpec(
            placement.key(file_asset.name),
            deps=placement.upstream.get(file_asset.name),
            description=file_asset.description,
            group_name=placement.name(file_asset.group),
            kinds={"file"},
        )
        for file_asset in FILES
    ]
    return [*files, *(_asset(stage, placement, domains) for stage in STAGES if stage.part_of is None)]


def _asset(stage: Stage[Any], placement: Placement, domains: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    """The asset that runs a stage and its parts."""
    stages = stages_of_asset(STAGES, stage)
    options = [stage.option] if stage.option else []
    config = {option.name: dg.Field(bool, default_value=False, description=option.description) for option in options}

    @dg.asset(
        key=placement.key(stage.name),
        group_name=placement.name(stage.group),
        description=stage.description,
        deps=_deps_of(stage, placement),
        partitions_def=domains if stage.per_domain else None,
        config_schema=config or None,
        check_specs=[spec for part in stages for spec in check_specs(part, placement.key(stage.name))],
        output_required=not stage.per_domain,
        # One run can cover every domain only if all assets, partitioned or not, have the single-run policy.
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={placement.name(BUILD)},
        io_manager_key=placement.name(RELEASES),
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]:
        hold: StoreHold = getattr(context.resources, placement.name(BUILD))
        with plain_failures(placement, context), hold.step(context) as build, build.removing_damage():
            chosen = chosen_domains(context, placement.project, build.project) if stage.per_domain else []
            options = _options_asked(context, placement)
            for earlier in STAGES[: STAGES.index(stage)] if hold.is_all_in_one_step else ():
                build.run(earlier.name)
            covered = build.project.domains if chosen and _changes_the_ids(context, placement, build) else chosen
            with naming_the_domain(build.project, covered):
                made = {part.name: build.run(part.name, covered or None, options) for part in stages}[stage.name]
            checks = [check for part in stages for check in check_results(part, build, covered, placement)]
            for files in _files_read(stage):
                for event in observe(files, placement.key(files.name), build, context.instance):
                    context.log_event(event)
            if stage.per_domain:
                shown = show_by_domain(context, stage, build, chosen, covered)
            else:
                shown = show_whole(stage, build, made.get(WHOLE_PROJECT))
        yield shown.result
        if shown.overview:
            context.log_event(shown.overview)
        yield from checks

    return asset


def _files_read(stage: Stage[Any]) -> list[Files]:
    """The file assets that a stage or any of its parts reads."""
    names = {part.files for part in stages_of_asset(STAGES, stage)}
    return [files for files in FILES if files.name in names]


def _deps_of(stage: Stage[Any], placement: Placement) -> list[dg.AssetKey | dg.AssetDep]:
    """What a stage's asset waits for: our assets upstream, the files that it reads, and the user's that write any."""
    files_read = _files_read(stage)
    names = {asset.name for asset in assets_before(STAGES, stage)} | {files.name for files in files_read}
    if any(files.kind == "teacher" for files in files_read):
        names.add(GENERATION)
    return [*map(placement.key, sorted(names)), *(placement.writers() if files_read else ())]


def _options_asked(context: dg.AssetExecutionContext, placement: Placement) -> list[str]:
    """The names of the options that the run's config, or its job, switches on."""
    config = context.op_execution_context.op_config or {}
    asked = [name for name, is_on in config.items() if is_on]
    return asked + [option for job, option in OPTION_OF_A_JOB.items() if context.job_name == placement.name(job)]


def _changes_the_ids(context: dg.AssetExecutionContext, placement: Placement, build: Build) -> bool:
    """Whether this run, or an earlier one of its backfill, makes a new tokenizer or codebook, for every domain."""
    steps: Any = context.run.run_config.get("ops") or {}
    for stage in STAGES:
        if stage.option:
            step = steps.get(placement.key(stage.name).to_python_identifier()) or {}
            if (step.get("config") or {}).get(stage.option.name) or build.requested_ref(stage.name):
                return True
    return context.job_name in map(placement.name, OPTION_OF_A_JOB)
