"""`push` and `pull`. Each copies the files that the other side lacks, checks them, and only then moves the pointer."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.reporting import Reporter
from molecule_assets.release.manifest import NO_RECORDS_FILE, RECORDS_FOLDER
from molecule_assets.release.reader import Release, open_release
from molecule_assets.release.validation import read_manifest
from molecule_assets.remote.download import ByteProgress, require_room
from molecule_assets.remote.leases import LeaseLapsed, lease_for_push
from molecule_assets.remote.releases import POINTER_FILE, RemoteReleases, is_folder
from molecule_assets.remote.retries import raise_if_cancelled, showing_waits, thread_map
from molecule_assets.remote.service import NotFound, Refused
from molecule_assets.store.atomic import drafting, sync
from molecule_assets.store.digests import FileDigest, blocks_of, damaged_files, digest_file
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import MANIFEST_FILE, make_current, publication_times, release_id, release_path

UPLOADS_AT_ONCE = 4
CopyOut = Callable[[str, FileDigest, Path, Callable[[int], None]], None]  # a file of a release, to a path, checked


class Copied(NamedTuple):
    release: str
    files: int
    bytes: int


def push(release: Release, to: str, reporter: Reporter, *, repair: bool = False) -> Copied:
    """Copy a release to a bucket or a folder, and make it current there. With `repair`, no file there is trusted."""
    manifest = release.manifest_bytes
    if is_folder(to):
        if Store.of(Path(to).expanduser().resolve()).root.resolve() == release.path.parents[1].resolve():
            raise MoleculeError(f"{to}: is where the release is already. Give another folder.")
        return _into_store(manifest, partial(_copy_out, release), Path(to), reporter, with_records=True, repair=repair)
    remote = RemoteReleases(to)
    try:
        return _into_bucket(release, remote, reporter, repair=repair)
    except LeaseLapsed:
        reporter.notice(f"The push to {remote.url} was held up, and a gc may have run. Checking its files again.")
        return _into_bucket(release, remote, reporter, repair=repair)


def _into_bucket(release: Release, remote: RemoteReleases, reporter: Reporter, *, repair: bool) -> Copied:
    """Push under a lease, so that gc takes no file between its upload, or its being skipped, and the manifest."""
    with lease_for_push(remote.bucket, remote.url, reporter.notice) as lease:
        copied = _upload(release, remote, reporter, repair=repair)
        lease.require_held()
        remote.make_current(release.manifest_bytes)
        lease.require_held()
    return copied


def _upload(release: Release, remote: RemoteReleases, reporter: Reporter, *, repair: bool) -> Copied:
    present = remote.sizes()
    names = {digest: name for name, digest in release.contents.files.items()}
    needed = [digest for digest in names if repair or present.get(digest.xxh128) != digest.bytes]
    byte_progress = ByteProgress(reporter.progress, "Pushing", [digest.bytes for digest in needed])

    def upload(digest: FileDigest) -> None:
        name = names[digest]
        faults = damaged_files(release.path, {name: digest})
        if name in faults:
            raise _damaged(release, name, faults[name])
        remote.put_file(digest, release.path / name)

    for digest, _ in thread_map(upload, needed, UPLOADS_AT_ONCE):
        byte_progress.add(digest.bytes)
    return Copied(release.id, len(needed), sum(digest.bytes for digest in needed))


def pull(
    origin: str, folder: Path, reporter: Reporter, wanted: str | None, *, with_records: bool, repair: bool = False
) -> Copied:
    """Copy a release into `folder`'s store, and make it current. `wanted` starts its id, or is None for the current."""
    into_store = partial(_into_store, folder=folder, reporter=reporter, with_records=with_records, repair=repair)
    if is_folder(origin) and not Path(origin, POINTER_FILE).is_file():
        with open_release(origin, wanted) as opened:
            return into_store(opened.manifest_bytes, partial(_copy_out, opened))
    remote = RemoteReleases(origin)
    if wanted in (None, "current"):
        return _pull_current(remote, into_store, reporter)
    release = remote.find(wanted)
    manifest = remote.manifest(release)
    try:
        return into_store(manifest, remote.copy_out)
    except NotFound:
        if remote.stored_manifest(release) is not None:
            raise
    _discard_incoming(folder, reporter)
    raise MoleculeError(
        f"{remote.url}: gc removed release {release} while it was being pulled. No release in {folder} was changed. "
        "Pull another, or push that one again."
    )


def _pull_current(remote: RemoteReleases, into_store: Callable[[bytes, CopyOut], Copied], reporter: Reporter) -> Copied:
    """Pull the current release. If it is replaced and removed meanwhile, go on with the new one."""
    release = remote.find(None)
    while True:
        try:
            return into_store(remote.manifest(release), remote.copy_out)
        except (NotFound, Refused):
            current = remote.find(None)
            if current == release:
                raise
        reporter.notice(f"Release {release} was removed from {remote.url}. Pulling {current}, which is now current.")
        release = current


