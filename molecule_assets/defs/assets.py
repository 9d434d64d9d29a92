"""An asset for each stage of the graph. Dagster inspects these annotations, so this module must not postpone them."""

import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from molecule_assets.defs.checks import check_results, check_specs
from molecule_assets.defs.domains import chosen_domains, naming_the_domain
from molecule_assets.defs.metadata import DagsterValue, as_dagster_values, metadata_of
from molecule_assets.defs.observations import observe
from molecule_assets.defs.placement import GENERATION, RETRAIN_JOB_NAME, Placement
from molecule_assets.defs.release_input import RELEASES
from molecule_assets.defs.resource import BUILD, StoreHold, plain_failures
from molecule_assets.engine.stages.build import WHOLE_PROJECT, Build, stages_of_asset
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Result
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
        with plain_failures(), hold.step(context) as build, build.removing_damage():
            chosen = chosen_domains(context, placement.project, build.project) if stage.per_domain else []
            options = _options_asked(context, placement)
            with naming_the_domain(build.project, chosen):
                made = {part.name: build.run(part.name, chosen or None, options) for part in stages}
            metadata = _metadata_by_domain(stage, build, made)
            checks = [check for part in stages for check in check_results(part, build, chosen)]
            _log_observations(context, stage, placement, build, chosen)
        yield _materialization(context, made[stage.name], metadata)
        yield from checks

    return asset


def _files_read(stage: Stage[Any]) -> list[Files]:
    """The file assets that a stage or any of its parts reads."""
    names = {part.files for part in stages_of_asset(STAGES, stage)}
    return [files for files in FILES if files.name in names]


def _deps_of(stage: Stage[Any], placement: Placement) -> list[dg.AssetKey | dg.AssetDep]:
    """What a stage's asset waits for: our assets upstream, the files that it reads, and the user's that write any."""
    files_read = _files_read(stage)
    names = {_asset_name(dep) for part in stages_of_asset(STAGES, stage) for dep in part.deps} - {stage.name}
    names |= {files.name for files in files_read}
    if any(files.kind == "teacher" for files in files_read):
        names.add(GENERATION)
    return [*map(placement.key, sorted(names)), *(placement.writers() if files_read else ())]


def _options_asked(context: dg.AssetExecutionContext, placement: Placement) -> list[str]:
    """The names of the options that the run's config, or its job, switches on."""
    config = context.op_execution_context.op_config or {}
    asked = [name for name, is_on in config.items() if is_on]
    if context.job_name == placement.name(RETRAIN_JOB_NAME):
        asked.append("retrain")
    return asked


def _metadata_by_domain(
    stage: Stage[Any], build: Build, made: dict[str, dict[str, Result[Any]]]
) -> dict[str, dict[str, DagsterValue]]:
    """What the UI shows of a stage and its parts, whose results `made` has by name. The stage's own values win."""
    metadata = {domain: metadata_of(stage, build, domain, result) for domain, result in made[stage.name].items()}
    for part in stages_of_asset(STAGES, stage):
        if part is stage:
            continue
        results = made[part.name]
        for domain in metadata.keys() & results.keys():
            described = as_dagster_values(part.describe(build, domain, results[domain]))
            metadata[domain] = described | metadata[domain]
    return metadata


def _log_observations(
    context: dg.AssetExecutionContext, stage: Stage[Any], placement: Placement, build: Build, domains: list[str]
) -> None:
    """Show on each file asset what the stage has read of it."""
    for files in _files_read(stage):
        for event in observe(files, placement.key(files.name), build, domains, context.instance):
            context.log_event(event)


def _materialization(
    context: dg.AssetExecutionContext, results: dict[str, Result[Any]], metadata: dict[str, dict[str, DagsterValue]]
) -> dg.MaterializeResult[Any]:
    """The asset's result. Where it is built by domain, each partition's metadata is given to `context` instead."""
    if WHOLE_PROJECT in results:
        key = results[WHOLE_PROJECT].key
        return dg.MaterializeResult(metadata=metadata[WHOLE_PROJECT], data_version=dg.DataVersion(key), value=key)
    for domain, values in metadata.items():
        context.add_asset_metadata(values, partition_key=domain)
    return dg.MaterializeResult(metadata=None if results else {"skipped": "nothing to build"})


def _asset_name(reference: type[object]) -> str:
    """The name of the asset that a stage is, or is a part of."""
    (stage,) = (stage for stage in STAGES if type(stage) is reference)
    return _asset_name(stage.part_of) if stage.part_of else stage.name
