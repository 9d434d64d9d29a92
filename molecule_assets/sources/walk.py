"""Find the files that a path or a glob stands for, following links but never round in a circle."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from molecule_assets.recipe import Project
from molecule_assets.sources.passed_over import is_hidden_file, is_hidden_folder
from molecule_assets.store.objects import STORE_FOLDER


def matches(project: Project, pattern: str) -> list[Path]:
    """A hidden file or folder counts only where the pattern spells it out."""
    if os.path.lexists(literal := project.locate(pattern)):
        return [literal]
    store, spelled_out, paths = project.root / STORE_FOLDER, set(literal.parts), []
    for name in dict.fromkeys(_glob(project.root, Path(), os.path.expanduser(pattern))):
        path = project.root / name
        is_below_hidden = any(is_hidden_folder(part) for part in name.parts[:-1] if part not in spelled_out)
        if not (is_below_hidden or path.is_relative_to(store) or (path.name not in spelled_out and _is_hidden(path))):
            paths.append(path)
    return paths


def files_in(path: Path, *left_out: Path) -> Iterator[Path]:
    """The files at or below `path` that are not hidden, nor in one of the folders `left_out`."""
    if not path.is_dir():
        yield path
        return
    for folder, names in _walk(path, set(), *left_out):
        yield from (folder / name for name in names if not is_hidden_file(name))


def _glob(root: Path, start: Path, pattern: str) -> Iterator[Path]:
    """As `glob` does it from `root / start`, whose own `**` follows two links that loop for ever."""
    head, stars, tail = f"/{pattern}/".partition("/**/")
    if not stars:
        yield from (start / name for name in glob.glob(pattern, root_dir=root / start))
        return
    for top in _glob(root, start, f"{head[1:]}/") if head else [start]:
        if not tail.strip("/"):
            yield top
            continue
        for folder, _ in _walk(root / top, set(), root / STORE_FOLDER):
            yield from _glob(root, top / folder.relative_to(root / top), tail.removesuffix("/"))


def _walk(folder: Path, linked: set[Path], *above: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that is not hidden, with its files' names. Of many links to one folder, only the first is taken."""
    real, is_link = folder.resolve(), folder.is_symlink()
    if real in above or (is_link and real in linked):
        return
    linked.update([real] * is_link)
    with os.scandir(folder) as scanned:
        is_folder = dict(sorted((entry.name, _is_folder(entry)) for entry in scanned))
    yield folder, [name for name in is_folder if not is_folder[name]]
    for name in is_folder:
        if is_folder[name] and not is_hidden_folder(name):
            yield from _walk(folder / name, linked, real, *above)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_hidden(path: Path) -> bool:
    """A folder may well be called `wiki.orig`."""
    return is_hidden_folder(path.name) or (is_hidden_file(path.name) and not path.is_dir())
