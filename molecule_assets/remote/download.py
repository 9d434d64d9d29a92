"""Download one version of a file, whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.core.terminal import size
from molecule_assets.remote.retries import OnProgress, raise_if_cancelled, resuming, with_retries
from molecule_assets.remote.service import CUT, Downloader, FileChanged, RemoteFile, RetryableError, Service
from molecule_assets.store.atomic import DraftFile, sync
from molecule_assets.store.digests import FileDigest, digest_file


def download(service: Service, file: RemoteFile, path: Path, on_block: Callable[[int], None]) -> FileDigest:
    """Write this version of the file to `path`, sync it, and return its digest.

    A cut download resumes where it stopped. Raises FileChanged if the version is no longer there.
    `on_block` gets the size of each block that arrives.
    """
    if isinstance(service, Downloader) and service.must_download(file):
        with_retries(partial(service.download, file, path))
        on_block(file.size or 0)
        sync(path)
        return digest_file(path)
    received = 0

    def remaining_blocks() -> Iterator[bytes]:
        try:
            yield from service.read(file, received)
        except RetryableError as failure:
            if received and received == file.size:  # all came, but that it is unchanged was not confirmed
                raise FileChanged(file.name, f"{failure.cause}. Check the network, and try again.") from None
            raise
        if file.size is not None and received < file.size:
            raise RetryableError(file.name, CUT)

    with path.open("wb") as opened:
        draft = DraftFile(opened.fileno())
        for block in resuming(remaining_blocks):
            raise_if_cancelled()
            received += len(block)
            if file.size is not None and received > file.size:
                raise FileChanged(file.name)
            draft.write(block)
            on_block(len(block))
        os.fsync(opened.fileno())
        return draft.digest


def require_room(folder: Path, needed: int, what_needs: str, advice: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise MoleculeError(f"{what_needs} {size(needed)} more, and {folder} has {size(free)} free. {advice}")


class ByteProgress:
    """Progress in megabytes, which any thread may add to."""

    def __init__(self, progress: OnProgress, activity: str, sizes: list[int]) -> None:
        self._progress, self._done, self._total = progress, 0, sum(sizes)
        self._activity = f"{activity} {counted(len(sizes), 'file')}, in MB"

    def add(self, count: int) -> None:
        self._done += count
        self._progress(self._activity, self._done // 10**6, max(self._done, self._total) // 10**6)