def _discard_incoming(folder: Path, reporter: Reporter) -> None:
    store = Store.of(folder.expanduser().resolve())
    with writer_lock(store, "a copy of a release", reporter.notice):
        shutil.rmtree(store.incoming, ignore_errors=True)


def _into_store(
    manifest: bytes, copy_out: CopyOut, folder: Path, reporter: Reporter, *, with_records: bool, repair: bool
) -> Copied:
    """Make a release current in a folder's store. Of many callers, one does the work and the rest wait for it.

    Files gather in `incoming/` under their digests, where they outlast a kill.
    """
    files = read_manifest(manifest, f"The release's {MANIFEST_FILE}", "Nothing was copied. Push it again.").files
    if not with_records:
        files = {name: digest for name, digest in files.items() if not name.startswith(f"{RECORDS_FOLDER}/")}
    store = Store.of(folder.expanduser().resolve())
    release = release_id(manifest)
    target = release_path(store, release)
    incoming = store.incoming
    with writer_lock(store, "a copy of a release", reporter.notice):
        is_there = (target / MANIFEST_FILE).is_file() and (target / MANIFEST_FILE).read_bytes() == manifest
        lacking = damaged_files(target, files, sealed_by=MANIFEST_FILE if is_there and not repair else None)
        copied = _gather({name: files[name] for name in lacking}, copy_out, store, reporter)
        added = {} if is_there else {MANIFEST_FILE: manifest}
        if not with_records and not target.exists():
            added = {NO_RECORDS_FILE: b"This copy was pulled with --no-records.\n"} | added
        if lacking or added:
            _complete(store, target, {file: incoming / files[file].xxh128 for file in lacking}, added)
        if with_records:
            (target / NO_RECORDS_FILE).unlink(missing_ok=True)
        make_current(store, release)
        shutil.rmtree(incoming, ignore_errors=True)
    return Copied(release, len(copied), sum(digest.bytes for digest in copied))


def _complete(store: Store, target: Path, arrived: Mapping[str, Path], added: Mapping[str, bytes]) -> None:
    """Put files into a release's folder. A folder that is new appears whole."""
    with drafting(store.scratch) as draft:
        for name, path in arrived.items():
            draft.link(name, path)
        for name, data in added.items():
            draft.write(name, data)
        if not target.exists():
            draft.commit(target)
            return
        for name in [*arrived, *added]:
            draft.commit_file(name, target / name)
        os.utime(target / MANIFEST_FILE)  # so that the next pull need not hash them


def _gather(files: Mapping[str, FileDigest], copy_out: CopyOut, store: Store, reporter: Reporter) -> list[FileDigest]:
    """Put every file into `incoming`, and return the digests of those that had to be copied.

    The others were there already, or were linked from another release.
    """
    names = {digest: name for name, digest in files.items()}
    incoming = store.incoming
    incoming.mkdir(exist_ok=True)
    local_files = _files_of_releases(store) if files else {}
    needed = []
    for digest in names:
        path = incoming / digest.xxh128
        if not path.exists() and digest in local_files:
            with suppress(OSError):
                os.link(local_files[digest], path)
        if damaged_files(incoming, {path.name: digest}):
            needed.append(digest)
    require_room(
        incoming, sum(digest.bytes for digest in needed), "The release needs", "Free some, or use --no-records."
    )
    byte_progress = ByteProgress(reporter.progress, "Copying", [digest.bytes for digest in needed])
    with drafting(incoming) as draft, showing_waits(reporter.progress):

        def copy_to_draft(digest: FileDigest) -> None:
            copy_out(names[digest], digest, draft.path / digest.xxh128, byte_progress.add)

        for digest, _ in thread_map(copy_to_draft, needed):
            os.replace(draft.path / digest.xxh128, incoming / digest.xxh128)
    return needed


def _files_of_releases(store: Store) -> dict[FileDigest, Path]:
    found: dict[FileDigest, Path] = {}
    for name in publication_times(store):
        with suppress(MoleculeError, OSError), Release(release_path(store, name)) as release:
            paths = {digest: release.path / file for file, digest in release.contents.files.items()}
            found |= {digest: path for digest, path in paths.items() if path.is_file()}
    return found


def _copy_out(release: Release, name: str, digest: FileDigest, path: Path, on_block: Callable[[int], None]) -> None:
    """Copy a local release's file to `path`, and check it. A link would let damage to one reach the other."""
    if not (release.path / name).is_file():
        raise _damaged(release, name, "is missing")
    with path.open("wb") as copy:
        for block in blocks_of(release.path / name):
            raise_if_cancelled()
            on_block(copy.write(block))
    sync(path)
    if digest_file(path) != digest:
        raise _damaged(release, name, "does not match its digest")


def _damaged(release: Release, name: str, fault: str) -> MoleculeError:
    return MoleculeError(f"{release.path / name}: {fault}. {release.remedy_for(name)}")
