"""A project's graph as Dagster definitions, to stand alone or be merged with your own. `__all__` is public."""

from molecule_assets.defs.component import MoleculeProject
from molecule_assets.defs.project import project_definitions

__all__ = ["MoleculeProject", "project_definitions"]
