"""Find the files that a path or a glob stands for, following links but never round in a circle.

Paths are strings here, since with `Path` a folder of 20,000 files would take a second.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from os.path import basename, isdir, join

from molecule_assets.reading.discovery.passed_over import is_hidden_file, is_hidden_folder
from molecule_assets.recipe.project import Project
from molecule_assets.store.objects import STORE_FOLDER

MOST_LINKS = 8  # that are followed to one folder. Folders that link to one another would give paths without number


def matches(project: Project, pattern: str) -> list[str]:
    """Files and folders. A hidden one counts only where the pattern spells it out."""
    if os.path.lexists(literal := project.locate(pattern)):
        return [str(literal)]
    root, spelled_out, paths = str(project.root), set(literal.parts), []
    for name in dict.fromkeys(_glob(root, "", re.sub("//+", "/", os.path.expanduser(pattern)))):
        *folders, last = parts = [part for part in name.split("/") if part not in ("", ".")] or [""]
        path = "/".join(["" if name.startswith("/") else root.removesuffix("/"), *parts]).removesuffix("/")
        is_hidden = any(is_hidden_folder(folder) for folder in folders if folder not in spelled_out)
        is_hidden |= bool(last) and last not in spelled_out and _is_hidden(path)
        if not is_hidden and not f"{path}/".startswith(f"{root}/{STORE_FOLDER}/"):
            paths.append(path)
    return paths


def files_in(path: str, *left_out: str) -> Iterator[str]:
    """The files at or below `path` that are not hidden, nor in one of the folders `left_out`."""
    if not isdir(path):
        yield path
        return
    for folder, names in _walk(path, Counter(), *left_out):
        yield from (join(folder, name) for name in names if not is_hidden_file(name))


def _glob(root: str, start: str, pattern: str) -> Iterator[str]:
    """As `glob` does it from `start` in `root`, whose own `**` follows two links that loop for ever."""
    head, stars, tail = f"/{pattern}/".partition("/**/")
    if not stars:
        names = glob.glob(pattern, root_dir=join(root, start))
        yield from (join(start, name) for name in names) if start else names
        return
    for top in _glob(root, start, f"{head[1:]}/") if head else [start]:
        if not tail.strip("/"):
            yield top
            continue
        for folder, _ in _walk(whole := join(root, top).rstrip("/"), Counter(), join(root, STORE_FOLDER)):
            yield from _glob(root, join(top, folder[len(whole) + 1 :]), tail.removesuffix("/"))


def _walk(folder: str, linked: Counter[str], *above: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder that is not hidden, with its files' names."""
    real, is_link = os.path.realpath(folder), os.path.islink(folder)
    if real in above or (is_link and linked[real] >= MOST_LINKS):
        return
    linked[real] += is_link
    with os.scandir(folder) as entries:
        is_folder = dict(sorted((one.name, isdir(one) if one.is_symlink() else one.is_dir()) for one in entries))
    yield folder, [name for name in is_folder if not is_folder[name]]
    for name in is_folder:
        if is_folder[name] and not is_hidden_folder(name):
            yield from _walk(join(folder, name), linked, real, *above)


def _is_hidden(path: str) -> bool:
    """A folder may well be called `wiki.orig`."""
    return is_hidden_file(name := basename(path)) and (is_hidden_folder(name) or not isdir(path))
