"""Which remote files a URL of the recipe stands for."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from molecule_assets.core.urls import WEB, is_plain, parts_of
from molecule_assets.remote import Services
from molecule_assets.remote.retries import thread_map, with_retries
from molecule_assets.remote.service import NotThere, RemoteError, RemoteFile

GLOB = re.compile(r"[*?[]")
WORTH_A_LISTING = 20  # files in one folder
ABSENCES_CHECKED = 8


class WantedUrl(NamedTuple):
    url: str  # a file, a prefix or a glob
    keeps: Callable[[str], bool]  # by a file's name
    key: str  # of the recipe, for a message


def list_files(services: Services, wanted: WantedUrl, before: Collection[str]) -> list[RemoteFile]:
    """In sorted order. `before` are the names that it gave last time. Finding nothing is an error."""
    url, service = wanted.url, services.of(wanted.url)
    scheme, _, path = parts_of(url)
    if scheme in WEB:
        return [with_retries(partial(service.look_up, url))]
    first_glob = GLOB.search(url, len(url) - len(path))
    if path and "*" not in path and (named := _look_up(services, url)) and (named.size or url in before):
        return [named]
    prefix = url[: url.rfind("/", 0, first_glob.start())] if first_glob else url
    listed = {file.name: file for file in service.files_under(prefix)}
    # An empty object is a folder's marker, or holds no record.
    found = {name: file for name, file in listed.items() if file.size != 0 and gives(url, name)}
    _require_gone(services, url, sorted(set(before) - listed.keys()))
    if not found:
        raise RemoteError(f'molecule.toml: {wanted.key}: "{url}"', "it matches no file. Correct it or remove it.")
    files = [found[name] for name in sorted(found) if wanted.keeps(name)]
    if not files:
        raise RemoteError(f'molecule.toml: {wanted.key}: "{url}"', "its files are all hidden or excluded. Correct it.")
    _require_storable([file.name for file in files])
    return files


def gives(url: str, name: str) -> bool:
    """A folder may have brackets in its name, so the URL is tried as it stands too."""
    return f"{name}/".startswith(f"{url}/") or (bool(GLOB.search(url)) and _matches(name.split("/"), url.split("/")))


def look_up_all(services: Services, names: Iterable[str]) -> list[RemoteFile]:
    """Those of them that exist."""
    folders = defaultdict(list)
    for name in names:
        services.of(name)
        folders[name.rpartition("/")[0]].append(name)
    found: dict[str, RemoteFile | None] = {}
    for folder, own in folders.items():
        if len(own) >= WORTH_A_LISTING or folder.startswith("hf://"):
            listed = {file.name: file for file in services.of(folder).files_under(folder)}
            found |= {name: listed[name] for name in own if name in listed}
    rest = [name for own in folders.values() for name in own if name not in found]
    found |= dict(thread_map(partial(_look_up, services), rest))
    return [file for _, file in sorted(found.items()) if file]


def _look_up(services: Services, name: str) -> RemoteFile | None:
    with suppress(NotThere):
        return with_retries(partial(services.of(name).look_up, name))
    return None


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """As on a disk: `*` stays within a folder, `**` is any number of them, and a folder gives all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _require_gone(services: Services, url: str, absent: list[str]) -> None:
    """Ask after some of the files that are no longer listed, the last among them, before believing that they went."""
    step = len(absent) // ABSENCES_CHECKED + 1
    sample = absent[::-1][::step]
    for name, file in thread_map(partial(_look_up, services), sample):
        if file:
            raise RemoteError(url, f"its listing was cut short: it lacks {name}, which is there. Try again.")


def _require_storable(names: list[str]) -> None:
    folders = {name[:end] for name in names for end in (found.start() for found in re.finditer("/", name))}
    for name in names:
        path = parts_of(name)[2]
        if not is_plain(path) or name in folders or any(len(part.encode()) > 255 for part in path.split("/")):
            raise RemoteError(name, "no file on a disk can have this name. Rename it, or list it under exclude.")
