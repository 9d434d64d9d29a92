"""Immutable objects, named by what they were made from. Looking one up never changes the store."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from molecule_assets.core.errors import MoleculeError, PassingError
from molecule_assets.store.atomic import Draft, drafting, remove_folder, replace_file
from molecule_assets.store.digests import FileDigest, damaged_files, digest_bytes

STORE_FOLDER = "build"
FORMAT_VERSION = 1  # of a store, on a disk or in a bucket. Each release states its own
INFO_FILE = "object.json"

S = TypeVar("S")


class ObjectInfo(msgspec.Struct):
    """The content of an object's `object.json`."""

    files: dict[str, FileDigest]
    needs: list[str]  # objects that gc keeps for as long as this one is a root
    summary: msgspec.Raw
    step: str = ""  # the name and version of the task that made it


class DamagedObject(PassingError):
    """An object is not as it was written. The build that meets it removes it, so the next one makes it again."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return (
            f"{self.path}: a cached result is missing or damaged, and was not used. Run: molecule-assets build --repair"
        )


class FormatMarker(msgspec.Struct):
    format_version: int


def require_known_format(path: Path | str, data: bytes, newest: int = FORMAT_VERSION) -> None:
    """Raise if the JSON in `data` has a `format_version` above `newest`. `path` is for the message."""
    version = msgspec.json.decode(data, type=FormatMarker).format_version
    if version > newest:
        raise MoleculeError(
            f"{path}: has format_version {version}, and this molecule-assets reads up to {newest}. "
            "Upgrade molecule-assets. Nothing was changed."
        )


def is_hex(name: str, digits: int) -> bool:
    return len(name) == digits and not name.strip("0123456789abcdef")


def named_in_hex(folder: Path, digits: int) -> Iterator[Path]:
    """The entries of `folder` whose names are `digits` hex digits.

    Only those can be ours. A folder called build/ may hold other things, which gc must never take.
    """
    return (path for path in folder.glob("*") if is_hex(path.name, digits))


@dataclass(frozen=True)
class Store:
    """A project's `build/` folder. Each object is a folder of files under `objects/`, named by its key."""

    root: Path

    @classmethod
    def of(cls, project: Path) -> "Store":
        """A project's store, which need not exist yet. One from a later version is refused."""
        store = cls(project / STORE_FOLDER)
        marker = store.marker
        try:
            require_known_format(marker, marker.read_bytes())
        except FileNotFoundError:
            pass
        except msgspec.DecodeError:
            raise MoleculeError(f"{marker}: is damaged. Delete that one file and build again.") from None
        return store

    def create(self) -> None:
        if not self.marker.exists():
            replace_file(self.scratch, self.marker, msgspec.json.encode(FormatMarker(FORMAT_VERSION)))

    @property
    def marker(self) -> Path:
        """The file that makes its folder a store, and states its format."""
        return self.root / "store.json"

    @property
    def scratch(self) -> Path:
        return self.root / "drafts"

    @property
    def incoming(self) -> Path:
        """Where `push` and `pull` gather a release's files."""
        return self.root / "incoming"

    def path(self, key: str) -> Path:
        return self.root / "objects" / key

    def has(self, key: str) -> bool:
        return self.path(key).is_dir()

    def all_keys(self) -> Iterator[str]:
        return (path.name for path in named_in_hex(self.root / "objects", 32))

    def draft(self) -> AbstractContextManager[Draft]:
        return drafting(self.scratch)

    def commit(self, draft: Draft, key: str, summary: object, needs: Iterable[str] = (), step: str = "") -> None:
        """Store a draft as the object `key`. An object that already has that key stays, unless it is damaged.

        Only its files' data is synced. If a power cut loses a file's name, or `object.json`, which ends in its own
        digest, then the object counts as absent and is made again.
        """
        info = ObjectInfo(dict(draft.files), sorted(needs), msgspec.Raw(msgspec.json.encode(summary)), step)
        body = msgspec.json.encode(info)
        draft.sync_files()
        draft.write(INFO_FILE, body + b"\n" + digest_bytes(body).encode())
        self.path(key).parent.mkdir(exist_ok=True)
        while not _rename_if_free(draft.path, self.path(key)):
            if self.is_untouched(key):  # another worker made the same object
                break
            self.discard(key)

    def info(self, key: str) -> ObjectInfo | None:
        """An object's `object.json`, or None if that is absent or does not match its digest."""
        try:
            with open(f"{self.root}/objects/{key}/{INFO_FILE}", "rb", buffering=0) as file:  # Path is slower
                body, _, digest = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return None
        return msgspec.json.decode(body, type=ObjectInfo) if digest == digest_bytes(body).encode() else None

    def find(self, key: str, kind: type[S]) -> S | None:
        """An object's summary, if it is there and none of its files was written to since."""
        info = self._untouched_info(key)
        return msgspec.json.decode(info.summary, type=kind) if info else None

    def summary(self, key: str, kind: type[S]) -> S:
        """The summary of an object that must exist. Raises DamagedObject if it does not."""
        return msgspec.json.decode(self._required_info(key).summary, type=kind)

    def files(self, key: str) -> dict[str, FileDigest]:
        return self._required_info(key).files

    def read(self, key: str, name: str) -> bytes:
        """A file's bytes, checked against its digest, so that damage never spreads to another object."""
        with suppress(FileNotFoundError):
            data = (self.path(key) / name).read_bytes()
            if digest_bytes(data) == self.files(key)[name].xxh128:
                return data
        raise DamagedObject(self.path(key))

    def checked_path(self, key: str, name: str) -> Path:
        """The path of a file that is too large to `read`, once it has been checked against its digest."""
        if damaged_files(self.path(key), {name: self.files(key)[name]}):
            raise DamagedObject(self.path(key))
        return self.path(key) / name

    def is_untouched(self, key: str) -> bool:
        """Whether an object is there and its files were not written to since it was made.

        This goes by sizes and times, which is quick and finds everything but decay of the disk.
        """
        return self._untouched_info(key) is not None

    def is_intact(self, key: str) -> bool:
        """Whether an object is there and each of its files, hashed again, matches its digest."""
        info = self.info(key)
        return info is not None and not damaged_files(self.path(key), info.files)

    def discard(self, key: str) -> None:
        if self.has(key):
            with suppress(FileNotFoundError):
                remove_folder(self.scratch, self.path(key))

    def _untouched_info(self, key: str) -> ObjectInfo | None:
        info = self.info(key)
        is_damaged = info and info.files and damaged_files(self.path(key), info.files, sealed_by=INFO_FILE)
        return None if is_damaged else info

    def _required_info(self, key: str) -> ObjectInfo:
        info = self.info(key)
        if info is None:
            raise DamagedObject(self.path(key))
        return info


def _rename_if_free(folder: Path, target: Path) -> bool:
    """Rename `folder` to `target`. Returns False if a folder with files is already there."""
    try:
        os.rename(folder, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
