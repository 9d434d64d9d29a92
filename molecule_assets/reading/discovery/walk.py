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
PREFIX_GLOB = re.compile(r"[^*?\[]*[^*?\[/]\*")  # a glob such as `data/teacher_math.*`, as every domain's defaults are


def matches(project: Project, pattern: str) -> list[str]:
    """The files and folders that a path or a glob matches. A hidden one counts only where the pattern spells it out."""
    literal = project.locate(pattern)
    if os.path.lexists(literal):
        return [str(literal)]
    if not glob.has_magic(pattern):
        return []
    root = str(project.root)
    spelled_out = set(literal.parts)
    expanded = re.sub("//+", "/", os.path.expanduser(pattern))
    names = _starting_with(project, expanded[:-1]) if PREFIX_GLOB.fullmatch(expanded) else _glob(root, "", expanded)
    paths = []
    for name in dict.fromkeys(names):
        parts = [part for part in name.split("/") if part not in ("", ".")] or [""]
        *folders, last = parts
        base = "" if name.startswith("/") else root.removesuffix("/")
        path = "/".join([base, *parts]).removesuffix("/")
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


def _starting_with(project: Project, prefix: str) -> list[str]:
    """The names that the glob `prefix*` matches."""
    folder, start = os.path.split(prefix)
    try:
        names = project.list_folder(join(project.root, folder))
    except OSError:
        return []
    return [join(folder, name) for name in names if name.startswith(start)]


def _glob(root: str, start: str, pattern: str) -> Iterator[str]:
    """The names that `pattern` matches from the folder `start`, relative to `root`.

    `**` is expanded here, because that of `glob` never ends where two links form a loop.
    """
    head, stars, tail = f"/{pattern}/".partition("/**/")
    if not stars:
        names = glob.glob(pattern, root_dir=join(root, start))
        yield from (join(start, name) for name in names) if start else names
        return
    tops = _glob(root, start, f"{head[1:]}/") if head else [start]
    for top in tops:
        if not tail.strip("/"):
            yield top
            continue
        whole = join(root, top).rstrip("/")
        for folder, _ in _walk(whole, Counter(), join(root, STORE_FOLDER)):
            yield from _glob(root, join(top, folder[len(whole) + 1 :]), tail.removesuffix("/"))


def _walk(folder: str, linked: Counter[str], *above: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder at or below `folder` that is not hidden, with its files' names.

    `linked` counts the links followed to each real folder. The real paths in `above` are not entered.
    """
    real = os.path.realpath(folder)
    is_link = os.path.islink(folder)
    if real in above or (is_link and linked[real] >= MOST_LINKS):
        return
    linked[real] += is_link
    with os.scandir(folder) as entries:
        listed = [(entry.name, isdir(entry) if entry.is_symlink() else entry.is_dir()) for entry in entries]
    is_folder = dict(sorted(listed))
    yield folder, [name for name in is_folder if not is_folder[name]]
    for name in is_folder:
        if is_folder[name] and not is_hidden_folder(name):
            yield from _walk(join(folder, name), linked, real, *above)


def _is_hidden(path: str) -> bool:
    """Whether a file or folder is hidden. A backup's ending hides only a file: a folder may be called `wiki.orig`."""
    name = basename(path)
    return is_hidden_file(name) and (is_hidden_folder(name) or not isdir(path))
