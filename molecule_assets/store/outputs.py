"""Where a report or an export may be written: nowhere that it would replace a source, or become one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from molecule_assets.core.errors import MoleculeError
from molecule_assets.recipe.project import RECIPE_FILE, Project, load_project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.store.lock_folder import LOCK_FOLDER
from molecule_assets.store.objects import STORE_FOLDER, Store
from molecule_assets.store.public_names import local_names, paths_in
from molecule_assets.store.releases import INPUTS_FILE, MANIFEST_FILE, store_holding
from molecule_assets.store.withheld_inputs import withheld_inputs


def require_own_place(out: Path, release: Path, inputs: Iterable[str], option: str = "--out") -> None:
    """Raise if `out` is inside a release, or overlaps a project's sources, recipe or store.

    `out` must be resolved. `inputs` are the names of the files that the release was built from.
    """
    is_in_a_release = any(
        (folder / MANIFEST_FILE).is_file() and (folder / INPUTS_FILE).is_file() for folder in out.parents
    )
    places = (os.path.realpath(place) for place in _places_in_use(out, release, inputs))
    if is_in_a_release or any(_overlap(str(out), place) for place in places):
        raise MoleculeError(f"{out}: overlaps a project's data or its store. Give {option} a place of its own.")


def _places_in_use(out: Path, release: Path, inputs: Iterable[str]) -> Iterator[Path]:
    """The paths used by the release, by its project, and by any project that `out` is in."""
    yield release
    for folder in (out, *out.parents):
        has_a_recipe = (folder / RECIPE_FILE).is_file() and not (folder / "export.json").is_file()  # of its own
        if has_a_recipe or Store(folder / STORE_FOLDER).marker.is_file():
            yield from _places_of(_project_at(folder))
    store = store_holding(release)
    if store:
        project = _project_at(store.root.parent)
        yield from _places_of(project)
        if out.exists():
            yield from map(project.locate, local_names(project, inputs).values())
            yield from map(project.locate, withheld_inputs(store))


def _project_at(root: Path) -> Project:
    with suppress(MoleculeError):  # a release can be exported while its recipe is being mended
        return load_project(root)
    return Project(root, Recipe())


def _places_of(project: Project) -> Iterator[Path]:
    """A project's own files and folders, and the paths in its recipe, except those that contain the project."""
    yield from (project.root / name for name in (STORE_FOLDER, "data", RECIPE_FILE, LOCK_FOLDER))
    listed = (project.locate(written) for _, written in paths_in(project.recipe))
    yield from (path for path in listed if path.exists() and not project.root.is_relative_to(path.resolve()))


def _overlap(out: str, place: str) -> bool:
    """Whether two paths are the same, or either is inside the other."""
    return f"{out}/".startswith(f"{place}/") or f"{place}/".startswith(f"{out.rstrip('/')}/")
