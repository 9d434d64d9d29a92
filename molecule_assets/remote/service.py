"""What every remote service can do, and the ways in which it fails.

No message here or in a service quotes a library's own, which may hold a signed URL or a key.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

import msgspec

from molecule_assets.core.errors import MoleculeError, PassingError

BLOCK_BYTES = 1 << 20
TIMEOUT_VARIABLE, TIMEOUT_SECONDS = "MOLECULE_NETWORK_TIMEOUT", 15.0
STALLED, CUT = "the server stopped answering", "the connection was cut"


class RemoteFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: str
    size: int | None
    tag: str | None  # changes whenever the content does. None where a web server gives nothing of the kind
    version: str | None  # for the release: an ETag, or the hub's commit


class Service(Protocol):
    """A place that holds files. The caller retries `look_up` and `read`, with `with_retries` or `resuming`."""

    def look_up(self, name: str) -> RemoteFile:
        """The file's size and version. Raises NotFound if there is no such file."""

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        """The files in a folder, at any depth. It retries by itself, so that a late failure does not restart it."""

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        """The file's bytes from offset `start`. Raises FileChanged if this version is no longer there."""


@runtime_checkable
class Downloader(Protocol):
    """A service with files that `read` cannot give, and that its own library writes to a path."""

    def must_download(self, file: RemoteFile) -> bool: ...

    def download(self, file: RemoteFile, target: Path) -> None: ...


@runtime_checkable
class HasCards(Protocol):
    def licenses(self, name: str) -> list[str]: ...


class RemoteError(PassingError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class RetryableError(RemoteError):
    """A failure that may be temporary. Its cause is a clause with no full stop, since more is added on giving up."""


class RateLimited(RetryableError):
    """The server is busy, and says for how many seconds, or 0 if it does not."""

    def __init__(self, name: str, cause: str, seconds: float = 0) -> None:
        super().__init__(name, cause)
        self.seconds = seconds


class NotFound(RemoteError):
    may_pass = False

    def __init__(self, name: str, cause: str = "there is no such file. Correct the URL.") -> None:
        super().__init__(name, cause)


class Refused(RemoteError):
    """The server will not do it. S3 also says so of a missing file, to keys that may not list the bucket."""


class FileChanged(RemoteError):
    def __init__(self, name: str, cause: str = "it keeps changing while it is fetched. Try again later.") -> None:
        super().__init__(name, cause)


def error_for_status(name: str, status: int, about_keys: str, wait: float | None = None) -> RemoteError:
    """The error to raise for an HTTP status. `wait` is the seconds that the server asks for, if it does."""
    if status in (404, 410):
        return NotFound(name)
    if status in (412, 416):
        return FileChanged(name)
    if status == 429 or (wait is not None and status in (403, 503)):
        return RateLimited(name, f"the server takes no more requests for now (HTTP {status})", wait or 0)
    if status == 408 or status >= 500:
        return RetryableError(name, f"the server answered with HTTP {status}")
    return Refused(name, f"the server refused it (HTTP {status}). {about_keys}")


def timeout_seconds() -> float:
    """How long a server may stay silent."""
    given = os.environ.get(TIMEOUT_VARIABLE) or str(TIMEOUT_SECONDS)
    if not given.replace(".", "", 1).isdecimal() or not float(given):
        raise MoleculeError(f'{TIMEOUT_VARIABLE} is "{given}". Give a number of seconds above 0.')
    return float(given)
