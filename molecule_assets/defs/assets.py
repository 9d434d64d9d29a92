"""An asset for each stage of the graph. Dagster inspects these annotations, so this module must not postpone them."""

import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from molecule_assets.defs.automation import RELOAD
from molecule_assets.defs.checks import check_results, check_specs
from molecule_assets.defs.metadata import metadata_of
from molecule_assets.defs.resource import plain_failures
from molecule_assets.errors import MoleculeError
from molecule_assets.graph import FILES, STAGES
from molecule_assets.recipe import Project
from molecule_assets.stages.build import Build
from molecule_assets.stages.stage import WHOLE_PROJECT, Stage

warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)


def project_assets(project: Project) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    domains = dg.StaticPartitionsDefinition(project.domains)
    files = [dg.AssetSpec(one.name, description=one.description, group_name=one.group, kinds={"file"}) for one in FILES]
    return [*files, *(_asset(stage, domains) for stage in STAGES if stage.part_of is None)]


def _asset(stage: Stage[Any], domains: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    parts = [part for part in STAGES if part.part_of == stage.name]
    deps = {dep for one in [*parts, stage] for dep in one.deps} - {part.name for part in parts}
    options = [stage.option] if stage.option else []
    config = {option.name: dg.Field(bool, default_value=False, description=option.description) for option in options}

    @dg.asset(
        name=stage.name,
        group_name=stage.group,
        description=stage.description,
        deps=sorted(deps),
        partitions_def=domains if stage.per_domain else None,
        config_schema=config or None,
        check_specs=[spec for one in [*parts, stage] for spec in check_specs(one, stage.name)],
        output_required=not stage.per_domain,
        # One run can cover every domain only if all assets, partitioned or not, have the single-run policy.
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={"build"},
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        build: Build = context.resources.build
        asked = [name for name, is_on in (context.op_execution_context.op_config or {}).items() if is_on]
        with plain_failures(), build.removing_damage():
            chosen = _chosen_domains(context, build.project) if stage.per_domain else None
            for part in parts:
                build.run(part.name, chosen)
            results = build.run(stage.name, chosen, asked)
            shown = {domain: metadata_of(stage, build, domain, result) for domain, result in results.items()}
            checks = [check for one in [*parts, stage] for check in check_results(one, build, list(results))]
        if WHOLE_PROJECT in results:
            version = dg.DataVersion(results[WHOLE_PROJECT].key)
            yield dg.MaterializeResult(metadata=shown[WHOLE_PROJECT], data_version=version)
            return
        for domain, metadata in shown.items():
            context.add_asset_metadata(metadata, partition_key=domain)
        yield dg.MaterializeResult(metadata=None if results else {"skipped": "nothing to build"})
        yield from checks

    return asset


def _chosen_domains(context: dg.AssetExecutionContext, project: Project) -> list[str]:
    whole = f"{project.domains[0]}...{project.domains[-1]}"
    is_partitioned = context.has_partition_key or context.has_partition_key_range
    chosen = list(context.partition_keys) if is_partitioned else []
    if not chosen:
        raise MoleculeError(
            f"This run covers no domain; a range must follow the recipe's order. Use --partition-range {whole}"
        )
    if set(chosen) - set(project.domains):
        raise MoleculeError(RELOAD)
    return chosen
