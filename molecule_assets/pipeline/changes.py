"""Compare a project's files and recipe with what its current release was built from."""

from dataclasses import dataclass

import msgspec

from molecule_assets.errors import MoleculeError
from molecule_assets.recipe import RECIPE_FILE, Project
from molecule_assets.release.reader import open_release
from molecule_assets.sources.discover import discover, require_data
from molecule_assets.store.digests import key_of
from molecule_assets.store.snapshots import Snapshots, stamp_of


@dataclass(frozen=True)
class Changes:
    names: list[str]  # the files that differ; none means that the release is up to date
    state: str  # a digest of everything that a build would read now


def find_changes(project: Project, snapshots: Snapshots) -> Changes:
    """One `stat` for each file. Content is read only where that has changed."""
    sources = discover(project)
    require_data(project, sources)
    recipe = key_of(project.recipe.shaping_a_release())
    released, released_recipe = _last_read(project)
    names = sorted({*released, *(source.name for source in sources.every() + sources.benchmarks)})
    now = {name: snapshots.digest_or_missing(project.locate(name)) for name in names}
    changed = [name for name in names if now[name] != released.get(name)]
    # What a failed build lacked, such as a request file or a module, is in no release. Its arrival is a change too.
    folders = {
        project.root,
        project.locate(project.recipe.tokenizer.path or ""),
        *(project.locate(n).parent for n in changed),
    }
    beside = (path for folder in folders for pattern in ("*.json*", "*.py") for path in folder.glob(pattern))
    stamps = sorted((str(path), stamp_of(path)) for path in beside if path.is_file())
    return Changes([RECIPE_FILE] * (recipe != released_recipe) + changed, key_of(recipe, now, stamps))


def _last_read(project: Project) -> tuple[dict[str, str], str | None]:
    try:
        with open_release(project.root) as release:
            return release.inputs(), release.contents.recipe
    except (MoleculeError, FileNotFoundError, msgspec.DecodeError):  # none yet, or damaged: a build is due either way
        return {}, None
