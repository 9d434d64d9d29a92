"""Every write goes through here: fill a temporary folder, fsync, rename.

Whatever stands under its final name is therefore whole, after a kill, a power cut or a full disk. A cached object
needs fewer syncs, because an incomplete one is detected when it is looked up: see `Store.commit`.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xxhash

from molecule_assets.core.errors import DISK_FULL
from molecule_assets.store.digests import FileDigest, blocks_of

WRITE_BACK_BYTES = 16 << 20
Data = bytes | bytearray | np.ndarray


class DraftFile:
    """A file being written, digested as it goes."""

    closed = False  # pyarrow reads this attribute of any file that it writes to

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._hasher = xxhash.xxh3_128()
        self._size = 0
        self._written_back = 0

    def write(self, data: Data) -> None:
        if isinstance(data, np.ndarray):
            view = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        else:
            view = memoryview(data)
        self._hasher.update(view)
        self._size += len(view)
        while view:
            written = os.write(self._descriptor, view)
            view = view[written:]
        if self._size - self._written_back >= WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # Linux starts writing these pages and does not wait, so a large file's sync finds little left to do.
            os.posix_fadvise(self._descriptor, self._written_back, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self._size

    @property
    def size(self) -> int:
        return self._size

    @property
    def digest(self) -> FileDigest:
        return FileDigest(self._size, self._hasher.hexdigest())


class Draft:
    """A temporary folder that takes its final name on `commit`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[str, FileDigest] = {}
        self._folders = {path}

    @contextmanager
    def open(self, name: str) -> Iterator[DraftFile]:
        """Create a file in the draft. Its digest is added to `files` if the block ends without an error."""
        descriptor = os.open(self._place(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            file = DraftFile(descriptor)
            yield file
            self.files[name] = file.digest
        finally:
            os.close(descriptor)

    def write(self, name: str, data: Data) -> None:
        with self.open(name) as file:
            file.write(data)

    def copy(self, name: str, *sources: Path) -> None:
        """Write the bytes of `sources`, one after another, as one file."""
        with self.open(name) as file:
            for block in blocks_of(*sources):
                file.write(block)

    def link(self, name: str, source: Path) -> None:
        """Share a finished file's bytes, or copy them where the file system has no hard links."""
        try:
            os.link(source, self._place(name))
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EXDEV, errno.EMLINK, errno.ENOTSUP, errno.ENOSYS):
                raise
            self.copy(name, source)

    def rename(self, name: str, new_name: str) -> None:
        os.rename(self.path / name, self._place(new_name))
        self.files[new_name] = self.files.pop(name)

    def sync_files(self) -> None:
        for name in self.files:
            sync(self.path / name)

    def commit_file(self, name: str, target: Path) -> None:
        """Move one file out of the draft, atomically replacing `target`."""
        sync(self.path / name)
        move(self.path / name, target)

    def commit(self, target: Path) -> None:
        """Sync the draft's files and folders, and rename the draft to `target`."""
        self.sync_files()
        for folder in self._folders:
            sync(folder)
        move(self.path, target)

    def _place(self, name: str) -> Path:
        """The path of a file in the draft. Its folder is created if need be."""
        path = self.path / name
        if path.parent not in self._folders:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._folders.add(path.parent)
        return path


@contextmanager
def drafting(scratch: Path, prefix: str = "") -> Iterator[Draft]:
    """A draft inside `scratch`, which must be on its target's file system. Uncommitted, it is removed."""
    path = scratch / f"{prefix}{uuid.uuid4().hex}"
    path.mkdir(parents=True)
    try:
        yield Draft(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def replace_file(scratch: Path, target: Path, data: bytes) -> None:
    with drafting(scratch) as draft:
        draft.write("file", data)
        draft.commit_file("file", target)


def replace_symlink(scratch: Path, link: Path, destination: str) -> None:
    with drafting(scratch) as draft:
        os.symlink(destination, draft.path / "link")
        move(draft.path / "link", link)


def remove_folder(scratch: Path, folder: Path) -> None:
    """Remove a folder, even on a full disk.

    It is first renamed into `scratch`, so that a crash never leaves half a folder under its real name.
    """
    try:
        scratch.mkdir(exist_ok=True)
        folder = folder.rename(scratch / uuid.uuid4().hex)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
    shutil.rmtree(folder, ignore_errors=True)


def move(source: Path, target: Path) -> None:
    """Rename `source` to `target`, and sync the target's folder so that the new name survives a power cut."""
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
        sync(target.parent.parent)
    os.rename(source, target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        error.filename = str(path)  # for the message
        raise
    finally:
        os.close(descriptor)
