"""What Dagster loads: the graph of the project in `MOLECULE_PROJECT`, or else in the working directory."""

import os

from molecule_assets.defs.project import standalone_definitions

defs = standalone_definitions(os.environ.get("MOLECULE_PROJECT") or ".")
