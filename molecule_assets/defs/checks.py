"""The pipeline's checks as asset checks. Each covers a run's domains, since partitioned checks fail in range runs."""

from collections.abc import Sequence

import dagster as dg

from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.checks import CHECKS, check_domains, check_examples

EXAMPLE_ASSETS = ("sft_shards", "speech_shards")
EXAMPLES_CHECK = "examples_are_sound"


def check_specs(asset: str) -> list[dg.AssetCheckSpec]:
    if asset in EXAMPLE_ASSETS:
        description = "Sizes agree with the index, ids are in range, and every example has a label."
        return [dg.AssetCheckSpec(EXAMPLES_CHECK, asset=asset, description=description, blocking=True)]
    checks = CHECKS if asset == "domain_bin" else {}
    return [
        dg.AssetCheckSpec(name, asset=asset, description=c.description, blocking=c.blocking)
        for name, c in checks.items()
    ]


def check_results(asset: str, build: Build, domains: Sequence[str]) -> list[dg.AssetCheckResult]:
    if asset in EXAMPLE_ASSETS:
        return [_result(EXAMPLES_CHECK, check_examples(build, asset, domains), blocking=True)]
    if asset != "domain_bin":
        return []
    findings = check_domains(build, domains)
    return [
        _result(name, {d: findings[d][name] for d in domains}, blocking=check.blocking)
        for name, check in CHECKS.items()
    ]


def _result(name: str, found: dict[str, list[str]], *, blocking: bool) -> dg.AssetCheckResult:
    problems = [f"{domain}: {problem}" for domain, own in found.items() for problem in own]
    return dg.AssetCheckResult(
        check_name=name,
        passed=not problems,
        severity=dg.AssetCheckSeverity.ERROR if blocking else dg.AssetCheckSeverity.WARN,
        metadata={"domains": ", ".join(found), "problems": "\n".join(problems) or "none"},
    )
