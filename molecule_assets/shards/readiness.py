"""What must hold before a release: every result is current, and the shards pass their blocking checks."""

from collections.abc import Iterator
from typing import Any

from molecule_assets.core.errors import PassingError, raise_together
from molecule_assets.engine.stages.build import BUILD_EVERYTHING, WHOLE_PROJECT, Build
from molecule_assets.engine.stages.stage import Stage, partition_name
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.logprobs.stage import LogprobStage


def _other_stages(build: Build, release: Stage[Any]) -> list[Stage[Any]]:
    return [stage for stage in build.stages_of(Stage) if stage is not release]


def stages_to_release(build: Build, release: Stage[Any]) -> Iterator[tuple[Stage[Any], str]]:
    """Every stage but `release`, with each domain that it applies to."""
    for stage in _other_stages(build, release):
        for domain in build.partitions(stage):
            yield stage, domain


def require_current(build: Build, release: Stage[Any]) -> None:
    """Raises unless every result is that of this recipe, and of the results upstream of it."""
    # Another build may have run between this one's steps, or with the old tokenizer between a retraining
    # backfill's runs. Catch up with it.
    may_catch_up = build.request.shares_the_store or any(build.requested_ref(name) for name in build.stages)
    stale = []
    for stage in _other_stages(build, release):
        asset = build.asset_of(stage)
        domains = build.project.domains if stage.per_domain else [WHOLE_PROJECT]
        for domain in domains:
            if asset.name in stale or partition_name(asset.name, domain) in stale:
                continue  # a later part cannot be planned from an earlier one that is out of date
            if not stage.applies(build, domain) or _is_current(build, stage, domain):
                continue
            if may_catch_up:
                build.run(stage.name, [domain])
            else:
                stale.append(partition_name(asset.name, domain))
    if stale:
        raise PassingError(
            f"Nothing was released, because these are out of date: {', '.join(stale)}. {BUILD_EVERYTHING}"
        )


def check_shards(build: Build) -> list[str]:
    """Raises for the blocking checks that fail, and returns the others' warnings."""
    errors = []
    warnings = []
    stages: list[Stage[Any]] = [*build.stages_of(ShardKind), build.stage(LogprobStage)]
    for stage in stages:
        for domain, findings in stage.check(build, build.partitions(stage)).items():
            for check in stage.checks:
                for problem in findings[check.name]:
                    if check.blocking:
                        errors.append(
                            f"{partition_name(stage.name, domain)}: the check {check.name} failed: {problem}."
                        )
                    else:
                        warnings.append(f"{domain}: {problem}.")
    raise_together([f"{error} Nothing was released. Run: molecule-assets build --repair" for error in errors])
    return warnings


def _is_current(build: Build, stage: Stage[Any], domain: str) -> bool:
    """Whether a stage's latest result is still right. Raises if its asset was never built.

    A part that an asset did not need when it ran is out of date.
    """
    if stage.part_of and build.result_if_built(stage, domain) is None:
        domains = [domain] if domain else build.project.domains
        if not stage.part_of.per_domain:
            domains = [WHOLE_PROJECT]
        # This runs the asset again, with this part, if another version built it.
        assets = [build.result_if_built(stage.part_of, name) for name in domains]
        if any(assets) and build.result_if_built(stage, domain) is None:
            return False
    return stage.is_current(build, domain, build.result(stage, domain))
