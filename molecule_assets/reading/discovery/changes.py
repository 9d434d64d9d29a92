"""Compare a project's files and recipe with what its current release was built from."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import identity_of
from molecule_assets.reading.discovery.discover import discover, watched_files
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


@dataclass(frozen=True)
class Changes:
    names: list[str]  # the files that differ; an empty list means that the release is up to date
    state: str  # a digest of how they differ, which a build that fails or is cancelled leaves as it is


def recipe_digest(recipe: Recipe) -> str:
    return key_of(identity_of(recipe.deciding_a_build()))


def find_changes(project: Project, snapshots: Snapshots) -> Changes:
    """The files that differ from the current release's inputs, and the recipe if that has changed.

    It costs one `stat` for each file. None is read, so one that was only touched counts as changed.
    """
    sources = discover(project)
    require_data(project, sources)
    released, released_recipe, has_codec = _last_read(project)
    watched = watched_files(project, with_speech=has_codec)
    paths = {source.name: source.path for source in sources.every() + sources.benchmarks + watched}
    names = sorted({*released, *paths})
    now = {name: snapshots.digest_or_stamp(paths.get(name) or project.locate(name)) for name in names}
    now |= {source.name: digest for source in sources.every() if (digest := source.names_digest)}
    changed = [name for name in names if now[name] != released.get(name)]
    recipe = recipe_digest(project.recipe)
    if recipe != released_recipe:
        changed.insert(0, RECIPE_FILE)
    stamps = [_stamp_or_none(project.locate(name)) for name in changed]
    return Changes(changed, key_of(recipe, changed, stamps, _neighbours(project, changed)))


def _last_read(project: Project) -> tuple[dict[str, str], str | None, bool]:
    """The current release's inputs, the digest of the recipe it was last built under, and whether it has a codec."""
    try:
        with open_release(project.root) as release:
            store = Store.of(project.root)
            last = recent_builds(store)[-1:]
            recipe = next((build.recipe for build in last if build.release == release.id), None)
            inputs = release.inputs()
            local = local_names(project, inputs)
            read = withheld_inputs(store) | {local[name]: digest for name, digest in inputs.items()}
            return read, recipe, release.contents.speech is not None
    except (MoleculeError, FileNotFoundError, msgspec.DecodeError):  # none yet, or damaged: a build is due either way
        return {}, None, False


def _neighbours(project: Project, changed: list[str]) -> list[tuple[str, Stamp]]:
    """The stamps of the JSON and Python files in the project's folder, the tokenizer's, and those of changed files.

    What a failed build lacked, such as a request file or a module, is in no release. Its arrival is a change too.
    """
    folders = {project.root, project.locate(project.recipe.tokenizer.path or "")}
    folders.update(project.locate(name).parent for name in changed)
    beside: list[Path] = []
    for folder in folders:
        beside += [*folder.glob("*.json*"), *folder.glob("*.py")]
    return sorted((str(path), stamp_of(path)) for path in beside if path.is_file())


def _stamp_or_none(path: Path) -> Stamp | None:
    try:
        return stamp_of(path)
    except (OSError, MoleculeError):
        return None


def files_left_behind(project: Project, snapshots: Snapshots, started: float) -> list[str]:
    """The files that had changed before a run `started`, and that its release lacks. Later changes are no fault."""
    changed = [name for name in find_changes(project, snapshots).names if name != RECIPE_FILE]
    stamps = {name: _stamp_or_none(project.locate(name)) for name in changed}
    return [name for name, stamp in stamps.items() if stamp is None or stamp[2] < started * 1e9]
