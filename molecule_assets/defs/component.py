"""`project_definitions` as a component, for a `dg` project's defs.yaml."""

from pathlib import Path

import dagster as dg

from molecule_assets.defs.project import project_definitions


class MoleculeProject(dg.Component, dg.Model, dg.Resolvable):
    """A molecule-assets project's graph, from its source files to a release.

    `project` is its folder, from the root of the dg project. `deps` gives, for a file asset such as `teacher_files`,
    the keys of the assets that write those files. `automate` adds the sensor and the nightly schedule.
    """

    project: str
    key_prefix: str | None = None
    deps: dict[str, list[str]] | None = None
    automate: bool = True

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        folder = context.project_root / Path(self.project).expanduser()
        return project_definitions(folder, key_prefix=self.key_prefix, deps=self.deps, automate=self.automate)
