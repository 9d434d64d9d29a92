"""`molecule.lock/`: the kept tokenizer and codebook, beside the recipe, so that they outlast the store.

It has a folder for each, with `entry.json` and the files that restore it. The store remembers which ones it has
written there, and so can tell its own from one that a colleague committed.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.store.atomic import drafting
from molecule_assets.store.digests import FileDigest, key_of
from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import FORMAT_VERSION, Store, require_known_format

LOCK_FOLDER = "molecule.lock"
ENTRY_FILE = "entry.json"
HISTORY_FILE = "locked.json"  # in the store
UNFINISHED = ".unfinished-"
GIT_ATTRIBUTES = b"# These files are checked by their digests, so their line endings must not be changed.\n* -text\n"

E = TypeVar("E")


class Lock(msgspec.Struct, Generic[E], frozen=True):
    """The content of an `entry.json`: a kept tokenizer or codebook, and the digests of its files."""

    entry: E  # as in the manifest
    id_files: dict[str, FileDigest]  # those that decide the ids
    other_files: dict[str, FileDigest]
    checksum: str = ""  # of the fields above
    format_version: int = FORMAT_VERSION

    @property
    def identity(self) -> str:
        """A digest of all that decides the ids."""
        return key_of(self.entry, sorted(self.id_files.items()))

    def with_checksum(self) -> "Lock[E]":
        return replace(self, checksum=key_of(self.identity, sorted(self.other_files.items())))


def lock_path(project: Path, name: str) -> Path:
    return project / LOCK_FOLDER / name


def read_lock(project: Path, name: str, entry_type: type[E]) -> Lock[E] | None:
    """The lock in `molecule.lock/<name>/`, or None if there is none. Raises if its entry is missing or was changed."""
    folder = lock_path(project, name)
    shown = f"{LOCK_FOLDER}/{name}/{ENTRY_FILE}"
    if not any(folder.glob("*")):
        return None
    try:
        data = (folder / ENTRY_FILE).read_bytes()
        require_known_format(shown, data)
        lock: Lock[E] = msgspec.json.decode(data, type=Lock[entry_type])  # type: ignore[valid-type]
        as_written = msgspec.json.decode(data, type=Lock[dict[str, object]])  # later versions add fields to an entry
        if as_written == as_written.with_checksum():
            return lock
        problem = "does not match its checksum"
    except FileNotFoundError:
        problem = "is missing"
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        problem = f"is damaged ({error})"
    raise MoleculeError(
        f"{shown}: {problem}. Restore it from version control. Or delete its folder, which keeps the current "
        f"release's {name} if there is one, and otherwise makes a new one with other ids."
    )


def write_lock(project: Path, name: str, lock: Lock[E], files: Mapping[str, bytes]) -> None:
    """Replace `molecule.lock/<name>/` with `lock` and its `files`.

    A crash never leaves half a lock. It may leave none, and the next release then writes it again.
    """
    with drafting(project / LOCK_FOLDER, UNFINISHED) as draft:
        draft.write(ENTRY_FILE, msgspec.json.format(msgspec.json.encode(lock.with_checksum())) + b"\n")
        draft.write(".gitattributes", GIT_ATTRIBUTES)
        for file, data in files.items():
            draft.write(file, data)
        _set_aside(project, name)
        draft.commit(lock_path(project, name))
    _remove_unfinished(project)


def remove_lock(project: Path, name: str) -> None:
    if lock_path(project, name).exists():
        _set_aside(project, name)
        _remove_unfinished(project)
        with suppress(OSError):  # the folder still holds another lock
            (project / LOCK_FOLDER).rmdir()


def lock_history(store: Store) -> dict[str, list[str]]:
    """By name, the identities of the locks that this store's releases have had, oldest first."""
    return read_note(store.root / HISTORY_FILE, dict[str, list[str]]) or {}


def new_locks(project: Path, store: Store) -> dict[str, Path]:
    """The locks that differ from those that this store wrote last, as after a colleague's retraining.

    Maps the name of each, such as `molecule.lock/tokenizer`, to the path of its entry.
    """
    found = {}
    for name, identities in lock_history(store).items():
        lock = read_lock(project, name, dict[str, object])
        if lock and [lock.identity] != identities[-1:]:
            found[f"{LOCK_FOLDER}/{name}"] = lock_path(project, name) / ENTRY_FILE
    return found


def remember_lock(store: Store, name: str, lock: Lock[E]) -> None:
    """Add a lock to the store's history, unless it is already the latest there."""
    history = lock_history(store)
    identities = history.setdefault(name, [])
    if not identities or identities[-1] != lock.identity:
        identities.append(lock.identity)
        write_note(store, store.root / HISTORY_FILE, history)


def _set_aside(project: Path, name: str) -> None:
    aside = project / LOCK_FOLDER / f"{UNFINISHED}old-{name}"
    shutil.rmtree(aside, ignore_errors=True)
    with suppress(FileNotFoundError):
        lock_path(project, name).rename(aside)


def _remove_unfinished(project: Path) -> None:
    for folder in (project / LOCK_FOLDER).glob(f"{UNFINISHED}*"):
        shutil.rmtree(folder, ignore_errors=True)
