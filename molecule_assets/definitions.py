"""What Dagster loads: the graph of the project in `MOLECULE_PROJECT`, or else in the working directory."""

import os

from molecule_assets.defs import project_definitions
from molecule_assets.recipe import load_project

defs = project_definitions(load_project(os.environ.get("MOLECULE_PROJECT") or "."))
