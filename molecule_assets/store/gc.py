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
from molecule_assets.store.refs import drop_ref, read_ref, recent_builds, ref_names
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
    """Keep the newest `keep` releases, the current, pinned and open ones, and the work of the last `keep` builds."""
    protected = pinned_releases(store) | {current_release(store)}
    old = [release for release in list(publication_times(store))[::-1][keep:] if release not in protected]
    retired = {name for name in ref_names(store) if "/" in name and name.partition("/")[2] not in domains}
    roots = {ref.key for name in ref_names(store) if name not in retired and (ref := read_ref(store, name))}
    roots.update(key for build in recent_builds(store)[-keep:] for key in build.roots)
    needed = roots.union(*(info.needs for info in map(store.info, roots) if info))
    objects = [store.path(key) for key in store.all_keys() if key not in needed]
    leftovers = list(named_in_hex(store.scratch, 32))

    with ExitStack() as locks:  # held until the folders are gone, so that no reader slips in
        free = [release for release in old if _lock_out_readers(release_path(store, release), locks)]
        folders = [release_path(store, release) for release in free] + objects
        freed = _bytes_freed(folders + leftovers)
        if not dry_run:
            for name in retired:
                drop_ref(store, name)
            for folder in leftovers:
                shutil.rmtree(folder, ignore_errors=True)
            for folder in folders:
                remove_folder(store.scratch, folder)
    return Collected(free, [release for release in old if release not in free], len(objects), len(leftovers), freed)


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
