"""`gc --at`: remove the old releases from a bucket or a folder that was pushed to."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from molecule_assets.core.errors import MoleculeError
from molecule_assets.release.validation import read_manifest
from molecule_assets.remote.leases import Lease, lease_for_gc
from molecule_assets.remote.releases import POINTER_FILE, RemoteReleases, file_name, is_folder, manifest_name
from molecule_assets.remote.retries import thread_map, with_retries
from molecule_assets.store.gc import Collected, collect_releases, releases_beyond
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import MANIFEST_FILE, current_release, publication_times, release_id, release_path

IF_DAMAGED = "Nothing was removed. Push that release again with --repair or, unless it is the current one, delete it."


class Garbage(NamedTuple):
    """What a bucket holds that is not to be kept."""

    releases: list[str]
    digests: list[str]
    bytes: int


def prune(place: str, keep: int, on_wait: Callable[[str], None], *, dry_run: bool = False) -> Collected:
    """Keep the current release at `place` and the newest others, `keep` in all, and remove the rest."""
    if is_folder(place):
        return _prune_folder(Path(place).expanduser().resolve(), keep, on_wait, dry_run=dry_run)
    return _prune_bucket(RemoteReleases(place), keep, on_wait, dry_run=dry_run)


def _prune_bucket(remote: RemoteReleases, keep: int, on_wait: Callable[[str], None], *, dry_run: bool) -> Collected:
    bucket = remote.bucket
    _require_current(remote)  # so that no lease is written where nothing is ours
    if dry_run:
        garbage = _find_garbage(remote, keep)
    else:
        with lease_for_gc(bucket, remote.url, on_wait) as lease:
            garbage = _find_garbage(remote, keep)
            # Every manifest is gone before the first file goes, so a release that is listed is whole.
            _delete(remote, [manifest_name(release) for release in garbage.releases], lease)
            _delete(remote, [file_name(digest) for digest in garbage.digests], lease)
            lease.remove_expired()
    return Collected(releases=garbage.releases, objects=len(garbage.digests), bytes=garbage.bytes)


def _require_current(remote: RemoteReleases) -> str:
    current = remote.current(if_damaged="Nothing was removed. Push the current release again.")
    if current is None:
        raise MoleculeError(
            f"{remote.url}: has no {POINTER_FILE}, so nothing was removed. Give the URL that a push has finished with."
        )
    return current


def _find_garbage(remote: RemoteReleases, keep: int) -> Garbage:
    """The releases beyond `keep`, and the files that no other names. Raises unless every manifest can be read."""
    current = _require_current(remote)
    newest_first = remote.newest_first()
    manifests = dict(thread_map(remote.stored_manifest, newest_first))
    if manifests.get(current) is None:
        raise MoleculeError(f"{remote.url}/{manifest_name(current)}: is missing. Nothing was removed. Push it again.")
    old = releases_beyond(keep, newest_first, current)
    needed: set[str] = set()
    freed = 0
    for release, manifest in manifests.items():
        if manifest is None:  # another gc has just removed it
            continue
        digests = _digests_in(manifest, release, f"{remote.url}/{manifest_name(release)}")
        if release in old:
            freed += len(manifest)
        else:
            needed |= digests
    unneeded = {digest: size for digest, size in remote.sizes().items() if digest not in needed}
    return Garbage(old, list(unneeded), freed + sum(unneeded.values()))


def _delete(remote: RemoteReleases, names: list[str], lease: Lease) -> None:
    """Delete these objects, each only while the lease is held."""

    def delete(name: str) -> None:
        lease.require_held()
        remote.bucket.delete(f"{remote.url}/{name}")

    try:
        list(thread_map(lambda name: with_retries(partial(delete, name)), names))
    except BaseException:
        lease.leave_to_expire()
        raise
    lease.require_held()  # else the last of them may have arrived after a push


def _prune_folder(folder: Path, keep: int, on_wait: Callable[[str], None], *, dry_run: bool) -> Collected:
    """A folder is a store, whose lock keeps pushes out. A pull has its release open, so that one stays."""
    store = Store.of(folder)
    if (folder / POINTER_FILE).is_file():
        raise MoleculeError(f"{folder}: is a mount or a copy of a bucket. Give the bucket's own URL.")
    if not store.marker.is_file():
        raise MoleculeError(f"{folder}: nothing was pushed there. Give the folder that push or pull was given.")
    with writer_lock(store, "molecule-assets gc", on_wait):
        releases = publication_times(store)
        if current_release(store) not in releases:
            raise MoleculeError(
                f"{store.root / 'current'}: leads to no release. Nothing was removed. Push the current release again."
            )
        for release in releases:
            path = release_path(store, release) / MANIFEST_FILE
            if not path.is_file():
                raise MoleculeError(f"{path}: is missing. {IF_DAMAGED}")
            _digests_in(path.read_bytes(), release, str(path))
        return collect_releases(store, keep, dry_run=dry_run)


def _digests_in(manifest: bytes, release: str, place: str) -> set[str]:
    """The digests of a release's files. Raises if its manifest is damaged, or of a later format."""
    files = read_manifest(manifest, place, IF_DAMAGED).files
    if release_id(manifest) != release:
        raise MoleculeError(f"{place}: is damaged (it does not match the release's id). {IF_DAMAGED}")
    return {digest.xxh128 for digest in files.values()}
