"""What an asset's page shows once its step has run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dagster as dg

from molecule_assets.defs.domains import current_domains
from molecule_assets.defs.metadata import as_dagster_values
from molecule_assets.engine.stages.build import WHOLE_PROJECT, Build, assets_before, stages_of_asset
from molecule_assets.engine.stages.stage import Metadata, MetadataTable, Stage
from molecule_assets.engine.tasks import Result
from molecule_assets.graph import STAGES
from molecule_assets.store.digests import key_of

NOTHING_TO_BUILD: Metadata = {"skipped": "nothing to build"}
NO_DATA = dg.DataVersion("nothing")
DATA_VERSION_TAG = "dagster/data_version"
ALL_DOMAINS = "all_domains"


class Shown(NamedTuple):
    result: dg.MaterializeResult[Any]
    overview: dg.AssetMaterialization | None = None


def show_whole(stage: Stage[Any], build: Build, result: Result[Any] | None) -> Shown:
    """For an asset that is not built by domain."""
    if result is None:
        return Shown(dg.MaterializeResult(metadata=as_dagster_values(NOTHING_TO_BUILD), data_version=NO_DATA))
    metadata = as_dagster_values(_described(stage, build, WHOLE_PROJECT, result))
    return Shown(dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(result.key), value=result.key))


def show_by_domain(
    context: dg.AssetExecutionContext, stage: Stage[Any], build: Build, chosen: Sequence[str], covered: Sequence[str]
) -> Shown:
    """`chosen` are the run's partitions, which Dagster records. The step has built those that it `covered`.

    Other domains that are current are recorded too if the asset follows one of the whole project, such as `held_out`.
    Dagster would otherwise call them unsynced whenever that has run.
    """
    current = current_domains(stage, build, covered)
    pages = {domain: _described(stage, build, domain, build.result(stage, domain)) for domain in current}
    table = _all_domains(stage, build, pages)
    follows_the_project = any(not asset.per_domain for asset in assets_before(STAGES, stage))
    version = (
        dg.DataVersion(key_of([pages[domain]["key"] for domain in chosen if domain in pages])) if table else NO_DATA
    )
    overview = None
    for domain in build.project.domains:
        if domain not in pages and stage.applies(build, domain):
            continue  # it is out of date
        page: Metadata = {"domain": domain, **pages[domain]} if domain in pages else NOTHING_TO_BUILD
        if table and domain == chosen[0]:
            overview = overview_event(context, domain, {ALL_DOMAINS: table, "domain": domain, **page}, version)
        metadata = as_dagster_values(page)
        if domain in chosen:
            context.add_asset_metadata(metadata, partition_key=domain)
        elif domain in covered or follows_the_project:
            context.log_event(dg.AssetMaterialization(context.asset_key, metadata=metadata, partition=domain))
    return Shown(dg.MaterializeResult(data_version=version), overview)


def overview_event(
    context: dg.AssetExecutionContext, domain: str, page: Metadata, version: dg.DataVersion
) -> dg.AssetMaterialization:
    """One partition's page once more, to follow the others. Dagster records those in any order, and shows the last."""
    tags = {DATA_VERSION_TAG: version.value}
    return dg.AssetMaterialization(context.asset_key, None, as_dagster_values(page), domain, tags)


def show_idle(instance: dg.DagsterInstance, stage: Stage[Any], domains: Sequence[str]) -> None:
    """For an asset with nothing to build that a run has left out, and that Dagster would therefore call unsynced."""
    metadata, tags = as_dagster_values(NOTHING_TO_BUILD), {DATA_VERSION_TAG: NO_DATA.value}
    for domain in domains if stage.per_domain else [None]:
        instance.report_runless_asset_event(dg.AssetMaterialization(stage.name, None, metadata, domain, tags))


def _described(stage: Stage[Any], build: Build, domain: str, result: Result[Any]) -> Metadata:
    """Of a stage and its parts, with its key. A run over several partitions gives them all one data version."""
    metadata = stage.describe(build, domain, result)
    for part in stages_of_asset(STAGES, stage):
        if part is not stage and part.per_domain == stage.per_domain and part.applies(build, domain):
            built = build.result_if_built(part, domain)
            for name, value in part.describe(build, domain, built).items() if built else ():
                metadata.setdefault(name, value)
    return metadata | {"reused": result.reused, "key": result.key}


def _all_domains(stage: Stage[Any], build: Build, pages: dict[str, Metadata]) -> MetadataTable:
    """A row for each domain that the stage applies to, with the figures of its page that are its `headline`."""
    headings = [name for name in stage.headline if any(name in page for page in pages.values())]
    rows = []
    for domain in build.partitions(stage):
        page = pages.get(domain, {})
        name = domain if domain in pages else f"{domain} (out of date)"
        rows.append({"domain": name} | {heading: page.get(heading) for heading in headings})
    return rows
