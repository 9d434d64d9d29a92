"""Free what nothing needs. The caller holds the writer's lock, so no build is running."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from molecule_assets.store.atomic import remove_folder
from molecule_assets.store.lock import try_lock
from molecule_assets.store.objects import Store, named_in_hex
from molecule_assets.store.releases import (
    MANIFEST_FILE,
    current_release,
    pinned_releases,
    publication_times,
    release_path,
)


@dataclass(frozen=True)
class Collected:
    releases: list[str]
    in_use: list[str]  # old enough to go, but a reader has them open
    objects: int
    leftovers: int
    bytes: int


def collect_garbage(store: Store, domains: Collection[str], keep: int, *, dry_run: bool = False) -> Collected:
    """Keep the newest `keep` releases, the current, pinned and open ones, and whatever a ref needs."""
    protected = pinned_releases(store) | {current_release(store)}
    old = [release for release in list(publication_times(store))[::-1][keep:] if release not in protected]
    retired = {ref for ref in store.refs() if "/" in ref and ref.partition("/")[2] not in domains}
    needed = {key for ref in store.refs() if ref not in retired for key in _needs(store, ref)}
    objects = [store.path(key) for key in store.all_keys() if key not in needed]
    leftovers = list(named_in_hex(store.scratch, 32))

    with ExitStack() as locks:  # held until the folders are gone, so that no reader slips in
        free = [release for release in old if _lock_out_readers(release_path(store, release), locks)]
        folders = [release_path(store, release) for release in free] + objects
        freed = _bytes_freed(folders + leftovers)
        if not dry_run:
            for ref in retired:
                store.drop_ref(ref)
            for folder in folders:
                remove_folder(store.scratch, folder)
            for folder in leftovers:
                shutil.rmtree(folder, ignore_errors=True)
    return Collected(free, [release for release in old if release not in free], len(objects), len(leftovers), freed)


def _needs(store: Store, ref: str) -> list[str]:
    key = store.ref(ref) or ""
    label = store.label(key)
    return [key, *(label.needs if label else [])]


def _lock_out_readers(release: Path, locks: ExitStack) -> bool:
    try:
        return try_lock(locks.enter_context((release / MANIFEST_FILE).open("r+b")), fcntl.LOCK_EX)
    except FileNotFoundError:
        return True


def _bytes_freed(folders: list[Path]) -> int:
    """Releases and objects share files, and a file's space comes back only with its last link."""
    stats = [os.lstat(f"{parent}/{name}") for top in folders for parent, _, names in os.walk(top) for name in names]
    links = Counter(stat.st_ino for stat in stats)
    return sum({stat.st_ino: stat.st_size for stat in stats if links[stat.st_ino] == stat.st_nlink}.values())
