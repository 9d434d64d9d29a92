"""What a task's fields may hold beside plain values, and how each stands in the task's key."""

from collections.abc import Iterator
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from molecule_assets.core.errors import MoleculeError, changed_meanwhile
from molecule_assets.store.digests import digest_bytes, digest_file, key_of
from molecule_assets.store.objects import DamagedObject, Store
from molecule_assets.store.snapshots import MISSING, Snapshot, Snapshots, Stamp, is_settled, stamp_of

V = TypeVar("V")
PLAIN = frozenset({str, int, float, bool, type(None)})


class Input(Struct, frozen=True):
    """A value that says for itself what stands for it in a key. By default that is all of its fields."""

    may_hold_inputs: ClassVar[bool] = True  # if not, its fields need no searching

    def identity(self) -> object:
        return astuple(self)

    def require_unchanged(self) -> None:
        """Called once the task has run and before its result is stored. Raises if the identity no longer holds."""


class Hint(Input, Generic[V], frozen=True):
    """Where or how to do the work, such as a folder or a number of workers. It must not affect the result."""

    may_hold_inputs = False  # none that count
    value: V

    def identity(self) -> None:
        return None


class Versioned(Input, frozen=True, dict=True):
    """A piece of the pipeline, identified by its name, its version and the resolved value of every field."""

    step: ClassVar[str]
    version: ClassVar[int]  # raise it whenever the same fields would give another output

    @cached_property
    def key(self) -> str:
        return key_of(f"{self.step} {self.version}", *map(identity_of, astuple(self)))

    def identity(self) -> str:
        return self.key


class Stored(Input, frozen=True):
    """An object in the store. gc keeps it for as long as it keeps a result whose task or summary names it."""

    key: str


class StoredFile(Input, frozen=True):
    """One file of a stored object, known by its content: equal files in other objects give the same key.

    It is no gc edge, since the result does not depend on this copy.
    """

    holder: str
    name: str
    digest: str

    @classmethod
    def of(cls, store: Store, holder: str, name: str) -> Self:
        return cls(holder, name, store.files(holder)[name].xxh128)

    def identity(self) -> str:
        return self.digest

    def read(self, store: Store) -> bytes:
        return store.read(self.holder, self.name)


class StoredSlice(Input, frozen=True):
    """One chunk's part of a file that was made for a whole domain.

    It is known by its content, so a change in another chunk's part runs nothing again here.
    """

    holder: str = ""
    name: str = ""
    start: int = 0
    size: int = 0
    digest: str = ""

    @classmethod
    def of(cls, holder: str, name: str, start: int, data: bytes) -> Self:
        return cls(holder, name, start, len(data), digest_bytes(data))

    def identity(self) -> str:
        return self.digest

    def read(self, store: Store) -> bytes:
        with (store.path(self.holder) / self.name).open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        if digest_bytes(data) != self.digest:
            raise DamagedObject(store.path(self.holder))
        return data


class UserFile(Input, frozen=True):
    """A file outside the store, known by its name and content. It must hold still until the task has run."""

    may_hold_inputs = False
    name: str
    path: Path
    snapshot: Snapshot | None  # None for a file that is missing

    @classmethod
    def of(cls, name: str, path: Path, snapshots: Snapshots) -> Self:
        return cls(name, path, snapshots.take_if_readable(path))

    @property
    def digest(self) -> str:
        return self.snapshot.digest.xxh128 if self.snapshot else MISSING

    def identity(self) -> tuple[str, str]:
        return self.name, self.digest

    def require_unchanged(self) -> None:
        if not self._is_unchanged():
            raise changed_meanwhile(self.name)

    def _is_unchanged(self) -> bool:
        """Whether the file is as its snapshot found it.

        The times must match too, since a file that was edited and put back may have been read in between.
        """
        try:
            stamp = stamp_of(self.path)
            if self.snapshot is None:
                self.path.open("rb").close()
                return False
            before = self.snapshot.stamp
            if (stamp.size, stamp.mtime, stamp.ctime) != (before.size, before.mtime, before.ctime):
                return False
            if self.snapshot.settled:
                return True
            digest = _settled_digest(self.path, stamp) if is_settled(stamp) else _digest(self.path)
            return digest == self.digest
        except (OSError, MoleculeError):
            return self.snapshot is None


def _digest(path: Path) -> str:
    return digest_file(path).xxh128


@lru_cache(maxsize=256)
def _settled_digest(path: Path, stamp: Stamp) -> str:
    """The file's digest, cached by its stamp. A codec's weights are checked after every clip, and hashed only once."""
    return _digest(path)


def identity_of(value: object) -> object:
    """`value` as plain data for a key. Settings appear with their defaults, so a changed default changes the key."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, Input):
        return identity_of(value.identity())
    if isinstance(value, Struct):
        return {name: identity_of(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return [(name, identity_of(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        return [identity_of(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} cannot be part of a key. Wrap it in an Input.")


def inputs_in(value: object, *, stop_at: type | tuple[()] = ()) -> Iterator[Input]:
    """Every Input in `value`, at any depth, but none from inside a Hint or a `stop_at`."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Input):
            yield item
            if not item.may_hold_inputs or isinstance(item, stop_at):
                continue
        if isinstance(item, Struct):
            item = astuple(item)
        elif isinstance(item, dict):
            item = list(item.values())
        if isinstance(item, list | tuple):
            pending += [inner for inner in reversed(item) if type(inner) not in PLAIN]
