"""Which releases a store holds: their order, their pins, and which one is current."""

import os
import time
from pathlib import Path

from molecule_assets.core.errors import MoleculeError
from molecule_assets.store.atomic import remove_folder, replace_file, replace_symlink, sync
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import Store, is_hex, named_in_hex

MANIFEST_FILE = "manifest.json"
INPUTS_FILE = "inputs.json"
HISTORY_FILE = "history.json"  # in the store


def release_path(store: Store, release: str) -> Path:
    return store.root / "releases" / release


def store_holding(release: Path) -> Store | None:
    """The store that a release's folder is part of. None for a copy, whatever it and its parents are called."""
    is_in_place = release.parent.name == "releases" and is_hex(release.name, 16)
    return Store(release.parents[1]) if is_in_place and Store(release.parents[1]).marker.is_file() else None


def current_release(store: Store) -> str | None:
    link = store.root / "current"
    if link.is_symlink():
        return Path(os.readlink(link)).name
    copied = link / MANIFEST_FILE  # a zip file, or a copy that follows links, turns the link into a folder
    return release_id(copied.read_bytes()) if copied.is_file() else None


def release_id(manifest: bytes) -> str:
    return digest_bytes(manifest)[:16]


def publication_times(store: Store) -> dict[str, float]:
    """When each release last became current, oldest first. Times stay out of releases, which they would make differ."""
    known = read_note(store.root / HISTORY_FILE, dict[str, float]) or {}
    present = {path.name: path.stat().st_mtime for path in named_in_hex(store.root / "releases", 16)}
    unrecorded = sorted(present.keys() - known.keys(), key=lambda name: present[name])
    times = {name: present[name] for name in unrecorded}
    return times | {name: when for name, when in known.items() if name in present}


def make_current(store: Store, release: str) -> None:
    """Point the `current` link at a release, and record the time. Nothing is written if it points there already."""
    link = store.root / "current"
    current = current_release(store)
    if link.is_symlink() and current == release:
        return
    if link.is_dir() and not link.is_symlink():
        if current is None:
            raise MoleculeError(f"{link}: is a folder, where the link to the current release belongs. Move it away.")
        remove_folder(store.scratch, link)
    sync(store.root / "releases")  # whoever put it there may have been killed before doing so
    history = publication_times(store)
    history.pop(release, None)
    write_note(store, store.root / HISTORY_FILE, history | {release: time.time()})
    replace_symlink(store.scratch, link, f"releases/{release}")


def find_release(store: Store, wanted: str | None) -> str:
    """The release whose id starts with `wanted`; the current one for None or "current"."""
    if wanted in (None, "current"):
        current = current_release(store)
        if current:
            return current
        raise MoleculeError(f"{store.root.parent}: has no release yet. Run: molecule-assets build")
    known = list(publication_times(store))
    matches = [release for release in known if wanted and release.startswith(wanted)]
    if len(matches) != 1:
        problem = "several releases start with" if matches else "there is no release"
        raise MoleculeError(f'{store.root}: {problem} "{wanted}". Its releases are: {", ".join(known) or "none"}.')
    return matches[0]


def pinned_releases(store: Store) -> set[str]:
    return {path.name for path in (store.root / "pins").glob("*")}


def set_pin(store: Store, release: str, pinned: bool) -> None:
    if pinned:
        replace_file(store.scratch, store.root / "pins" / release, b"")
    else:
        (store.root / "pins" / release).unlink(missing_ok=True)
