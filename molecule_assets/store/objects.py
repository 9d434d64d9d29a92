"""Immutable objects, named by what they were made from, and the refs that point at them."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from molecule_assets.errors import MoleculeError
from molecule_assets.store.atomic import Draft, drafting, remove_folder, replace_file
from molecule_assets.store.digests import FileDigest, damage, digest_bytes

STORE_FOLDER = "build"
FORMAT_VERSION = 1
LABEL_FILE = "object.json"

S = TypeVar("S")


class Label(msgspec.Struct):
    """What an object says about itself."""

    files: dict[str, FileDigest]
    needs: list[str]  # objects that gc keeps for as long as a ref points at this one
    summary: msgspec.Raw


class Versioned(msgspec.Struct):
    format_version: int


def require_known_format(path: Path, data: bytes) -> None:
    if (version := msgspec.json.decode(data, type=Versioned).format_version) > FORMAT_VERSION:
        raise MoleculeError(
            f"{path}: has format_version {version}, and this molecule-assets reads up to {FORMAT_VERSION}. "
            "Upgrade molecule-assets. Nothing was changed."
        )


def named_in_hex(folder: Path, digits: int) -> Iterator[Path]:
    """Only what we could have made. A folder called build/ may hold other things, which gc must never take."""
    return (path for path in folder.glob("*") if len(path.name) == digits and not path.name.strip("0123456789abcdef"))


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def of(cls, project: Path) -> "Store":
        """A project's store, which need not exist yet. One from a later version is refused."""
        store = cls(project / STORE_FOLDER)
        marker = store.root / "store.json"
        try:
            require_known_format(marker, marker.read_bytes())
        except FileNotFoundError:
            pass
        except msgspec.DecodeError:
            raise MoleculeError(f"{marker}: is damaged. Delete that one file and build again.") from None
        return store

    def create(self) -> None:
        if not (self.root / "store.json").exists():
            replace_file(self.scratch, self.root / "store.json", msgspec.json.encode(Versioned(FORMAT_VERSION)))

    @property
    def scratch(self) -> Path:
        return self.root / "drafts"

    def path(self, key: str) -> Path:
        return self.root / "objects" / key

    def has(self, key: str) -> bool:
        return self.path(key).is_dir()

    def all_keys(self) -> Iterator[str]:
        return (path.name for path in named_in_hex(self.root / "objects", 32))

    def draft(self) -> AbstractContextManager[Draft]:
        return drafting(self.scratch)

    def commit(self, draft: Draft, key: str, summary: S, needs: Iterable[str] = ()) -> S:
        label = Label(dict(draft.files), sorted(set(needs)), msgspec.Raw(msgspec.json.encode(summary)))
        body = msgspec.json.encode(label)
        draft.write(LABEL_FILE, body + b"\n" + digest_bytes(body).encode())
        try:
            draft.commit(self.path(key))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another worker made the same object
                raise
        return summary

    def put(self, key: str, summary: S, needs: Iterable[str] = ()) -> S:
        """Store an object that has no files."""
        with self.draft() as draft:
            return self.commit(draft, key, summary, needs)

    def label(self, key: str) -> Label | None:
        """None if the object is absent, or its label is not as written."""
        try:
            body, _, digest = (self.path(key) / LABEL_FILE).read_bytes().rpartition(b"\n")
        except FileNotFoundError:
            return None
        return msgspec.json.decode(body, type=Label) if digest == digest_bytes(body).encode() else None

    def find(self, key: str, kind: type[S]) -> S | None:
        """An object's summary if it can be reused. One that was written to since is discarded."""
        label = self.label(key)
        if label is None or damage(self.path(key), label.files, sealed_by=LABEL_FILE):
            self.discard(key)
            return None
        return msgspec.json.decode(label.summary, type=kind)

    def summary(self, key: str, kind: type[S]) -> S:
        return msgspec.json.decode(self._required_label(key).summary, type=kind)

    def files(self, key: str) -> dict[str, FileDigest]:
        return self._required_label(key).files

    def read(self, key: str, name: str) -> bytes:
        """A file's bytes, checked against its digest, so that damage never spreads to another object."""
        with suppress(FileNotFoundError):
            data = (self.path(key) / name).read_bytes()
            if digest_bytes(data) == self.files(key)[name].xxh128:
                return data
        raise self._damaged(key)

    def has_all_needs(self, key: str) -> bool:
        return all(map(self.has, self._required_label(key).needs))

    def is_intact(self, key: str) -> bool:
        label = self.label(key)
        return label is not None and not damage(self.path(key), label.files)

    def discard(self, key: str) -> None:
        if self.has(key):
            with suppress(FileNotFoundError):
                remove_folder(self.scratch, self.path(key))

    def ref(self, name: str) -> str | None:
        """The key that an asset, or one partition of it such as `domain_bin/math`, last produced."""
        try:
            return (self.root / "refs" / name).read_text("ascii", "replace")
        except FileNotFoundError:
            return None

    def set_ref(self, name: str, key: str) -> None:
        if self.ref(name) != key:
            replace_file(self.scratch, self.root / "refs" / name, key.encode())

    def drop_ref(self, name: str) -> None:
        (self.root / "refs" / name).unlink(missing_ok=True)

    def refs(self) -> list[str]:
        folder = self.root / "refs"
        return [str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file()]

    def _required_label(self, key: str) -> Label:
        if label := self.label(key):
            return label
        raise self._damaged(key)

    def _damaged(self, key: str) -> MoleculeError:
        self.discard(key)
        return MoleculeError(
            f"{self.path(key)}: a cached result is missing or damaged, and was not used. "
            "Run: molecule-assets build --repair"
        )
