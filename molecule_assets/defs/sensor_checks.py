"""The checks that the sensor keeps true between runs."""

from collections.abc import Iterator
from dataclasses import dataclass

import dagster as dg

from molecule_assets.defs.checks import problems_as_metadata
from molecule_assets.defs.dagster_private import last_evaluations
from molecule_assets.defs.history import Stop
from molecule_assets.defs.placement import Placement
from molecule_assets.engine.stages.build import stages_of_asset
from molecule_assets.graph import STAGES
from molecule_assets.shards.release_notes import HAS_THE_LATEST_FILES, READS_EVERY_FILE

WARN, ERROR = dg.AssetCheckSeverity.WARN, dg.AssetCheckSeverity.ERROR


@dataclass(frozen=True)
class Behind:
    reason: str
    needs_the_user: bool


def checks_to_report(
    placement: Placement,
    instance: dg.DagsterInstance,
    behind: Behind | None,
    strays: list[str] | None,
    stop: Stop | None,
) -> list[dg.AssetCheckEvaluation]:
    """What differs from what the UI shows. `strays` is None if they cannot be known."""
    release = placement.key("release")
    severity = ERROR if behind and behind.needs_the_user else WARN
    found = [_evaluation(release, HAS_THE_LATEST_FILES.name, [behind.reason] if behind else [], severity)]
    if strays is not None:
        found.append(_evaluation(release, READS_EVERY_FILE.name, strays, WARN))
    wanted = {evaluation.asset_check_key: evaluation for evaluation in found}
    if stop and stop.is_cancelled:
        wanted = dict(_skipped_by_a_cancel(placement, instance)) | wanted
    shown = {key: last.evaluation for key, last in last_evaluations(instance, list(wanted)).items() if last.is_shown}
    return [evaluation for key, evaluation in wanted.items() if _says(evaluation) != _says(shown.get(key))]


def _skipped_by_a_cancel(
    placement: Placement, instance: dg.DagsterInstance
) -> Iterator[tuple[dg.AssetCheckKey, dg.AssetCheckEvaluation]]:
    """The last result of each check that a run planned and did not reach. It still holds for the release."""
    keys = [
        dg.AssetCheckKey(placement.key(asset.name), check.name)
        for asset in STAGES
        if asset.part_of is None
        for stage in stages_of_asset(STAGES, asset)
        for check in stage.checks
    ]
    for key, (last, is_shown) in last_evaluations(instance, keys).items():
        if not is_shown:
            yield key, dg.AssetCheckEvaluation(key.asset_key, key.name, last.passed, last.metadata, None, last.severity)


def _evaluation(
    asset: dg.AssetKey, name: str, problems: list[str], severity: dg.AssetCheckSeverity
) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(asset, name, not problems, problems_as_metadata(problems), severity=severity)


def _says(evaluation: dg.AssetCheckEvaluation | None) -> object:
    return evaluation.metadata["problems"].value if evaluation and "problems" in evaluation.metadata else None
