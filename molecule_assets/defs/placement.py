"""Where a project's graph stands among other definitions: its keys and names, and what it waits for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from molecule_assets.errors import MoleculeError, did_you_mean
from molecule_assets.graph import FILES, STAGES
from molecule_assets.recipe import Project

JOB_NAME, RETRAIN_JOB_NAME = "build_release", "retrain_and_release"
Upstream = Mapping[str, Iterable[Any]]  # for a file asset's name, whatever Dagster takes as a dependency


@dataclass(frozen=True)
class Placement:
    project: Project  # as loaded with the definitions. Each run reads the recipe again
    prefix: tuple[str, ...] = ()
    upstream: Mapping[str, list[dg.AssetDep]] = field(default_factory=dict)

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, name: str) -> str:
        """Of a job, sensor, schedule, group or resource."""
        return "_".join([*self.prefix, name])

    @property
    def job_name(self) -> str:
        return self.name(JOB_NAME)

    @property
    def built_keys(self) -> list[dg.AssetKey]:
        return [self.key(stage.name) for stage in STAGES if stage.part_of is None]


def place(project: Project, key_prefix: str | Sequence[str] | None, deps: Upstream | None) -> Placement:
    prefix = tuple(key_prefix.split("/") if isinstance(key_prefix, str) and key_prefix else key_prefix or ())
    if not all(re.fullmatch("[A-Za-z0-9_]+", part) for part in prefix):
        raise MoleculeError(
            f"key_prefix is {key_prefix!r}. Use only ASCII letters, digits and _, as Dagster's names do."
        )
    names, upstream = [files.name for files in FILES], {}
    for name, assets in (deps or {}).items():
        if name not in names:
            raise MoleculeError(f'deps names "{name}", which is not a file asset. {did_you_mean(name, names)}')
        is_one = isinstance(assets, str | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec | dg.AssetDep)
        upstream[name] = list(dg.AssetSpec(name, deps=[assets] if is_one else assets).deps)  # type: ignore[list-item]
    return Placement(project, prefix, upstream)
