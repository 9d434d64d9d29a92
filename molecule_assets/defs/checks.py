"""The pipeline's checks as asset checks. Each covers a run's domains, since partitioned checks fail in range runs."""

from collections.abc import Sequence

import dagster as dg

from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.checks import CHECKS, check_domains

CHECKED_ASSET = "domain_bin"


def check_specs(asset: str) -> list[dg.AssetCheckSpec]:
    checks = CHECKS if asset == CHECKED_ASSET else {}
    return [
        dg.AssetCheckSpec(name, asset=asset, description=c.description, blocking=c.blocking)
        for name, c in checks.items()
    ]


def check_results(asset: str, build: Build, domains: Sequence[str]) -> list[dg.AssetCheckResult]:
    if asset != CHECKED_ASSET:
        return []
    findings = check_domains(build, domains)
    results = []
    for name, check in CHECKS.items():
        problems = [f"{domain}: {problem}" for domain in domains for problem in findings[domain][name]]
        results.append(
            dg.AssetCheckResult(
                check_name=name,
                passed=not problems,
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
                metadata={"domains": ", ".join(domains), "problems": "\n".join(problems) or "none"},
            )
        )
    return results
