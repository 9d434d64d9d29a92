"""Digests of source files, remembered so that an unchanged file is not read again."""

import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.store.digests import FileDigest, digest_file
from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import Store

# Some file systems keep times this coarsely, so a file this fresh could change again without its stamp changing.
CLOCK_TICK_NS = 2_000_000_000
MISSING = "missing"


class Stamp(NamedTuple):
    """What `stat` says of a file. Its times are in nanoseconds."""

    size: int
    mtime: int
    ctime: int
    inode: int


class Snapshot(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A file as it was at one moment. Readers stop at its size, whatever has been appended since."""

    stamp: Stamp
    digest: FileDigest
    settled: bool  # whether an equal stamp proves equal content


def stamp_of(path: Path) -> Stamp:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise MoleculeError(f"{path}: is not a regular file. Save its content as one, or move it away.")
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def is_settled(stamp: Stamp) -> bool:
    """Whether a file last changed long enough ago that any further change must alter its stamp."""
    return time.time_ns() - stamp.ctime > CLOCK_TICK_NS


def still_holds(path: Path, snapshot: Snapshot) -> bool:
    """Whether all that was read since the snapshot is the content it describes. Appending is harmless."""
    stamp = stamp_of(path)
    if stamp == snapshot.stamp and snapshot.settled:
        return True
    unchanged_or_longer = stamp == snapshot.stamp or stamp.size > snapshot.stamp.size
    return unchanged_or_longer and digest_file(path, snapshot.digest.bytes) == snapshot.digest


class Snapshots:
    """The snapshots that earlier builds saved, and those that this one has taken. `rehash` ignores the saved ones."""

    def __init__(self, store: Store, *, rehash: bool = False) -> None:
        self._store = store
        self._file = store.root / "snapshots.json"
        self._taken: dict[str, Snapshot] = {}
        self._saved: dict[str, Snapshot] = {}
        if not rehash:
            self._saved = read_note(self._file, dict[str, Snapshot]) or {}

    def take(self, path: Path) -> Snapshot:
        """A snapshot of the file as it is now. It is hashed only if no settled snapshot has the same stamp."""
        stamp = stamp_of(path)
        for snapshot in (self._saved.get(str(path)), self._taken.get(str(path))):
            if snapshot and snapshot.stamp == stamp and snapshot.settled:
                break
        else:
            settled = is_settled(stamp)  # before hashing, which may take long
            snapshot = Snapshot(stamp, digest_file(path, stamp.size), settled)
        self._taken[str(path)] = snapshot
        return snapshot

    def take_folder(self, path: Path, digest: str) -> Snapshot:
        """For a folder that is a source by the names of its files, of which `digest` is the digest."""
        found = path.stat()
        stamp = Stamp(0, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
        self._taken[str(path)] = Snapshot(stamp, FileDigest(bytes=0, xxh128=digest), settled=False)
        return self._taken[str(path)]

    def taken(self, path: Path) -> Snapshot | None:
        """The file as this build read it, if it did."""
        return self._taken.get(str(path))

    def digest_or_stamp(self, path: Path) -> str:
        """A file's digest if a build has read it as it is now, and otherwise its stamp. It costs one `stat`."""
        try:
            stamp = stamp_of(path)
        except (OSError, MoleculeError):
            return MISSING
        saved = self._saved.get(str(path))
        has_fine_clock = stamp.ctime % 10**9 != 0  # on which two writes cannot share a stamp
        if saved and saved.stamp == stamp and (saved.settled or has_fine_clock):
            return saved.digest.xxh128
        return str(stamp)

    def has_seen(self, path: Path) -> bool:
        """Whether a build has read this file as it is now. It costs one `stat`."""
        with suppress(OSError, MoleculeError):
            return str(path) in self._saved and self._saved[str(path)].stamp == stamp_of(path)
        return False

    def new_bytes(self, path: Path) -> int:
        """A guess at how much of a changed file is new: what it has grown by, or else all of it."""
        with suppress(OSError):
            size = path.stat().st_size
            before = self._saved.get(str(path))
            return size - before.stamp.size if before and before.stamp.size < size else size
        return 0

    def take_if_readable(self, path: Path) -> Snapshot | None:
        try:
            return self.take(path)
        except (OSError, MoleculeError):
            return None

    def save(self) -> None:
        """Write the snapshots to the store, forgetting those of files that no longer exist."""
        kept = {path: saved for path, saved in self._saved.items() if path in self._taken or Path(path).exists()}
        merged = kept | self._taken
        if merged != self._saved:
            write_note(self._store, self._file, merged)
            self._saved = merged
