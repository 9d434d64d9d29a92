"""Free what nothing needs. The caller holds the writer's lock, so no build is running."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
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
from molecule_assets.store.resumable import resumable_releases


@dataclass(frozen=True, kw_only=True)
class Collected:
    """What a garbage collection removed, or would remove in a dry run."""

    releases: list[str]
    in_use: list[str] = field(default_factory=list)  # releases that are old enough to go, but a reader has them open
    pinned: list[str] = field(default_factory=list)  # releases that are old enough to go, but are pinned
    resumable: list[str] = field(default_factory=list)  # likewise, but a training run has saved a state from them
    objects: int  # of a store's cache, or of a bucket's files
    leftovers: int = 0  # drafts of writes that were interrupted
    bytes: int


def collect_garbage(store: Store, domains: Collection[str], keep: int, *, dry_run: bool = False) -> Collected:
    """Remove the releases and objects that nothing needs.

    What stays is the newest `keep` releases, the current, pinned, resumable and open ones, the latest result of each
    stage, and the work of the last `keep` builds. The refs of a domain that is not among `domains`
    are dropped.
    """
    current = current_release(store)
    newest_first = list(publication_times(store))[::-1]
    old = [release for release in newest_first[keep:] if release != current]
    retired = {name for name in ref_names(store) if "/" in name and name.partition("/")[2] not in domains}
    needed = _needed_keys(store, retired, keep)
    objects = [store.path(key) for key in store.all_keys() if key not in needed]
    if not dry_run:
        for name in retired:
            drop_ref(store, name)
    return _collect(store, old, objects, list(named_in_hex(store.scratch, 32)), dry_run=dry_run)


def collect_releases(store: Store, keep: int, *, dry_run: bool = False) -> Collected:
    """Remove the old releases of a store that is pushed to or pulled into, and what stopped copies have left.

    Pinned and open releases stay, and so does any cached work.
    """
    old = releases_beyond(keep, list(publication_times(store))[::-1], current_release(store))
    leftovers = list(named_in_hex(store.scratch, 32))
    if store.incoming.is_dir():
        leftovers.append(store.incoming)
    return _collect(store, old, [], leftovers, dry_run=dry_run)


def releases_beyond(keep: int, newest_first: Sequence[str], current: str | None) -> list[str]:
    """The releases that are left over when the current one and the newest others are kept, `keep` in all."""
    others = [release for release in newest_first if release != current]
    return others[keep - 1 :]


def _collect(store: Store, old: list[str], objects: list[Path], leftovers: list[Path], *, dry_run: bool) -> Collected:
    """Remove `objects`, `leftovers`, and those of the `old` releases that are not pinned, resumable or open."""
    pins = pinned_releases(store)
    resumable = resumable_releases(store).keys() - pins
    unpinned = [release for release in old if release not in pins and release not in resumable]
    with ExitStack() as locks:  # held until the folders are gone, so that no reader slips in
        free = [release for release in unpinned if _lock_out_readers(release_path(store, release), locks)]
        folders = [release_path(store, release) for release in free] + objects
        freed = _bytes_freed(folders + leftovers)
        if not dry_run:
            for folder in leftovers:
                shutil.rmtree(folder, ignore_errors=True)
            for folder in folders:
                remove_folder(store.scratch, folder)
    return Collected(
        releases=free,
        in_use=[release for release in unpinned if release not in free],
        pinned=[release for release in old if release in pins],
        resumable=[release for release in old if release in resumable],
        objects=len(objects),
        leftovers=len(leftovers),
        bytes=freed,
    )


def _needed_keys(store: Store, retired_refs: set[str], keep: int) -> set[str]:
    """The keys that the live refs and the last `keep` builds point at, and the keys that those objects need."""
    refs = [read_ref(store, name) for name in ref_names(store) if name not in retired_refs]
    roots = {ref.key for ref in refs if ref}
    for build in recent_builds(store)[-keep:]:
        roots.update(build.roots)
    needed = set(roots)
    for key in roots:
        info = store.info(key)
        if info:
            needed.update(info.needs)
    return needed


def _lock_out_readers(release: Path, locks: ExitStack) -> bool:
    """Lock a release until `locks` closes. Returns False if a reader has it open."""
    try:
        return try_lock(locks.enter_context((release / MANIFEST_FILE).open("r+b")), fcntl.LOCK_EX)
    except FileNotFoundError:
        return True


def _bytes_freed(folders: list[Path]) -> int:
    """How much space removing `folders` gives back.

    Releases and objects share files, and a file's space comes back only with its last link.
    """
    stats: list[os.stat_result] = []
    for folder in folders:
        for parent, _, names in os.walk(folder):
            stats += [os.lstat(f"{parent}/{name}") for name in names]
    links_removed = Counter(stat.st_ino for stat in stats)
    sizes = {stat.st_ino: stat.st_size for stat in stats if links_removed[stat.st_ino] == stat.st_nlink}
    return sum(sizes.values())
