"""Where a project's graph stands among other definitions: its keys and names, and what it waits for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.graph import FILES, STAGES
from molecule_assets.recipe.project import Project

JOB_NAME = "build_release"
RETRAIN_JOB_NAME = "retrain_and_release"
REFIT_JOB_NAME = "refit_and_release"
REPAIR_JOB_NAME = "repair_and_release"
ASK_JOB_NAME = "ask_and_release"
OPTION_OF_A_JOB = {RETRAIN_JOB_NAME: "retrain", REFIT_JOB_NAME: "refit"}
GENERATION = "teacher_generation"
Upstream = Mapping[str, Iterable[Any]]  # for a file asset's name, whatever Dagster takes as a dependency


@dataclass(frozen=True)
class Placement:
    project: Project  # as loaded with the definitions. Each run reads the recipe again
    prefix: tuple[str, ...] = ()
    upstream: Mapping[str, list[dg.AssetDep]] = field(default_factory=dict)

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def partitions(self) -> dg.StaticPartitionsDefinition:
        return dg.StaticPartitionsDefinition(self.project.domains)

    def name(self, name: str) -> str:
        """The prefixed name of a job, sensor, schedule, group or resource."""
        return "_".join([*self.prefix, name])

    @property
    def job_name(self) -> str:
        return self.name(JOB_NAME)

    @property
    def built_keys(self) -> list[dg.AssetKey]:
        return [self.key(GENERATION), *(self.key(stage.name) for stage in STAGES if stage.part_of is None)]

    def writers(self) -> list[dg.AssetDep]:
        """The user's assets that write any of our files.

        Dagster orders steps only along edges between assets that run, which a file asset does not. Each reader waits
        for every writer, since it looks for all of the recipe's paths.
        """
        return list({dep.asset_key: dep for deps in self.upstream.values() for dep in deps}.values())


def place(project: Project, key_prefix: str | Sequence[str] | None, deps: Upstream | None) -> Placement:
    """Check the user's `key_prefix` and `deps`, and return the placement that they describe."""
    parts = key_prefix.split("/") if isinstance(key_prefix, str) and key_prefix else key_prefix
    prefix = tuple(parts or ())
    if prefix and not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", "_".join(prefix)):
        raise MoleculeError(f"key_prefix is {key_prefix!r}. Use ASCII letters, digits and _, and start with a letter.")
    if not isinstance(deps or {}, Mapping):
        raise MoleculeError('deps must say which files each asset writes, as in deps={"teacher_files": [my_asset]}.')
    names = [files.name for files in FILES]
    upstream = {}
    for name, assets in (deps or {}).items():
        if name not in names:
            raise MoleculeError(f'deps names "{name}", which is not a file asset. {did_you_mean(name, names)}')
        is_one = isinstance(assets, str | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec | dg.AssetDep)
        upstream[name] = [dep for asset in ([assets] if is_one else assets) for dep in _deps_on(asset, project)]
    return Placement(project, prefix, upstream)


def _deps_on(asset: Any, project: Project) -> list[dg.AssetDep]:
    """The deps on a user's asset. One with partitions of its own, such as days, feeds every domain with them all."""
    given = dg.AssetKey.from_user_string(asset) if isinstance(asset, str) else asset
    is_by_domain = getattr(asset, "partitions_def", None) == dg.StaticPartitionsDefinition(project.domains)
    return [
        dep
        if dep.partition_mapping or is_by_domain
        else dg.AssetDep(dep.asset_key, partition_mapping=dg.AllPartitionMapping())
        for dep in dg.AssetSpec("files", deps=[given]).deps
    ]
