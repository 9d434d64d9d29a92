"""A stage's checks as asset checks. Each covers a run's domains, since partitioned checks fail in range runs."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from molecule_assets.stages.build import Build
from molecule_assets.stages.stage import Stage


def check_specs(stage: Stage[Any], asset: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check.name, asset=asset, description=check.description, blocking=check.blocking)
        for check in stage.checks
    ]


def check_results(stage: Stage[Any], build: Build, domains: Sequence[str]) -> list[dg.AssetCheckResult]:
    findings, results = stage.check(build, domains), []
    for check in stage.checks:
        problems = [f"{domain}: {problem}" for domain, found in findings.items() for problem in found[check.name]]
        results.append(
            dg.AssetCheckResult(
                check_name=check.name,
                passed=not problems,
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
                metadata={"domains": ", ".join(findings), "problems": "\n".join(problems) or "none"},
            )
        )
    return results
