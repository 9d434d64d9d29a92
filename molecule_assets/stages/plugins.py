"""The user's code as this build sees it."""

from typing import Literal

from molecule_assets.plugins.plugin import Plugin, read_plugin
from molecule_assets.sources.discover import watched_files
from molecule_assets.stages.build import Build


def plugin_of(build: Build, reference: str, section: Literal["filter", "speech"]) -> Plugin:
    """With the modules that it imports, and the `files` of its section of the recipe."""
    files = [build.user_file(source.path) for source in watched_files(build.project, section)]
    return read_plugin(build.project.root, reference, files)
