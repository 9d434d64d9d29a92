"""A stage's checks as asset checks. Each speaks for every domain, since partitioned checks fail in range runs."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from molecule_assets.core.redaction import without_credentials
from molecule_assets.defs.domains import current_domains
from molecule_assets.defs.placement import REPAIR_JOB_NAME, Placement
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Stage


def check_specs(stage: Stage[Any], asset: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check.name, asset=asset, description=check.description, blocking=check.blocking)
        for check in stage.checks
    ]


def check_results(
    stage: Stage[Any], build: Build, just_built: Sequence[str], placement: Placement
) -> list[dg.AssetCheckResult]:
    if not stage.checks:
        return []
    partitions = current_domains(stage, build, just_built) if stage.per_domain else build.partitions(stage)
    findings = stage.check(build, partitions)
    results = []
    for check in stage.checks:
        problems = [
            f"{domain}: {problem}" if domain else problem
            for domain, found in findings.items()
            for problem in found[check.name]
        ]
        metadata: dict[str, Any] = problems_as_metadata(problems)
        if problems and check.blocking:
            job = placement.name(REPAIR_JOB_NAME)
            metadata["to_mend"] = f"Launch the job {job}, or run: molecule-assets build --repair"
        results.append(
            dg.AssetCheckResult(
                check_name=check.name,
                passed=not problems,
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
                metadata=metadata,
            )
        )
    return results


def problems_as_metadata(problems: list[str]) -> dict[str, str]:
    return {"problems": without_credentials("\n".join(problems)) or "none"}
