"""Compare a project's files and recipe with what its current release was built from."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import identity_of
from molecule_assets.reading.discovery.discover import Sources, discover, watched_files
from molecule_assets.reading.discovery.strays import require_data
from molecule_assets.recipe.project import RECIPE_FILE, Project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.release.reader import open_release
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import local_names
from molecule_assets.store.refs import recent_builds
from molecule_assets.store.snapshots import Snapshots, Stamp, stamp_of
from molecule_assets.store.withheld_inputs import withheld_inputs


class LastRead(NamedTuple):
    """What the current release was built from."""

    inputs: dict[str, str]  # digests, by the files' names in this project
    recipe: str | None  # a digest
    has_codec: bool


@dataclass(frozen=True)
class Changes:
    names: list[str]  # the files that differ; an empty list means that the release is up to date
    sources: Sources
    released: dict[str, str]  # the digest of each file that the current release read
    paths: dict[str, Path]  # of every file that was compared, by name


def recipe_digest(recipe: Recipe) -> str:
    return key_of(identity_of(recipe.deciding_a_build()))


def find_changes(project: Project, snapshots: Snapshots, sources: Sources | None = None) -> Changes:
    """The files that differ from the current release's inputs, and the recipe if that has changed.

    It costs one `stat` for each file. None is read, so one that was only touched counts as changed.
    """
    sources = sources or discover(project)
    require_data(project, sources)
    released, released_recipe, has_codec = last_read(project)
    watched = watched_files(project, with_speech=has_codec)
    paths = {source.name: source.path for source in sources.every() + sources.benchmarks + watched}
    paths |= {name: project.locate(name) for name in released.keys() - paths.keys()}
    now = {name: snapshots.digest_or_stamp(path) for name, path in paths.items()}
    now |= {source.name: digest for source in sources.every() if (digest := source.names_digest)}
    changed = sorted(name for name in paths if now[name] != released.get(name))
    if recipe_digest(project.recipe) != released_recipe:
        changed.insert(0, RECIPE_FILE)
    return Changes(changed, sources, released, paths)


def last_read(project: Project) -> LastRead:
    try:
        with open_release(project.root) as release:
            store = Store.of(project.root)
            last = recent_builds(store)[-1:]
            recipe = next((build.recipe for build in last if build.release == release.id), None)
            inputs = release.inputs()
            local = local_names(project, inputs)
            read = withheld_inputs(store) | {local[name]: digest for name, digest in inputs.items()}
            return LastRead(read, recipe, release.contents.speech is not None)
    except (MoleculeError, FileNotFoundError, msgspec.DecodeError):  # none yet, or damaged: a build is due either way
        return LastRead({}, None, has_codec=False)


def files_left_behind(changes: Changes, started: float) -> list[str]:
    """The files that had changed before a run `started`, and that its release lacks. Later changes are no fault."""
    return [name for name in changes.names if name != RECIPE_FILE and _changed_before(changes.paths[name], started)]


def _changed_before(path: Path, seconds: float) -> bool:
    """Whether a file last changed before this time. One that is gone counts as having done so."""
    stamp = stamp_or_none(path)
    return stamp is None or stamp.ctime < seconds * 1e9


def stamp_or_none(path: Path) -> Stamp | None:
    try:
        return stamp_of(path)
    except (OSError, MoleculeError):
        return None
