"""Which domains a run covers, and which of them a failure is in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from molecule_assets.core.errors import MoleculeError, PassingError
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.reading.discovery.discover import KINDS, Sources, discover
from molecule_assets.recipe.project import Project

AT_FAULT = "The fault is in the domain"
RELOAD = (
    "The recipe's domains have changed. Press Reload definitions in the UI, "
    "or restart the daemon if it does not reload within a minute."
)


def every_domain(project: Project) -> dict[str, str]:
    """The tags that make one run cover all partitions."""
    return {
        "dagster/asset_partition_range_start": project.domains[0],
        "dagster/asset_partition_range_end": project.domains[-1],
    }


def chosen_domains(context: dg.AssetExecutionContext, loaded: Project, project: Project) -> list[str]:
    """The run's partitions. Raises if it has none, or one that the recipe has lost since it was `loaded`."""
    is_partitioned = context.has_partition_key or context.has_partition_key_range
    chosen = list(context.partition_keys) if is_partitioned else []
    if not chosen:
        raise PassingError(
            "This run covers no domain; a range must follow the recipe's order. "
            f"Use --partition-range {loaded.domains[0]}...{loaded.domains[-1]}, "
            f"or give the job the tags {every_domain(loaded)}"
        )
    if set(chosen) - set(project.domains):
        raise MoleculeError(RELOAD)
    return chosen


def current_domains(stage: Stage[Any], build: Build, just_built: Sequence[str]) -> list[str]:
    """The domains whose results of a stage are current. No release can hold any other."""

    def is_current(domain: str) -> bool:
        try:
            return stage.applies(build, domain) and stage.is_current(build, domain, build.result(stage, domain))
        except MoleculeError:
            return False

    built = set(build.partitions(stage, just_built))
    return [
        domain
        for domain in build.project.domains
        if domain in built or (domain not in just_built and is_current(domain))
    ]


@contextmanager
def naming_the_domain(project: Project, domains: Sequence[str]) -> Iterator[None]:
    """Add a note to an error, of the domains whose files it names. Dagster fails every partition of a run alike."""
    try:
        yield
    except MoleculeError as error:
        at_fault = []
        with suppress(MoleculeError, OSError):
            sources = discover(project)  # not the build's own, which would try again to fetch them
            at_fault = [domain for domain in domains if _names_a_file(str(error), sources, domain)]
        if at_fault:
            error.add_note(f"{AT_FAULT} {' and '.join(at_fault)}.")
        raise


def _names_a_file(message: str, sources: Sources, domain: str) -> bool:
    return any(f"{source.name}:" in message for kind in KINDS for source in sources.of(domain, kind))
